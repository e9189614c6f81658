package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

func keyOf(name string) string { return new(inShell(name, "")).ScopeKey() }

// lapse cuts a worker off, and makes its last heartbeat as old as if it had been so for long.
func (r *rig) lapse(w *worker, since time.Duration) {
	w.network.Partition()
	r.eventually("it notices", func() bool { return w.Ready() != nil })
	require.NoError(r.t, r.client().Do(r.ctx, "ZADD", r.queue("workers"), "XX", time.Now().Add(-since).UnixMilli(), w.id).Err())
}

// bury has a worker that is cut off declared dead now.
func (r *rig) bury(w *worker) {
	r.lapse(w, 0)
	r.client().HSet(r.ctx, r.queue("worker:"+w.id), "liveness", 0)
	r.eventually("it is declared dead", func() bool {
		_ = r.store.Sweep(r.ctx, time.Second)
		return r.store.IsGone(r.ctx, w.id)
	})
}

func (r *rig) kept(job jobs.Job, stdout string) {
	r.t.Helper()
	result := r.run(job)
	assert.Equal(r.t, []any{stdout, true, false}, []any{result.Stdout, result.Sandbox.Reused, result.StateLost}, result.Error)
}

func TestAnExtensionHoldsThoughItsWorkerWasOutOfTouchAtTheOldExpiry(t *testing.T) {
	r := newMachineRig(t)
	w, p := r.machineWorker(time.Hour)
	r.run(leasing(inShell("s", "echo kept > note")))
	ref := must(r.session("s"))(t).Ref()
	require.NoError(t, r.store.ExtendSession(r.ctx, ref, 600))
	assert.WithinDuration(t, time.Now().Add(10*time.Minute), must(p.Session(ref.Key))(t).Lease.Expires, patience)

	r.bury(w)
	require.NoError(t, r.store.ExtendSession(r.ctx, ref, 7200))
	require.NoError(t, p.Extend(r.ctx, ref.Key, time.Now())) // the old expiry comes
	assert.Never(t, func() bool { return len(p.Sessions()) == 0 }, time.Second, 50*time.Millisecond)
	w.network.Heal()
	r.kept(inShell("s", "cat note"), "kept\n")
	r.eventually("the worker has it", func() bool { return time.Until(p.Sessions()[0].Lease.Expires) > time.Hour })

	require.NoError(t, r.store.ExtendSession(r.ctx, ref, 0.5))
	r.eventually("a worker that is in touch ends it", func() bool { return len(p.Sessions()) == 0 })
	assert.Equal(t, "require_state", r.run(inShell("s", "true")).ErrorField)
}

func TestTheSessionOfAnOnlyWorkerThatHasDiedIsAwayUntilItIsClosed(t *testing.T) {
	r := newMachineRig(t)
	w, p := r.machineWorker(time.Minute)
	container := r.run(leasing(inShell("s", "true"))).Sandbox.Container
	r.lapse(w, 2*time.Minute)
	away := must(r.session("s"))(t)
	assert.Equal(t, fleet.SessionAway, away.State, "nobody is there to sweep")
	assert.Equal(t, []fleet.Session{away}, must(r.store.Sessions(r.ctx))(t))
	require.ErrorIs(t, r.store.ExtendSession(r.ctx, away.Ref(), 7200), fleet.ErrNoWorker)
	assert.Equal(t, away.Lease, must(r.session("s"))(t).Lease)

	r.bury(w)
	require.NoError(t, p.Close())
	r.close("s")
	assert.Contains(t, testenv.Containers(t, r.instance)[0], container[:12])
	r.machineWorker(time.Minute)
	r.eventually("the next worker removes it", func() bool { return len(testenv.Containers(t, r.instance)) == 0 })
}

func TestWorkersTellAnEmptyRedisOfTheirSessionsBeforeAnyNewOneStarts(t *testing.T) {
	r := newMachineRig(t)
	owner, p := r.machineWorker(time.Hour)
	r.run(leasing(inShell("s", "echo kept > note")))
	before := must(r.session("s"))(t)
	request := fleet.SessionLifetime{SessionRef: before.Ref()}
	snapshot := must(methods.SaveSnapshot.Call(r.ctx, r.store.Callee(owner.id, 0), request))(t)
	t.Cleanup(func() { _ = p.DeleteSnapshot(context.Background(), "", snapshot.ID) })
	other, _ := r.machineWorker(time.Hour)
	r.awaitHeard(other)

	owner.network.Partition()
	r.redis.Kill()
	r.redis.Start()
	waiting := r.submit(inShell("s", "cat note"))
	r.eventually("the other worker starts no container for it", func() bool { return r.awaitingRoom() == 1 })
	owner.network.Heal()
	result := r.wait(waiting)
	assert.Equal(t, []any{"kept\n", owner.id, false}, []any{result.Stdout, result.Sandbox.Worker, result.StateLost}, result.Error)
	after := must(r.session("s"))(t)
	assert.Equal(t, []any{before.Epoch, before.Lease}, []any{after.Epoch, after.Lease})

	fork := inShell("fork", "cat note")
	fork.Lease = &jobs.Lease{Snapshot: snapshot.ID}
	assert.Equal(t, "kept\n", r.run(fork).Stdout)
	r.close("s")
	r.close("fork")
}

func TestAWorkerThatWasStartingAsRedisForgotAwaitsTheOthersToo(t *testing.T) {
	r := newRig(t)
	owner := r.worker(&fleettest.Pool{}, consumer.Config{})
	r.run(inSession("s", "x"))
	starting := r.open(r.redis.URL)
	deployment := must(starting.Deployment(r.ctx))(t)

	owner.network.Partition()
	require.NoError(t, r.client().FlushAll(r.ctx).Err())
	assert.Equal(t, deployment, must(starting.Deployment(r.ctx))(t))
	member := starting.Member(store.Membership{
		ID: "new", Deployment: deployment, Interval: time.Hour, Liveness: time.Hour,
		Offers: []fleet.Offer{{Policy: jobs.DefaultPolicy("other")}},
	})
	require.NoError(t, member.Join(r.ctx, &fleet.Worker{ID: "new", State: fleet.Ready}, ""))
	brief, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
	defer cancel()
	_, err := r.store.Session(brief, keyOf("s"))
	require.Error(t, err)
	assert.NotErrorIs(t, err, fleet.ErrNotFound)

	owner.network.Heal()
	assert.Equal(t, owner.id, must(r.session("s"))(t).Worker)
	require.NoError(t, member.Leave(r.ctx, "it stopped"))
}

// awaitHeard returns once the worker has had a heartbeat's reply, and so knows of the others.
func (r *rig) awaitHeard(w *worker) {
	r.eventually("Redis has heard it", func() bool {
		client := r.store.NewClient()
		defer func() { _ = client.Close() }()
		heard := client.HGet(r.ctx, r.queue("worker:"+w.id), "heard").Val()
		return heard != "" && heard == client.HGet(r.ctx, r.queue("state"), "generation").Val()
	})
}

func TestARedisThatGoesBackInTimeLearnsWhatHappenedSince(t *testing.T) {
	r, p := newRig(t), &fleettest.Pool{}
	r.worker(p, consumer.Config{})
	for _, name := range []string{"closed", "replaced", "evicted"} {
		r.run(inSession(name, "x"))
	}
	require.NoError(t, r.client().Save(r.ctx).Err())
	r.close("closed")
	r.close("replaced")
	r.run(inSession("replaced", "x"))
	r.run(inSession("new", "x"))
	p.End(keyOf("evicted"), 0, sessions.ByEviction)
	r.redis.Kill()
	r.redis.Start()

	r.kept(inSession("new", "x"), "x")
	r.kept(inSession("replaced", "x"), "x")
	for name, lost := range map[string]bool{"closed": false, "evicted": true} {
		result := r.run(inSession(name, "x"))
		assert.Equal(t, []bool{false, lost}, []bool{result.Sandbox.Reused, result.StateLost}, name)
	}
}

func TestAWorkerThatWasDeclaredDeadKeepsTheSessionsThatNobodyReplacedOrClosed(t *testing.T) {
	r, p := newRig(t), &fleettest.Pool{}
	w := r.worker(p, consumer.Config{})
	for _, name := range []string{"kept", "replaced", "closed"} {
		r.run(inSession(name, "x"))
	}
	r.bury(w)
	other := r.worker(&fleettest.Pool{}, consumer.Config{})
	assert.True(t, r.run(inSession("replaced", "x")).StateLost)
	r.close("closed")

	w.network.Heal()
	r.awaitState("kept", fleet.SessionRunning)
	r.eventually("it drops the others", func() bool { return len(p.Keys(false)) == 1 })
	r.kept(inSession("kept", "x"), "x")
	assert.Equal(t, other.id, r.run(inSession("replaced", "x")).Sandbox.Worker)
}

func TestAContainerThatAnEmptyRedisLetBeReplacedIsReportedLost(t *testing.T) {
	r, p := newRig(t), &fleettest.Pool{}
	w := r.worker(p, consumer.Config{})
	r.run(inSession("s", "x"))
	w.network.Partition()
	require.NoError(t, r.client().FlushAll(r.ctx).Err())
	r.worker(&fleettest.Pool{}, consumer.Config{}) // which has never heard of the first
	r.run(inSession("s", "x"))
	w.network.Heal()
	r.eventually("it drops its own", func() bool { return len(p.Keys(false)) == 0 })
	assert.True(t, r.run(inSession("s", "x")).StateLost)
	r.kept(inSession("s", "x"), "x")
}

func TestACloseEndsOnlyTheEpochThatItNames(t *testing.T) {
	r := newMachineRig(t)
	w, p := r.machineWorker(0, func(d *sandbox.Definition) { d.Profile, d.Budget.Disk = "", 0 })
	container := r.run(inShell("s", "touch /tmp/old")).Sandbox.Container
	ref, closeAgain := must(r.session("s"))(t).Ref(), r.store.Closer(keyOf("s"))
	a := r.submit(inShell("s", "touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.01; done"))
	b := r.submit(inShell("s", "echo b > /tmp/note"))
	testenv.Run(t, testenv.Exec(container, "sh", "-c", "until [ -e /tmp/began ]; do sleep 0.01; done"))
	impatient, giveUp := context.WithCancel(r.ctx)
	giveUp()
	require.Error(t, p.CloseSession(impatient, ref.Key, ref.Epoch), "it has reached the worker, and waits for A")
	brief, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	require.Error(t, closeAgain(brief))

	_ = testenv.Exec(container, "touch", "/tmp/go").Run() // the job's end may kill it
	assert.Equal(t, jobs.Succeeded, r.wait(a).Status)
	assert.Equal(t, []bool{false, false}, []bool{r.wait(b).Sandbox.Reused, r.wait(b).StateLost})
	require.NoError(t, closeAgain(r.ctx))
	must(fleet.CloseSession.Call(r.ctx, r.store.Callee(w.id, 0), ref))(t)
	r.kept(inShell("s", "cat /tmp/note; test ! -e /tmp/old"), "b\n")
	require.ErrorIs(t, r.store.ExtendSession(r.ctx, ref, 60), fleet.ErrNotFound)
}
