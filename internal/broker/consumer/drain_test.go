package consumer_test

import (
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// engines is a rig whose workers have real pools, on engines of the test's choice.
type engines struct {
	*rig
	service *service.Queue
	log     logText
	// first is the tests' own engine.
	first sandbox.Host
}

type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func newEngines(t *testing.T) *engines {
	e := &engines{rig: newMachineRig(t)}
	e.service = must(service.OpenQueue(e.ctx, store.Options{URL: e.url, Instance: e.instance}))(t)
	t.Cleanup(func() {
		assert.NoError(t, e.service.Close())
		if t.Failed() {
			t.Log(e.log.String())
		}
	})
	return e
}

func (e *engines) another() sandbox.Host {
	return sandbox.Host{EngineDir: testenv.OtherEngine(e.t), SharedImages: os.Getenv("SANDQ_ENGINE_DIR")}
}

// host is a worker with its pool, which is closed when the worker stops, as the command does.
type host struct {
	*worker
	pool *pool.Pool
}

// start serves a machine as the default sandbox, and "plain" with the default profile.
func (e *engines) start(engine sandbox.Host, config consumer.Config, adjust ...func(*sandbox.Definition)) host {
	definitions := []sandbox.Definition{sandbox.DefaultMachine(jobs.DefaultSandbox), sandbox.Default("plain")}
	for i := range definitions {
		definitions[i].Image, definitions[i].Spares, definitions[i].Budget.Memory = testenv.TaskImage(e.t, ""), new(0), 128<<20
		for _, change := range adjust {
			change(&definitions[i])
		}
	}
	config.ID, config.DrainIdle = consumer.NewID(), time.Millisecond
	config.Logger = slog.New(slog.NewTextHandler(&e.log, nil)).With("on", config.ID)
	engine.Instance, engine.Deployment, engine.Worker = e.instance, must(e.store.Deployment(e.ctx))(e.t), config.ID
	p := must(pool.New(e.ctx, pool.Config{
		Sandboxes: definitions, Concurrency: 2, SessionGrace: time.Minute, Host: engine, Logger: config.Logger,
	}))(e.t)
	e.t.Cleanup(func() { assert.NoError(e.t, p.Close()) })
	return host{e.worker(consumer.Over(p), config), p}
}

func (e *engines) stop(h host) fleet.Drained {
	e.t.Helper()
	drained := must(e.store.Drain(e.ctx, h.id, true))(e.t)
	testenv.Receive(e.t, h.stopped)
	require.NoError(e.t, h.pool.Close())
	return drained
}

func (e *engines) succeed(job jobs.Job) jobs.Result {
	e.t.Helper()
	result := e.run(job)
	require.Equal(e.t, jobs.Succeeded, result.Status, "%s%s", result.Error, result.Stderr)
	require.False(e.t, result.StateLost)
	return result
}

// occupy starts a job that runs until its session has the file "go".
func (e *engines) occupy(session string) (result func() jobs.Result) {
	job := leasing(inShell(session, "echo begun > progress; until [ -e go ]; do sleep 0.05; done"))
	job.TimeoutSeconds = 120
	ticket := e.submit(job)
	e.eventually("the job runs", func() bool {
		_, err := e.service.Inside(service.Caller{}, job.ScopeKey()).Files("").Stat(e.ctx, "/task/progress")
		return err == nil
	})
	return func() jobs.Result { return e.wait(ticket) }
}

func (e *engines) free(session string) {
	must(e.service.Inside(service.Caller{}, keyOf(session)).Files("").MakeFolder(e.ctx, "/task/go"))(e.t)
}

func (e *engines) closeAll() {
	for _, session := range must(e.store.Sessions(e.ctx))(e.t) {
		require.NoError(e.t, e.store.CloseSession(e.ctx, session.Key))
	}
}

func (e *engines) snapshot(session string) string {
	return must(e.service.CreateSnapshot(e.ctx, service.Caller{}, keyOf(session), 600))(e.t).ID
}

func inPlain(job jobs.Job) jobs.Job {
	job.Sandbox = "plain"
	return job
}

func from(snapshot string, job jobs.Job) jobs.Job {
	job.Lease = &jobs.Lease{Snapshot: snapshot}
	return job
}

func notShort(t *testing.T) {
	if testing.Short() {
		t.Skip("moves sessions between engines")
	}
}

const countSleeps = "cat /proc/[0-9]*/comm | grep -c sleep || true"

func TestACordonedWorkerServesItsSessionsAndNothingNew(t *testing.T) {
	r := newRig(t)
	w := r.worker(&fleettest.Pool{Slots: 2}, consumer.Config{DrainIdle: time.Millisecond})
	r.run(inSession("old", "x"))
	assert.Equal(t, fleet.Cordoned, must(r.store.Cordon(r.ctx, w.id, true))(t).State)
	require.ErrorContains(t, w.Ready(), "cordoned")
	assert.Zero(t, must(r.producer.Slots(r.ctx, ""))(t))

	plain, fresh := r.submit(jobs.Job{Code: "plain"}), r.submit(inSession("new", "x"))
	assert.True(t, r.run(inSession("old", "x")).Sandbox.Reused)
	assert.Equal(t, 2, must(r.store.Queues(r.ctx))(t)[0].Waiting)

	assert.Equal(t, fleet.Ready, must(r.store.Cordon(r.ctx, must(os.Hostname())(t), false))(t).State)
	assert.Equal(t, []jobs.Status{jobs.Succeeded, jobs.Succeeded}, []jobs.Status{r.wait(plain).Status, r.wait(fresh).Status})

	r.worker(&fleettest.Pool{}, consumer.Config{})
	_, err := r.store.Cordon(r.ctx, must(os.Hostname())(t), true)
	require.ErrorIs(t, err, fleet.ErrConflict, "the host has two")
	assert.Zero(t, must(r.store.Drain(r.ctx, w.id, true))(t))
	testenv.Receive(t, w.stopped)
	_, err = r.store.Drain(r.ctx, w.id, true)
	assert.ErrorIs(t, err, fleet.ErrNotFound)
}

func TestADrainMovesLeasedSessionsAndSnapshotsToAnotherEngine(t *testing.T) {
	e := newEngines(t)
	firstEngine := e.another()
	old := e.start(firstEngine, consumer.Config{DrainTime: time.Second})
	e.succeed(leasing(inShell("idle", "head -c 3000000 /dev/urandom > data; sha256sum data > sum; rm /data/seed; sleep 300 &")))
	e.succeed(inPlain(leasing(inShell("plain", "echo in memory > note"))))
	e.succeed(leasing(inShell("paused", "echo asleep > note")))
	snapshot := e.snapshot("paused")
	must(e.service.PauseSession(e.ctx, service.Caller{}, keyOf("paused"), jobs.Pause{Memory: new(false)}))(t)
	endless := e.occupy("busy")

	heir := e.start(e.another(), consumer.Config{})
	assert.Equal(t, fleet.Drained{SessionsMoved: 4, SnapshotsMoved: 1}, e.stop(old))
	assert.Equal(t, jobs.Lost, endless().Status)

	result := e.succeed(inShell("idle", "sha256sum -c sum; ls /data; "+countSleeps))
	assert.Equal(t, []any{"data: OK\n0\n", heir.id, true}, []any{result.Stdout, result.Sandbox.Worker, result.Sandbox.Restored})
	assert.Equal(t, "in memory\n", e.succeed(inPlain(inShell("plain", "cat note"))).Stdout)
	assert.Equal(t, "begun\n", e.succeed(inShell("busy", "cat progress")).Stdout)
	assert.Equal(t, "asleep\n", e.succeed(from(snapshot, inShell("fork", "cat note"))).Stdout)
	assert.Equal(t, fleet.SessionPaused, must(e.session("paused"))(t).State)
	must(e.service.ResumeSession(e.ctx, service.Caller{}, keyOf("paused"), 0))(t)
	assert.Equal(t, "asleep\n", e.succeed(inShell("paused", "cat note")).Stdout)
	e.closeAll()

	// A pool alone looks at what the first engine has kept.
	firstEngine.Instance, firstEngine.Deployment = e.instance, must(e.store.Deployment(e.ctx))(t)
	left := must(pool.New(e.ctx, pool.Config{Sandboxes: []sandbox.Definition{*old.pool.Sandboxes()[0].Definition()}, Host: firstEngine}))(t)
	defer func() { assert.NoError(t, left.Close()) }()
	for _, manifest := range must(left.Sandboxes()[0].Manifests(e.ctx))(t) {
		assert.Equal(t, snapshot, manifest.Snapshot.ID, "no session's files stay")
	}
}

func TestAWorkerOnTheSameEngineGetsSessionsAtOnceWithTheirProcesses(t *testing.T) {
	e := newEngines(t)
	old := e.start(e.first, consumer.Config{DrainTime: never})
	e.succeed(leasing(inShell("idle", "sleep 300 &")))
	running := e.occupy("busy")
	old.drain()
	e.eventually("it drains", func() bool { return must(e.producer.Slots(e.ctx, ""))(t) == 0 })
	assert.Equal(t, old.id, e.succeed(inShell("idle", "true")).Sandbox.Worker, "alone, it serves them while it must stay")

	heir := e.start(e.first, consumer.Config{})
	e.eventually("the idle one does not wait for the busy one", func() bool {
		return must(e.session("idle"))(t).Worker == heir.id
	})
	result := e.succeed(inShell("idle", countSleeps))
	assert.Equal(t, []any{"1\n", false}, []any{result.Stdout, result.Sandbox.Restored})
	e.free("busy")
	assert.Equal(t, jobs.Succeeded, running().Status)
	testenv.Receive(t, old.stopped)
	assert.Equal(t, heir.id, must(e.session("busy"))(t).Worker)
	e.closeAll()
}

func TestAllTheWorkersOfAnEngineMayStopTogether(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	engine := e.another()
	first := e.start(engine, consumer.Config{})
	e.succeed(leasing(inShell("s", "echo kept > note")))
	snapshot := e.snapshot("s")
	second, heir := e.start(engine, consumer.Config{}), e.start(e.another(), consumer.Config{})

	second.network.Freeze() // so that it is left the session, and never takes it
	first.drain()
	e.awaitState("s", fleet.SessionAway)
	second.drain()
	second.network.Heal()
	testenv.Receive(t, first.stopped)
	testenv.Receive(t, second.stopped)
	assert.Equal(t, heir.id, must(e.session("s"))(t).Worker)
	assert.Equal(t, "kept\n", e.succeed(inShell("s", "cat note")).Stdout)
	assert.Equal(t, "kept\n", e.succeed(from(snapshot, inShell("fork", "cat note"))).Stdout)
	e.closeAll()
}

func TestWhatCannotBeMovedStaysForTheNextWorkerAndIsReported(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	one := func(d *sandbox.Definition) { d.MaxScopes = 1 }
	engine, otherEngine := e.another(), e.another()
	e.start(otherEngine, consumer.Config{}, one)
	e.succeed(leasing(inShell("filler", "true")))
	old := e.start(engine, consumer.Config{Interval: quick})
	e.succeed(leasing(inShell("s", "echo kept > note; sleep 300 &")))

	assert.Equal(t, fleet.Drained{SessionsLeft: 1}, e.stop(old))
	assert.Regexp(t, `WARN msg="a session was not moved; its files stay.* session=s .*no other worker has room`, e.log.String())
	away := must(e.session("s"))(t)
	assert.Equal(t, fleet.SessionAway, away.State)
	assert.Contains(t, away.Detail, "until its lease ends")

	e.start(engine, consumer.Config{})
	assert.Equal(t, "kept\n1\n", e.succeed(inShell("s", "cat note; "+countSleeps)).Stdout)
	e.closeAll()
}

// beginSlowMove returns while the session "s" is on its way from that engine to another.
func (e *engines) beginSlowMove(engine sandbox.Host) (source, heir host) {
	source = e.start(engine, consumer.Config{})
	e.succeed(leasing(inShell("s", "head -c 24000000 /dev/urandom > data; sha256sum data > sum")))
	heir = e.start(e.another(), consumer.Config{})
	client := e.client()
	heir.network.SetDelay(60 * time.Millisecond)
	source.drain()
	e.eventually("a part has crossed", func() bool {
		return len(client.InfoMap(e.ctx, "stats").Item("Stats", "total_net_output_bytes")) >= len("1000000") &&
			len(client.Keys(e.ctx, e.queue("fetching:*")).Val()) > 0
	})
	return source, heir
}

func TestACloseDuringAMoveHoldsThoughRedisForgetsIt(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	engine := e.another()
	source, heir := e.beginSlowMove(engine)
	e.close("s")
	require.NoError(t, e.client().FlushAll(e.ctx).Err())
	heir.network.SetDelay(0)
	testenv.Receive(t, source.stopped)
	require.NoError(t, source.pool.Close())

	e.awaitHeard(heir.worker)
	e.start(engine, consumer.Config{})
	assert.Empty(t, e.succeed(leasing(inShell("s", "ls"))).Stdout)

	// The heir may start the closed session before it hears of the close.
	outcome := regexp.MustCompile(`msg="(resumed a session|could not (fetch|resume) a session|a session was lost).* on=` + heir.id)
	e.eventually("the move has ended", func() bool { return outcome.MatchString(e.log.String()) })
	assert.Empty(t, e.succeed(leasing(inShell("s", "ls"))).Stdout)
	e.closeAll()
	e.eventually("no copy is left", func() bool { return len(testenv.Containers(t, e.instance)) == 0 })
}

func TestAnExtensionDuringAMoveHoldsThoughRedisForgetsIt(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	source, heir := e.beginSlowMove(e.another())
	ref, extended := must(e.session("s"))(t).Ref(), make(chan error, 1)
	isExtended := func() bool {
		session, err := e.session("s")
		return err == nil && time.Until(session.Lease.Expires) > time.Hour
	}
	go func() {
		extended <- e.store.Retry(e.ctx, func() error { return e.store.ExtendSession(e.ctx, ref, 7200) })
	}()
	e.eventually("Redis has it", isExtended)
	e.redis.Kill()
	e.redis.Start()
	heir.network.SetDelay(0)
	require.NoError(t, testenv.Receive(t, extended))
	e.eventually("the heir has it", func() bool {
		session, _ := e.session("s")
		return session.Worker == heir.id && session.State != fleet.SessionAway
	})
	source.Abort()

	assert.Equal(t, "data: OK\n", e.succeed(inShell("s", "sha256sum -c sum")).Stdout)
	assert.True(t, isExtended())
	e.closeAll()
}

func TestAMoveThatIsCutLeavesTheSessionWholeAndHoldsUpNoJob(t *testing.T) {
	notShort(t)
	for name, cut := range map[string]func(e *engines, source, heir host){
		"for a moment": func(_ *engines, source, heir host) {
			source.network.Cut()
			heir.network.Cut()
			heir.network.SetDelay(0)
		},
		"at its source": func(e *engines, source, heir host) {
			source.Abort()
			testenv.Receive(e.t, source.stopped)
			heir.network.SetDelay(0)
		},
		"at its heir": func(_ *engines, _, heir host) { heir.Abort() },
	} {
		t.Run(name, func(t *testing.T) {
			e := newEngines(t)
			engine, client := e.another(), e.client()
			source, heir := e.beginSlowMove(engine)
			e.succeed(inPlain(jobs.Job{Language: "sh", Code: "true"}))
			require.Equal(t, fleet.SessionAway, must(e.session("s"))(t).State, "the job ran beside the move")

			cut(e, source, heir)
			testenv.Receive(t, source.stopped)
			require.NoError(t, source.pool.Close())
			if name != "for a moment" {
				e.start(engine, consumer.Config{})
			}
			assert.Equal(t, "data: OK\n", e.succeed(inShell("s", "sha256sum -c sum")).Stdout)
			peak := must(strconv.Atoi(client.InfoMap(e.ctx, "memory").Item("Memory", "used_memory_peak")))(t)
			assert.Less(t, peak, 16_000_000, "Redis never holds all the 24 MB")
			e.closeAll()
		})
	}
}

func TestASnapshotStartsOnAnyEngineAndIsOneThingEverywhere(t *testing.T) {
	e := newEngines(t)
	caller, engine, otherEngine := service.Caller{}, e.another(), e.another()
	origin := e.start(engine, consumer.Config{})
	e.succeed(leasing(inShell("s", "echo kept > note")))
	snapshot := e.snapshot("s")
	brief := must(e.service.CreateSnapshot(e.ctx, caller, keyOf("s"), 8))(t)
	e.close("s")
	must(e.store.Cordon(e.ctx, origin.id, true))(t)
	two := func(d *sandbox.Definition) { d.MaxScopes = 2 }
	others := []host{e.start(otherEngine, consumer.Config{}, two), e.start(otherEngine, consumer.Config{}, two)}

	stranger := from(snapshot, inShell("theft", "cat note"))
	stranger.Tenant = "stranger"
	assert.Equal(t, "lease.snapshot", e.run(stranger).ErrorField)
	require.ErrorIs(t, e.service.DeleteSnapshot(e.ctx, service.Caller{Tenant: "stranger"}, snapshot), service.ErrNoSnapshot)
	assert.NotContains(t, e.log.String(), "fetched")

	var forks sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		forks.Go(func() { assert.Equal(t, "kept\n", e.run(from(snapshot, inShell(name, "cat note"))).Stdout) })
	}
	forks.Wait()
	assert.Equal(t, 1, strings.Count(e.log.String(), "fetched a snapshot"), "once for the engine, with its two workers")
	listed := must(e.service.Snapshots(e.ctx, caller))(t)
	assert.Equal(t, snapshot, listed[len(listed)-1].ID)
	assert.LessOrEqual(t, len(listed), 2, "each is listed once")
	if others[0].pool.Fetch(e.ctx, jobs.DefaultSandbox, "", brief.ID) == nil { // unless a busy machine was too late
		copied := must(others[0].pool.Sandboxes()[0].Snapshot(e.ctx, "", brief.ID))(t)
		assert.True(t, brief.Expires.Equal(copied.Expires), "a copy expires with its original")
	}

	// The first engine has no worker to hear of the deletion.
	e.stop(origin)
	require.NoError(t, e.service.DeleteSnapshot(e.ctx, caller, snapshot))
	assert.Equal(t, "kept\n", e.succeed(inShell("a", "cat note")).Stdout)
	back := e.start(engine, consumer.Config{})
	for _, listed := range must(e.service.Snapshots(e.ctx, caller))(t) {
		assert.NotEqual(t, snapshot, listed.ID)
	}
	assert.Equal(t, "lease.snapshot", e.run(from(snapshot, inShell("late", "true"))).ErrorField)
	require.ErrorIs(t, e.service.DeleteSnapshot(e.ctx, caller, snapshot), service.ErrNoSnapshot)
	_, err := back.pool.Sandboxes()[0].Snapshot(e.ctx, "", snapshot)
	require.ErrorIs(t, err, sandbox.ErrNoSnapshot, "its copy has gone from the disk")
	e.closeAll()
}

func TestASessionMovesToDockerAndBack(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	here := e.start(e.another(), consumer.Config{})
	e.succeed(leasing(inShell("s", "echo oci > note; chown 1000:1000 note; chmod 640 note; ln -s note link; rm /data/seed")))
	snapshot := e.snapshot("s")
	const look = "cat link; stat -c '%u %a' note; ls /data"

	docker := e.start(sandbox.Host{Engine: sandbox.EngineDocker}, consumer.Config{})
	assert.Equal(t, fleet.Drained{SessionsMoved: 1, SnapshotsMoved: 1}, e.stop(here))
	assert.Equal(t, "oci\n1000 640\n", e.succeed(inShell("s", look+"; echo docker >> note")).Stdout)

	e.start(e.another(), consumer.Config{})
	assert.Equal(t, fleet.Drained{SessionsMoved: 1, SnapshotsMoved: 1}, must(e.store.Drain(e.ctx, docker.id, true))(t))
	require.NoError(t, docker.pool.DeleteSnapshot(e.ctx, "", snapshot))
	assert.Equal(t, "oci\ndocker\n1000 640\n", e.succeed(inShell("s", look)).Stdout)
	assert.Equal(t, "oci\n1000 640\n", e.succeed(from(snapshot, inShell("fork", look))).Stdout)
	e.closeAll()
}
