package consumer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/sandbox"
)

func TestTheLastWorkerServesOnUntilItHasASuccessor(t *testing.T) {
	e := newEngines(t)
	old := e.start(e.another(), consumer.Config{SuccessorTime: never})
	old.drain()
	e.eventually("it has heard", func() bool { return strings.Contains(e.log.String(), "serving on") })
	e.succeed(leasing(inShell("s", "echo kept > note")))

	heir := e.start(e.another(), consumer.Config{})
	testenv.Receive(t, old.stopped)
	result := e.succeed(inShell("s", "cat note"))
	assert.Equal(t, []string{"kept\n", heir.id}, []string{result.Stdout, result.Sandbox.Worker})
	e.closeAll()
}

func TestTheWaitForASuccessorEndsWithItsTimeAnOperatorsDrainOrRedis(t *testing.T) {
	notShort(t)
	r := newRig(t)
	w := r.worker(&fleettest.Pool{}, consumer.Config{SuccessorTime: quick})
	w.drain()
	testenv.Receive(t, w.stopped)

	w = r.worker(&fleettest.Pool{}, consumer.Config{SuccessorTime: never})
	w.drain()
	must(r.store.Drain(r.ctx, w.id, true))(t)
	testenv.Receive(t, w.stopped)

	w = r.worker(&fleettest.Pool{}, consumer.Config{SuccessorTime: never, DrainTime: quick, Interval: quick})
	w.network.Partition()
	w.drain()
	testenv.Receive(t, w.stopped)
}

func TestADrainThatLosesItsHeirWaitsForAnother(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	old := e.start(e.another(), consumer.Config{SuccessorTime: never, DrainTime: never, Interval: quick})
	running := e.occupy("s")
	e.succeed(leasing(inShell("source", "echo kept > note")))
	snapshot := e.snapshot("source")
	e.close("source")
	full := func(d *sandbox.Definition) { d.MaxScopes = 1 }
	other := e.start(e.another(), consumer.Config{}, full)
	e.succeed(leasing(inShell("filler", "true")))
	old.drain()
	e.eventually("it drains", func() bool { return old.Ready() != nil })
	e.stop(other)
	e.free("s")
	running()
	select {
	case <-old.stopped:
		require.Fail(t, "it left its session behind")
	case <-time.After(15 * quick): // longer than its patience
	}

	e.start(e.another(), consumer.Config{})
	testenv.Receive(t, old.stopped)
	assert.Equal(t, "begun\n", e.succeed(inShell("s", "cat progress")).Stdout)
	assert.Equal(t, "kept\n", e.succeed(from(snapshot, inShell("fork", "cat note"))).Stdout)
	e.closeAll()
}

func TestAnEngineThatEndsWithItsWorkerGivesFilesToAWorkerWithNoRoom(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	e.start(e.another(), consumer.Config{}, func(d *sandbox.Definition) { d.MaxScopes = 1 })
	e.succeed(leasing(inShell("filler", "true")))
	old := e.start(e.another(), consumer.Config{TransientEngine: true})
	e.succeed(leasing(inShell("s", "echo kept > note")))

	assert.Equal(t, fleet.Drained{SessionsMoved: 1}, e.stop(old))
	e.close("filler")
	assert.Equal(t, "kept\n", e.succeed(inShell("s", "cat note")).Stdout)
	e.closeAll()
}

func TestAnEngineThatEndsWithItsWorkerKeepsFilesEvenWithoutRedis(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	engine := e.another()
	old := e.start(engine, consumer.Config{TransientEngine: true, DrainTime: quick, Interval: quick})
	e.succeed(inPlain(leasing(inShell("s", "echo in memory > note"))))

	old.network.Partition()
	old.drain()
	testenv.Receive(t, old.stopped)
	require.Equal(t, sessions.Saved, old.pool.Record(old.pool.Keys(false)[0]).State)
	require.NoError(t, old.pool.Close())

	e.start(engine, consumer.Config{})
	result := e.succeed(inPlain(inShell("s", "cat note")))
	assert.Equal(t, []any{"in memory\n", true}, []any{result.Stdout, result.Sandbox.Restored})
	e.closeAll()
}
