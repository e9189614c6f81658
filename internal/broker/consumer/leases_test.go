package consumer_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func newMachineRig(t *testing.T) *rig {
	t.Parallel()
	instance, redis := testenv.Instance(t), testenv.StartRedis(t)
	r := rigAt(t, redis.URL, instance)
	r.redis = redis
	return r
}

// machineWorker has room for one session.
func (r *rig) machineWorker(grace time.Duration, adjust ...func(*sandbox.Definition)) (*worker, *pool.Pool) {
	definition, id := sandbox.DefaultMachine(jobs.DefaultSandbox), consumer.NewID()
	definition.Image, definition.Spares, definition.MaxScopes = testenv.TaskImage(r.t, ""), new(0), 1
	for _, change := range adjust {
		change(&definition)
	}
	p := must(pool.New(r.ctx, pool.Config{
		Sandboxes: []sandbox.Definition{definition}, Concurrency: 1, SessionGrace: grace,
		Host: sandbox.Host{Instance: r.instance, Deployment: must(r.store.Deployment(r.ctx))(r.t), Worker: id},
	}))(r.t)
	r.t.Cleanup(func() { assert.NoError(r.t, p.Close()) })
	return r.worker(consumer.Over(p), consumer.Config{ID: id, DrainIdle: time.Millisecond, DrainTime: never}), p
}

func inShell(session, script string) jobs.Job {
	job := inSession(session, script)
	job.Language, job.Sandbox = "sh", jobs.DefaultSandbox
	return job
}

func leasing(job jobs.Job) jobs.Job {
	job.Lease = &jobs.Lease{Labels: map[string]string{"run": "1"}}
	return job
}

func (r *rig) session(name string) (fleet.Session, error) {
	return r.store.Session(r.ctx, new(inShell(name, "")).ScopeKey())
}

func (r *rig) awaitState(name string, state fleet.SessionState) {
	r.eventually("the session is "+string(state), func() bool {
		session, _ := r.session(name)
		return session.State == state
	})
}

func (r *rig) close(name string) {
	require.NoError(r.t, r.producer.CloseScope(r.ctx, new(inShell(name, "")).ScopeKey()))
}

func (r *rig) awaitingRoom() int {
	return int(r.client().ZCard(r.ctx, r.queue("roomless:default")).Val())
}

func TestNewcomersToAFullFleetWaitInOrderAndCountAsDemand(t *testing.T) {
	r := newMachineRig(t)
	first, _ := r.machineWorker(0)
	r.run(inShell("a", "echo kept > note"))
	b := r.submit(inShell("b", "true"))
	r.eventually("it waits for room", func() bool { return r.awaitingRoom() == 1 })
	c, cancelled, impatient := r.submit(inShell("c", "true")), r.submit(inShell("d", "true")), inShell("e", "true")
	r.eventually("they wait too", func() bool { return r.awaitingRoom() == 3 })
	assert.Equal(t, 3, must(r.store.Queues(r.ctx))(t)[0].Waiting)
	require.NoError(t, cancelled.Cancel(r.ctx))
	assert.Equal(t, jobs.Cancelled, r.wait(cancelled).Status)
	impatient.TimeoutSeconds = 0.2
	assert.Equal(t, jobs.Expired, r.run(impatient).Status)
	assert.Equal(t, "kept\n", r.run(inShell("a", "cat note")).Stdout, "they hold no slot")

	second, _ := r.machineWorker(0)
	assert.Equal(t, []any{jobs.Succeeded, second.id}, []any{r.wait(b).Status, r.wait(b).Sandbox.Worker})
	r.close("a")
	assert.Equal(t, []any{jobs.Succeeded, first.id, 1}, []any{r.wait(c).Status, r.wait(c).Sandbox.Worker, r.wait(c).Attempt})
	assert.Zero(t, r.awaitingRoom())
}

func TestASessionGivenToAWorkerThatThenDrainsStartsElsewhere(t *testing.T) {
	r, s := newRig(t), newStage()
	oldPool := &fleettest.Pool{During: s.play}
	old := r.worker(oldPool, consumer.Config{DrainTime: never, DrainIdle: quick})
	r.submit(jobs.Job{Code: "hold"})
	testenv.Receive(t, s.held)
	full := r.worker(&fleettest.Pool{MaxScopes: 1}, consumer.Config{})
	r.run(inSession("first", "x"))
	next := r.submit(inSession("next", "x"))
	r.awaitState("next", fleet.SessionStarting)
	require.Equal(t, old.id, must(r.session("next"))(t).Worker)

	old.drain()
	r.eventually("it offers no slots", func() bool { return must(r.producer.Slots(r.ctx, ""))(t) == 1 })
	s.release()
	assert.Equal(t, full.id, r.wait(next).Sandbox.Worker)
	assert.Empty(t, oldPool.Keys(false))
}

func TestAStoppedWorkersSessionIsHeldForTheNext(t *testing.T) {
	r := newMachineRig(t)
	old, oldPool := r.machineWorker(time.Minute)
	r.run(leasing(inShell("s", "echo kept > note; sleep 300 &")))
	gated := inShell("s", "until [ -e go ]; do sleep 0.01; done")
	gated.ID = "gated"
	running := r.submit(gated)
	behind := r.submit(inShell("s", "cat note; cat /proc/[0-9]*/comm | grep -c sleep"))
	// A busy slot would not show it: the first job may hold that after its result.
	r.eventually("the job runs", func() bool { return must(r.store.Job(r.ctx, fleet.JobRef("", gated.ID)))(t).State == fleet.Running })
	old.drain()
	r.eventually("it offers no slots", func() bool { return must(r.producer.Slots(r.ctx, ""))(t) == 0 })
	testenv.Run(t, testenv.Exec(oldPool.Sessions()[0].Container, "touch", "/task/go"))
	testenv.Receive(t, old.stopped)
	require.NoError(t, oldPool.Close())
	assert.Equal(t, jobs.Succeeded, r.wait(running).Status)

	away := must(r.store.Sessions(r.ctx))(t)
	require.Len(t, away, 1)
	assert.Equal(t, fleet.SessionAway, away[0].State)
	require.NoError(t, r.store.ExtendSession(r.ctx, away[0].Ref(), 7200))

	next, nextPool := r.machineWorker(time.Minute)
	result := r.wait(behind)
	assert.Equal(t, []any{"kept\n1\n", next.id, true, false}, []any{result.Stdout, result.Sandbox.Worker, result.Sandbox.Reused, result.StateLost})
	lease := nextPool.Sessions()[0].Lease
	assert.Equal(t, map[string]string{"run": "1"}, lease.Labels)
	assert.WithinDuration(t, time.Now().Add(2*time.Hour), lease.Expires, 4*patience)
	r.close("s")
}

func TestAWorkerThatWasTakenForDeadLeavesItsSessionToWhoeverResumedIt(t *testing.T) {
	r := newMachineRig(t)
	old, oldPool := r.machineWorker(time.Minute)
	r.run(leasing(inShell("s", "echo kept > note")))
	next, _ := r.machineWorker(time.Minute)
	r.bury(old)
	result := r.run(inShell("s", "cat note"))
	assert.Equal(t, []string{"kept\n", next.id}, []string{result.Stdout, result.Sandbox.Worker})

	old.network.Heal()
	r.eventually("it has let go", func() bool { return oldPool.Stats().MemoryPromised == 0 })
	assert.Equal(t, "kept\n", r.run(inShell("s", "cat note")).Stdout)
	r.close("s")
}

func TestASessionThatNobodyResumesLeavesNothingOnceItsLeaseEnds(t *testing.T) {
	r := newMachineRig(t)
	old, oldPool := r.machineWorker(time.Minute, func(d *sandbox.Definition) {
		d.Services = []sandbox.Service{{Name: "side", Image: d.Image, Command: []string{"sleep", "300"}}}
	})
	require.Equal(t, jobs.Succeeded, r.run(leasing(inShell("s", "true"))).Status)
	old.drain()
	testenv.Receive(t, old.stopped)
	require.NoError(t, oldPool.Close())
	require.NoError(t, r.store.ExtendSession(r.ctx, must(r.session("s"))(t).Ref(), 0.5))
	held := r.submit(inShell("s", "true"))

	r.machineWorker(0, func(d *sandbox.Definition) { d.Name = "other" })
	r.eventually("its container and service go", func() bool { return len(testenv.Containers(t, r.instance)) == 0 })
	r.eventually("it is given up", func() bool { return len(must(r.store.Sessions(r.ctx))(t)) == 0 })
	r.machineWorker(0)
	assert.Equal(t, "require_state", r.wait(held).ErrorField, "no job finds it empty")
	r.close("s")
	assert.Equal(t, jobs.Succeeded, r.run(inShell("s", "true")).Status)
}

func TestALossIsReportedThroughTheQueueUntilAJobHasSeenIt(t *testing.T) {
	r := newMachineRig(t)
	r.machineWorker(0, func(d *sandbox.Definition) { d.Profile, d.Budget.Disk = "", 0 })
	upload, needy := inShell("a", ""), inShell("a", "true")
	upload.StartOnly, upload.Language, needy.RequireState = true, "", true
	for _, seenFirst := range []bool{false, true} {
		r.run(inShell("a", "true"))
		r.run(inShell("b", "true"))
		if seenFirst {
			assert.Equal(t, jobs.Rejected, r.run(needy).Status)
		}
		assert.True(t, r.run(upload).StateLost)
		if !seenFirst {
			assert.Equal(t, jobs.Rejected, r.run(needy).Status)
		}
		assert.Equal(t, jobs.Succeeded, r.run(needy).Status)
	}
}
