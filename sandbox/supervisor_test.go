package sandbox

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

// conversation is a step under way, with live input and output.
type conversation struct {
	*io.PipeWriter
	cancel context.CancelFunc
	ended  chan supervisor.Exit

	mu     sync.Mutex
	output []byte
}

func converse(t *testing.T, c *Container, step supervisor.Step) *conversation {
	input, typing := io.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	talk := &conversation{PipeWriter: typing, cancel: cancel, ended: make(chan supervisor.Exit, 1)}
	step.Input, step.Live = input, true
	step.Output = func(_ limits.Stream, data []byte) bool {
		talk.mu.Lock()
		defer talk.mu.Unlock()
		talk.output = append(talk.output[max(0, len(talk.output)-1<<16):], data...)
		return true
	}
	go func() {
		exit, err := c.Run(ctx, step)
		assert.NoError(t, err)
		_ = input.Close()
		talk.ended <- exit
	}()
	return talk
}

func (talk *conversation) await(t *testing.T, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		talk.mu.Lock()
		defer talk.mu.Unlock()
		assert.True(t, bytes.Contains(talk.output, []byte(text)), "%q is not in %.300q", text, talk.output)
	}, time.Minute, 5*time.Millisecond)
}

func (talk *conversation) say(t *testing.T, text string) {
	t.Helper()
	_, err := io.WriteString(talk, text)
	require.NoError(t, err)
}

func TestAStepsStreamsCanBeLive(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "python")), Request{})

	t.Run("a forked program answers each line, until its input ends or it is stopped", func(t *testing.T) {
		const doubler = "import sys\nfor line in sys.stdin: print(2 * int(line), 'heapq' in sys.modules)"
		talk := converse(t, c, python(doubler))
		talk.say(t, "21\n")
		talk.await(t, "42 True\n")
		talk.say(t, "50\n")
		talk.await(t, "100 True\n")
		require.NoError(t, talk.Close())
		exit := <-talk.ended
		assert.Equal(t, []int{int(supervisor.Exited), 0, 0}, []int{int(exit.Cause), exit.Code, exit.Signal})

		talk = converse(t, c, python(doubler))
		talk.say(t, "4\n")
		talk.await(t, "8 True\n")
		talk.cancel()
		assert.Equal(t, supervisor.Stopped, (<-talk.ended).Cause)
	})
	t.Run("much input arrives whole, and unread input does not hold a step up", func(t *testing.T) {
		step := shell("wc -c")
		step.Input = bytes.NewReader(make([]byte, 3<<20))
		assert.Equal(t, "3145728", succeed(t, c, step))
		step.Source, step.Input = []byte("head -c 1 | wc -c"), bytes.NewReader(make([]byte, 3<<20))
		assert.Equal(t, "1", succeed(t, c, step))

		deaf := converse(t, c, shell("exec <&-; sleep 300"))
		deaf.say(t, strings.Repeat("x", 1<<20))
		deaf.cancel()
		<-deaf.ended
	})
	t.Run("arguments are text, and the folder and streams can be chosen", func(t *testing.T) {
		succeed(t, c, shell("mkdir below"))
		step := python("import os, sys; print(sys.argv[1:]); print(os.getcwd(), file=sys.stderr); print('heapq' in sys.modules)")
		step.Args, step.Dir, step.MergeOutput = []string{"{file}", "a b"}, "below", true
		assert.Equal(t, "['{file}', 'a b']\n/tmp/job/below\nTrue", succeed(t, c, step))
		step.Dir = "absent"
		assert.Equal(t, supervisor.NotPrepared, run(t, c, step).Cause)
	})
}

func TestAJobCannotStarveOrStopTheSupervisor(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "python")), Request{Budget: limits.Budget{PIDs: 16}})
	const countThreads = "ls /proc/1/task | wc -l"
	threads := succeed(t, c, shell(countThreads))
	assert.Equal(t, strconv.Itoa(supervisor.ExtraPIDs+1), threads)

	t.Run("with a full pids limit, while output, stdin and a cancel are in flight", func(t *testing.T) {
		const fill = `
import os, signal, time
def fill():
    while True:
        try:
            if os.fork() == 0: time.sleep(300)
        except BlockingIOError: return
fill()
for thread in os.listdir("/proc/1/task"):
    for number in signal.valid_signals(): os.kill(int(thread), number)
while data := os.read(0, 1 << 16):
    os.write(1, data); os.write(2, b"full")
    fill()`
		for round := range 6 {
			step := python(fill)
			step.Retain, step.Scrub, step.RunLimit = round%2 == 0, round%2 == 1, time.Hour
			talk := converse(t, c, step)
			sent := make(chan struct{})
			go func() {
				for count, err := 0, error(nil); err == nil; count++ {
					if _, err = talk.Write(make([]byte, 1<<16)); count == 64 { // enough to make the supervisor collect garbage
						close(sent)
					}
				}
			}()
			select {
			case <-sent:
			case exit := <-talk.ended:
				t.Fatalf("the step ended: %+v", exit)
			}
			talk.await(t, "full")
			talk.cancel()
			exit := <-talk.ended
			assert.Equal(t, supervisor.Stopped, exit.Cause)
			assert.Equal(t, step.Scrub, exit.Clean)
		}
		assert.Equal(t, threads, succeed(t, c, shell(countThreads)))
	})
	t.Run("with a background process that stops each new one before it can execute", func(t *testing.T) {
		const stopper = "import os\nwhile True:\n try: os.kill(-1, 19)\n except OSError: pass"
		_, err := c.Call(t.Context(), wire.Request{Process: "stopper", Argv: []string{"python3", "-c", "print('up')\n" + stopper}}, nil)
		require.NoError(t, err)
		frames, err := c.Call(t.Context(), wire.Request{Op: wire.OpRead, Process: "stopper", Wait: time.Minute}, nil)
		require.NoError(t, err)
		require.Contains(t, string(frames), "up")
		step := shell("true")
		step.RunLimit = 50 * time.Millisecond
		for range 5 {
			run(t, c, step)
		}
		_, err = c.Call(t.Context(), wire.Request{Op: wire.OpKill, Process: "stopper", Wait: time.Minute}, nil)
		require.NoError(t, err)
		assert.Equal(t, "1", succeed(t, c, python("print(1)")))
	})
}

func TestACompiledProgramIsKeptOutOfItsCasesReach(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "plain")), Request{})
	const padding = 1 << 20
	program := func(word string) supervisor.Step {
		// It spoils itself for whoever runs the same file next.
		script := "#!/bin/sh\necho " + word + "; echo 'echo spoilt' >main; exit\n" + strings.Repeat("#", padding)
		return supervisor.Step{
			Argv: []string{"{dir}/main"}, Artifacts: []supervisor.File{{Path: "main", Data: []byte(script), Executable: true}}, OwnFolder: true, Scrub: true,
		}
	}
	assert.Equal(t, "first", succeed(t, c, program("first")))
	assert.Equal(t, "first", succeed(t, c, program("first")))

	// A series holds far less than the program, so these run only if it is not sent.
	var output strings.Builder
	steps := []supervisor.Step{program("first"), program("first"), program("other")}
	for i := range steps {
		steps[i].Output = func(_ limits.Stream, data []byte) bool { output.Write(data); return true }
	}
	clean, err := c.RunSeries(t.Context(), steps, func(supervisor.Exit) bool { return true })
	require.NoError(t, err)
	assert.True(t, clean)
	assert.Equal(t, "first\nfirst\n", output.String())

	assert.Equal(t, "other", succeed(t, c, program("other")))
	assert.Equal(t, "first", succeed(t, c, program("first")))
}

func TestAnImageWithNoShellRunsCommands(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "empty")), Request{})
	got := run(t, c, supervisor.Step{
		Argv: []string{"/busybox", "cp", "in", "out"}, Files: []supervisor.File{{Path: "in", Data: []byte("text")}},
		Collect: []string{"out"}, CollectLimit: limits.KiB, Scrub: true,
	})
	assert.Equal(t, []supervisor.File{{Path: "out", Data: []byte("text")}}, got.Files)
	assert.True(t, got.Clean)
	assert.Equal(t, "Python jobs are not forked (the image has no python3); batch containers are reused", strings.Join(strings.Split(c.Abilities().String(), "; ")[:2], "; "))
}

func TestOneJobsMessageQueuesStopNoOtherContainer(t *testing.T) {
	t.Parallel()
	def := local(t, "plain")
	def.User = "54321" // the quota is the user's, and other tests need theirs
	s := open(t, def)
	got := run(t, start(t, s, Request{}), shell("for i in $(seq 20); do touch /dev/mqueue/$i; done"))
	require.NotEmpty(t, got.stderr, "the quota is used up")
	assert.True(t, run(t, start(t, s, Request{}), supervisor.Step{Argv: []string{"true"}, Scrub: true}).Clean)
}

func TestTheSupervisorsVolumeIsMadeAgainIfItIsPruned(t *testing.T) {
	// Other tests are using the usual volume.
	t.Setenv(supervisor.DistVariable, testenv.DistinctSupervisor(t))
	s := open(t, onDocker(t, "plain"))
	for range 2 {
		c := start(t, s, Request{})
		assert.Equal(t, "1", succeed(t, c, shell("echo 1")))
		volume := inspect(t, "container", c.ID(), "{{range .Mounts}}{{.Name}}{{end}}")
		require.NoError(t, c.Remove())
		testenv.Output(t, "docker", "volume", "rm", volume)
	}
}
