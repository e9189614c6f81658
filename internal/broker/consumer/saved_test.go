package consumer_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// pauseToFiles pauses a session without its memory.
func (r *rig) pauseToFiles(name string) {
	session := must(r.session(name))(r.t)
	request := fleet.SessionPause{SessionRef: session.Ref(), Pause: jobs.Pause{Memory: new(false)}}
	must(fleet.PauseSession.Call(r.ctx, r.store.Callee(session.Worker, 0), request))(r.t)
}

func (r *rig) awaitNoSavedFiles(p *pool.Pool) {
	r.eventually("its saved files are freed", func() bool { return len(must(p.Sandboxes()[0].Manifests(r.ctx))(r.t)) == 0 })
}

func (r *rig) stopMachineWorker(w *worker, p *pool.Pool) {
	w.drain()
	testenv.Receive(r.t, w.stopped)
	require.NoError(r.t, p.Close())
}

func TestASessionOutlivesAChangeOfSettings(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and saves several containers")
	}
	r := newMachineRig(t)
	old, oldPool := r.machineWorker(time.Minute)
	r.run(leasing(inShell("s", "echo kept > note")))
	before := must(r.session("s"))(t)
	r.stopMachineWorker(old, oldPool)

	waiting := r.submit(inShell("s", "cat note; echo $NEW"))
	_, p := r.machineWorker(time.Minute, func(d *sandbox.Definition) { d.Environment = map[string]string{"NEW": "new"} })
	result := r.wait(waiting)
	assert.Equal(t, []any{"kept\nnew\n", true, false}, []any{result.Stdout, result.Sandbox.Restored, result.StateLost}, result.Error)
	assert.False(t, r.run(inShell("s", "true")).Sandbox.Restored)
	after := must(r.session("s"))(t)
	assert.Equal(t, []any{before.Epoch, before.Lease}, []any{after.Epoch, after.Lease}, "the tokens of its ports sign the epoch")
	assert.Empty(t, must(r.store.Losses(r.ctx))(t))
	r.awaitNoSavedFiles(p)
	r.close("s")
}

func TestASavedSessionResumesOnWhicheverWorkerHasRoom(t *testing.T) {
	r := newMachineRig(t)
	_, firstPool := r.machineWorker(time.Minute)
	r.run(leasing(inShell("s", "echo kept > note")))
	r.pauseToFiles("s")
	assert.Equal(t, jobs.Succeeded, r.run(leasing(inShell("other", "true"))).Status, "it holds no room")
	assert.Equal(t, "session", r.run(inShell("s", "true")).ErrorField)
	resuming := r.submit(leasing(inShell("s", "cat note")))
	r.eventually("it waits for room", func() bool { return r.awaitingRoom() == 1 })

	second, _ := r.machineWorker(time.Minute)
	result := r.wait(resuming)
	assert.Equal(t, []any{"kept\n", second.id, true}, []any{result.Stdout, result.Sandbox.Worker, result.Sandbox.Restored}, result.Error)
	r.eventually("its former owner lets go", func() bool { return len(firstPool.Keys(false)) == 1 })
	r.awaitNoSavedFiles(firstPool)
	r.close("s")
	r.close("other")
}

func TestSavedFilesWaitForAWorkerAndOutliveRedis(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and saves several containers")
	}
	r := newMachineRig(t)
	old, oldPool := r.machineWorker(time.Minute)
	for _, name := range []string{"s", "closed", "expired"} {
		r.run(leasing(inShell(name, "echo kept > note")))
		r.pauseToFiles(name)
	}
	require.NoError(t, r.client().FlushAll(r.ctx).Err())
	r.eventually("its worker tells Redis again", func() bool { return len(must(r.store.Sessions(r.ctx))(t)) == 3 })
	r.stopMachineWorker(old, oldPool)

	away := must(r.session("s"))(t)
	assert.Equal(t, []any{fleet.SessionAway, true, true}, []any{away.State, away.Paused, away.Saved})
	assert.Contains(t, away.Detail, "no worker has it; its saved files wait")
	r.close("closed")
	require.NoError(t, r.store.ExtendSession(r.ctx, must(r.session("expired"))(t).Ref(), 0.1))
	waiting := r.submit(leasing(inShell("s", "cat note")))

	_, p := r.machineWorker(time.Minute)
	assert.Equal(t, "kept\n", r.wait(waiting).Stdout)
	r.awaitNoSavedFiles(p)
	r.eventually("Redis is told that the lease has ended", func() bool { return len(must(r.store.Sessions(r.ctx))(t)) == 1 })
	r.close("s")
}
