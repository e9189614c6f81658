package consumer_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

func ordinary(session, code string) jobs.Job { return inPlain(inShell(session, code)) }

func (e *engines) leaseOf(job jobs.Job) *jobs.LeaseInfo {
	return must(e.store.Session(e.ctx, job.ScopeKey()))(e.t).Lease
}

func TestADrainMovesOrdinarySessionsFilesAndEvictsNothingForThem(t *testing.T) {
	e := newEngines(t)
	old := e.start(e.another(), consumer.Config{})
	theirs := ordinary("s", "echo theirs >> note; cat note")
	theirs.Tenant = "other"
	e.succeed(ordinary("s", "echo ours > note; sleep 300 &"))
	e.succeed(theirs)
	must(e.store.Cordon(e.ctx, old.id, true))(t)
	heir := e.start(e.another(), consumer.Config{}, func(d *sandbox.Definition) { d.MaxScopes = 1 })
	e.succeed(ordinary("resident", "true"))

	assert.Equal(t, fleet.Drained{SessionsMoved: 2}, e.stop(old))
	assert.True(t, e.succeed(ordinary("resident", "true")).Sandbox.Reused)

	result := e.run(theirs)
	assert.Equal(t, []any{"theirs\ntheirs\n", heir.id}, []any{result.Stdout, result.Sandbox.Worker}, result.Error)
	assert.Equal(t, []bool{true, true}, []bool{result.Sandbox.Restored, result.StateLost}, "its processes have gone")
	assert.Nil(t, e.leaseOf(theirs), "it can be evicted again")

	needy := ordinary("s", "cat note; "+countSleeps)
	needy.RequireState = true
	assert.Equal(t, "require_state", e.run(needy).ErrorField)
	assert.Equal(t, "ours\n0\n", e.succeed(needy).Stdout)
	e.stop(heir)
}

func TestAnOrdinarySessionKeepsItsProcessesOnOneEngineAndEndsWithTheLastWorker(t *testing.T) {
	e := newEngines(t)
	old := e.start(e.first, consumer.Config{})
	e.succeed(ordinary("s", "sleep 300 &"))
	heir := e.start(e.first, consumer.Config{})

	assert.Equal(t, fleet.Drained{SessionsHandedOver: 1}, e.stop(old))
	look := ordinary("s", countSleeps)
	look.RequireState = true
	assert.Equal(t, "1\n", e.succeed(look).Stdout)
	assert.Nil(t, e.leaseOf(look))

	assert.Zero(t, e.stop(heir))
	assert.Empty(t, testenv.Containers(t, e.instance))
	e.start(e.first, consumer.Config{})
	assert.Equal(t, "require_state", e.run(look).ErrorField)
}

func TestAnOrdinarySessionsFilesOutlastAnEngineThatEndsWithItsWorker(t *testing.T) {
	notShort(t)
	e := newEngines(t)
	engine := e.another()
	old := e.start(engine, consumer.Config{TransientEngine: true})
	read := ordinary("s", "cat note")
	e.succeed(ordinary("s", "echo kept > note"))
	assert.Equal(t, fleet.Drained{SessionsLeft: 1}, e.stop(old))

	session := must(e.store.Session(e.ctx, read.ScopeKey()))(t)
	require.True(t, session.Lease.ForMove)
	e.start(engine, consumer.Config{})
	require.NoError(t, e.store.ExtendSession(e.ctx, session.Ref(), 7200))
	assert.Equal(t, "kept\n", e.run(read).Stdout)
	lease := e.leaseOf(read)
	require.NotNil(t, lease, "an extension makes the lease its own")
	assert.Greater(t, time.Until(lease.Expires), time.Hour)
	e.closeAll()
}
