package pool_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestASessionThatClosesWhileDockerIsAwayIsRemovedOnItsReturn(t *testing.T) {
	t.Parallel()
	link := testenv.ProxyDocker(t)
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) {
		d.Engine, d.BaseURL = sandbox.EngineDocker, link.URL()
		d.Services = []sandbox.Service{{Name: "db", Image: d.Image, Command: []string{"sleep", "600"}}}
	})
	p.stdout(t, inSession("s", sh("true")))
	key := p.Sessions()[0].Key

	link.Partition()
	require.NoError(t, p.CloseSession(t.Context(), key, pool.AnyEpoch))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, 1, p.Stats().Strays) })
	assert.NotEmpty(t, testenv.Containers(t, p.instance))

	link.Heal()
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Zero(c, p.Stats().Strays) })
	assert.Empty(t, testenv.Objects(t, p.instance))
}

func TestALeasedSessionOutlivesACutLinkAndItsFormerOwnerCanDoNothingToIt(t *testing.T) {
	t.Parallel()
	link := testenv.ProxyDocker(t)
	first := newPool(t, "plain", func(c *pool.Config, d *sandbox.Definition) {
		d.Engine, d.BaseURL, c.SessionGrace = sandbox.EngineDocker, link.URL(), time.Minute
	})
	first.stdout(t, create("s", jobs.Lease{}))
	cut, _ := first.started(t, inSession("s", sh("echo kept > note; echo; sleep 300")))
	link.Partition()
	link.Heal()
	assert.Equal(t, []any{jobs.Error, false}, []any{cut.Result().Status, cut.Result().StateLost})
	assert.Equal(t, "kept\n", first.stdout(t, needingState(inSession("s", sh("cat note")))))

	second := newPool(t, "plain", func(c *pool.Config, d *sandbox.Definition) {
		d.Engine, c.Host.Instance, c.SessionGrace = sandbox.EngineDocker, first.instance, time.Minute
	})
	record := first.Record(keyOf("s"))
	record.Term = 1
	require.NoError(t, second.Resume(t.Context(), record))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, sessions.Away, first.Record(record.Key).State) })
	require.NoError(t, first.CloseSession(t.Context(), record.Key, pool.AnyEpoch))
	require.NoError(t, first.Close())
	assert.Equal(t, "kept\n", second.stdout(t, needingState(inSession("s", sh("cat note")))))
	require.NoError(t, second.CloseSession(t.Context(), record.Key, record.Epoch))
}
