package sandbox

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func TestAJobRunsLockedDown(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	def.Image = testenv.BuildImage(t, "FROM "+def.Image+"\nVOLUME /opt\nHEALTHCHECK --interval=1s CMD true")
	def.HomeBytes, def.ShmBytes = 2*limits.MiB, 3*limits.MiB
	s := open(t, def)
	c := start(t, s, Request{Budget: limits.Budget{CPU: 1000, Memory: 64 * limits.MiB, PIDs: 16, Scratch: limits.MiB}})

	t.Run("with no privilege", func(t *testing.T) {
		status := succeed(t, c, shell("cat /proc/self/status"))
		for _, line := range []string{"Uid:\t65534\t65534", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
			assert.Contains(t, status, line)
		}
		assert.Contains(t, run(t, c, shell("touch /var/tmp/x")).stderr, "Read-only file system")
		assert.Equal(t, "lo", succeed(t, c, shell("ls /sys/class/net | grep -E '^(lo|eth)'")))
	})
	t.Run("on Docker, with nothing on the host's disk but the supervisor, read-only", func(t *testing.T) {
		def.Engine = EngineDocker
		c := start(t, open(t, def), Request{})
		assert.Equal(t, "true", inspect(t, "container", c.ID(), "{{.Config.NetworkDisabled}}"))
		assert.Equal(t, `"" null`, inspect(t, "container", c.ID(), `{{json .LogPath}} {{json (index .State "Health")}}`))
		assert.Contains(t, inspect(t, "container", c.ID(), "{{range .Mounts}}{{.Type}} {{.Destination}};{{end}}"), "volume /.sandq;")
		for mount := range strings.FieldsSeq(inspect(t, "container", c.ID(), "{{range .Mounts}}{{.Source}},{{.RW}} {{end}}")) {
			assert.Regexp(t, `/volumes/sandq-supervisor-\w+/_data(/current/host(s|name))?,false$`, mount)
		}
	})
	t.Run("with each writable folder bounded", func(t *testing.T) {
		for folder, size := range map[string]string{"/tmp": "1", "/opt": "1", "$HOME": "2", "/dev/shm": "3"} {
			got := run(t, c, shell(`head -c 9M /dev/zero >`+folder+`/fill; du -m `+folder+`/fill | cut -f1; rm `+folder+`/fill`))
			assert.Contains(t, got.stderr, "No space left", folder)
			assert.Equal(t, size+"\n", got.stdout, folder)
		}
	})
	t.Run("within its memory and pids", func(t *testing.T) {
		assert.True(t, run(t, c, python(`x = b"a" * (128 << 20)`)).OutOfMemory)
		assert.Contains(t, run(t, c, python("import threading, time\nfor _ in range(16): threading.Thread(target=time.sleep, args=(60,), daemon=True).start()")).stderr,
			"can't start new thread")
	})
	t.Run("and a scrub covers the image's volumes", func(t *testing.T) {
		step := shell("touch /opt/left")
		step.Retain, step.Scrub = false, true
		assert.True(t, run(t, c, step).Clean)
		assert.Empty(t, succeed(t, c, shell("ls -A /opt")))
	})
	t.Run("and its removal by another is noticed", func(t *testing.T) {
		require.NoError(t, s.RemoveContainer(t.Context(), c.ID()))
		assert.Eventually(t, func() bool { return !c.Alive() }, time.Minute, 10*time.Millisecond)
		_, err := c.Run(t.Context(), shell("true"))
		assert.Error(t, err, "neither a verdict nor the earlier step's lack of memory")
	})
}

func TestTheSupervisorsDeathForMemoryIsTheJobsVerdict(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "python")), Request{Budget: limits.Budget{Memory: 32 * limits.MiB}})
	// With the job's score at PID 1's, and memory that is in files, the kernel picks the larger supervisor.
	exit, err := c.Run(t.Context(), supervisor.Step{Argv: []string{"sh", "-c", "echo 0 >/proc/self/oom_score_adj; exec head -c 60M /dev/zero >/tmp/fill"}})
	require.NoError(t, err)
	assert.True(t, exit.OutOfMemory)
	assert.False(t, c.Alive())
}

func TestASupervisorThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	def.Preload = []string{"no_such_module"}
	_, err := open(t, def).Start(t.Context(), Request{Budget: def.Budget})
	assert.ErrorContains(t, err, "No module named 'no_such_module'")
}

func TestACancelledStartLeavesNothing(t *testing.T) {
	t.Parallel()
	s := open(t, local(t, "python"))
	for _, patience := range []time.Duration{0, time.Millisecond, 60 * time.Millisecond, 200 * time.Millisecond} {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		if c, err := s.Start(ctx, Request{Budget: s.def.Budget}); err == nil {
			require.NoError(t, c.Remove())
		} else {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
		cancel()
		assert.Empty(t, testenv.Containers(t, s.host.Instance))
	}
}

func TestAJobMayRunInAnAllowedImage(t *testing.T) {
	t.Parallel()
	def := local(t, "plain")
	def.AllowedImages = []string{"sandq-*:local"}
	s := open(t, def)
	c := start(t, s, Request{Image: testenv.Image(t, "python")})
	assert.NotEqual(t, s.Policy().Image, c.Image())
	assert.Equal(t, "42", succeed(t, c, python("print(6 * 7)")))
}

func TestOnlyListedHostVariablesArePassedIn(t *testing.T) {
	t.Setenv("LISTED", "yes")
	t.Setenv("UNLISTED", "no")
	t.Setenv("OPENAI_API_KEY", "model-key")
	def := local(t, "python")
	def.EnvAllowlist, def.Environment = []string{"LISTED", "OPENAI_API_KEY", "UNSET"}, map[string]string{"LANG": "C"}
	logger, log := recordingLogger()
	s := openAs(t, def, Host{Instance: testenv.Instance(t), Logger: logger})
	const script = `echo "$LISTED,$UNLISTED,$OPENAI_API_KEY,${UNSET-unset},$LANG"`
	assert.Equal(t, "yes,,,unset,C", succeed(t, start(t, s, Request{}), shell(script)))
	assert.Equal(t, ",,,unset,C", succeed(t, start(t, s, Request{Compiler: true}), shell(script)))
	assert.Contains(t, log.String(), "OPENAI_API_KEY")
	assert.NotContains(t, log.String(), "model-key")
}

func TestWithTheFloorOffTheOperatorGetsWhatTheyAskAndAWarning(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	def.Floor, def.User, def.WritableRoot, def.CapAdd = "off", "0", true, []string{"CHOWN"}
	logger, log := recordingLogger()
	c := start(t, openAs(t, def, Host{Instance: testenv.Instance(t), Logger: logger}), Request{})
	assert.Contains(t, log.String(), "the security floor is off")
	step := shell("touch /x && chown 5 /x && stat -c %u /x")
	step.Retain, step.Scrub = false, true
	got := run(t, c, step)
	assert.Equal(t, "5\n", got.stdout, got.stderr)
	assert.False(t, got.Clean, "no scrub reaches a writable root")
}

func TestDockerOptionsReachDocker(t *testing.T) {
	t.Parallel()
	def := onDocker(t, "plain")
	def.Floor, def.DockerOptions = "off", map[string]any{"ExtraHosts": []any{"named.example.com:127.0.0.9"}}
	assert.Equal(t, "1", succeed(t, start(t, open(t, def), Request{}), shell("grep -c named.example.com /etc/hosts")))
}
