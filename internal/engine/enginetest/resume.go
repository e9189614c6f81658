package enginetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
)

const (
	makeState = `import subprocess
kept = 42
open("note", "w").write("file")
process = subprocess.Popen(["sleep", "300"])`
	checkState = "print(kept, open('note').read(), process.poll())"
	wholeState = "42 file None"
)

// keep starts a leased container that has a file, a process and a cell's variable.
func (d *deployment) keep(w worker) *engine.Container {
	if _, ok := w.Engine.(engine.Resumer); !ok {
		d.Skip("the engine resumes no containers")
	}
	c := d.start(w, engine.Request{})
	require.NoError(d, c.Keep(d.Context(), time.Now().Add(time.Hour), time.Minute))
	d.prints(c, python(supervisor.Cell, makeState))
	return c
}

func (d *deployment) resume(w worker, id string, owner int64) (*engine.Container, error) {
	c, _, err := w.Engine.(engine.Resumer).Resume(d.Context(), id, owner)
	if err == nil {
		d.removeLast(w, c)
	}
	return c, err
}

func isAttachedAgain(d *deployment) {
	w := d.worker()
	c := d.keep(w)
	for range 2 { // the first stream, and one that replaced it
		ended := d.begin(c, "exec yes")
		w.Partition()
		d.awaitState(c, engine.Reattaching)
		assert.True(d, c.Alive())
		brief, cancel := context.WithTimeout(d.Context(), 50*time.Millisecond)
		require.ErrorIs(d, c.Keep(brief, time.Now().Add(time.Hour), time.Minute), engine.ErrDetached)
		cancel()

		w.Heal()
		require.ErrorIs(d, testenv.Receive(d.T, ended), engine.ErrDetached)
		assert.Equal(d, wholeState, d.prints(c, python(supervisor.Cell, checkState)))
		d.prints(c, shell("! grep -x yes /proc/[0-9]*/comm"))
	}

	w.Partition()
	d.Kill(d.T, c.ID())
	d.awaitState(c, engine.Reattaching)
	w.Heal()
	d.awaitState(c, engine.Gone)
}

// offerStream is a job that brings the supervisor a stream of its own, with a guessed secret and a
// high number. It prints what it gets back.
const offerStream = `
import os, socket
address = next(line.split()[-1] for line in open("/proc/net/unix") if "@sandq-" in line)
sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
sender.connect("\0" + address[1:])
ours, theirs = socket.socketpair()
for secret in b"", b"A" * 26:
    socket.send_fds(sender, [bytes([len(secret)]) + secret + b"\x7f\0"], [theirs.fileno()] * 3)
theirs.close()
print(ours.recv(100))
`

func fencesOff(d *deployment) {
	first, second := d.worker("SECRET=old", "ROTATED=old"), d.worker("ROTATED=new")
	old := d.keep(first)
	assert.Equal(d, "b''", d.prints(old, python(supervisor.Python, offerStream)))
	cut := d.begin(old, "echo; sleep 300")
	first.Freeze()

	_, err := second.Reap(d.Context(), func(string) bool { return false })
	require.NoError(d, err)
	c, err := d.resume(second, old.ID(), 7)
	require.NoError(d, err)

	const variables = "import os; print(os.environ.get('SECRET'), os.environ['ROTATED'])"
	assert.Equal(d, "None new", d.prints(c, python(supervisor.Cell, variables)))
	assert.Equal(d, "None new", d.prints(c, python(supervisor.Python, variables)))
	d.prints(c, shell("! grep SECRET /proc/self/environ"))

	first.Heal()
	require.ErrorIs(d, testenv.Receive(d.T, cut), engine.ErrFencedOff)
	assert.Equal(d, engine.FencedOff, old.State())
	_, err = old.Run(d.Context(), shell("rm note"))
	require.ErrorIs(d, err, engine.ErrFencedOff)
	require.NoError(d, old.Remove())
	_, err = d.resume(first, old.ID(), 6)
	require.ErrorIs(d, err, engine.ErrFencedOff)
	assert.Equal(d, wholeState, d.prints(c, python(supervisor.Cell, checkState)))

	// This owner removes the container before it has heard of the next.
	second.Freeze()
	back, err := d.resume(first, old.ID(), 0)
	require.NoError(d, err)
	c.Interrupt(assert.AnError)
	second.Heal()
	require.NoError(d, c.Remove())
	assert.Equal(d, wholeState, d.prints(back, python(supervisor.Cell, checkState)))
}

func outlastsAFrozenFlood(d *deployment) {
	first, second := d.worker(), d.worker()
	old := d.keep(first)
	cut := d.begin(old, "exec yes")
	first.Freeze()
	c, err := d.resume(second, old.ID(), 0)
	require.NoError(d, err)
	assert.Len(d, d.prints(c, shell("head -c 4M /dev/zero")), 4<<20)

	require.NoError(d, c.Remove())
	assert.Empty(d, d.Containers(d, d.instance))
	_, err = d.resume(second, old.ID(), 0)
	require.ErrorIs(d, err, engine.ErrNotResumable)
	first.Heal()
	assert.Error(d, testenv.Receive(d.T, cut))
}

func keepsItsLease(d *deployment) {
	// A fault would show after the grace, which is at least two seconds.
	const grace, pastGrace = time.Millisecond, 3 * time.Second
	w := d.worker()
	c := d.keep(w)
	require.NoError(d, c.Keep(d.Context(), time.Now(), grace))
	w.Freeze()
	time.Sleep(pastGrace)
	w.Heal()

	require.NoError(d, c.Keep(d.Context(), time.Now().Add(time.Hour), grace), "a frozen worker may still extend it")
	w.Partition()
	time.Sleep(pastGrace)
	w.Heal()
	assert.Equal(d, wholeState, d.prints(c, python(supervisor.Cell, checkState)))

	require.NoError(d, c.Keep(d.Context(), time.Now(), grace))
	c.LetGo()
	require.NoError(d, c.Remove())
	d.awaitNothingLeft()
}

func survivesHalfAFrame(d *deployment) {
	w := d.worker()
	c := d.keep(w)
	call := func(request wire.Request, input string) string {
		request.Process, request.Wait = "echo", time.Minute
		answer, err := c.Call(d.Context(), request, []byte(input))
		require.NoError(d, err)
		return string(answer)
	}
	call(wire.Request{Argv: []string{"sh", "-c", "echo before; exec cat"}, OpenInput: true}, "")

	w.CutAfter(1<<20 + 1<<10)
	upload := shell("true")
	upload.Files = []supervisor.File{{Path: "large", Data: make([]byte, 4<<20)}}
	_, err := c.Run(d.Context(), upload)
	require.ErrorIs(d, err, engine.ErrDetached)

	call(wire.Request{Op: wire.OpWrite, EndInput: true}, "after\n")
	call(wire.Request{Op: wire.OpAwait}, "")
	assert.Contains(d, call(wire.Request{Op: wire.OpRead}, ""), "before\nafter\n")
	assert.Equal(d, wholeState, d.prints(c, python(supervisor.Cell, checkState)))
}
