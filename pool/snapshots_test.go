package pool_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

func TestASnapshotInProgressIsShownCanBeCancelledAndHappensOnce(t *testing.T) {
	t.Parallel()
	p := newMachines(t)
	p.stdout(t, create("source", jobs.Lease{}))
	container := p.Sessions()[0].Container
	busy := make(chan jobs.Result)
	go func() { busy <- p.run(inSession("source", sh("touch /began; until [ -e /end ]; do sleep 0.05; done"))) }()
	testenv.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, testenv.Exec(container, "/bin/ls", "/began").Run()) })
	list := func(tenant string) []sandbox.Snapshot {
		listed, err := p.Snapshots(t.Context(), tenant)
		assert.NoError(t, err)
		return listed
	}
	begin := func(ctx context.Context, token string) (id string, ended <-chan error) {
		outcome := make(chan error, 1)
		go func() {
			_, err := p.SaveSnapshotOnce(ctx, keyOf("source"), 0, token)
			outcome <- err
		}()
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Len(c, list(""), 1) })
		assert.Equal(t, sandbox.SnapshotSaving, list("")[0].State)
		return list("")[0].ID, outcome
	}

	id, ended := begin(t.Context(), "")
	assert.Empty(t, list("stranger"))
	require.ErrorIs(t, p.DeleteSnapshot(t.Context(), "stranger", id), sandbox.ErrNoSnapshot)
	require.NoError(t, p.DeleteSnapshot(t.Context(), "", id))
	require.ErrorIs(t, testenv.Receive(t, ended), fleet.ErrConflict)
	assert.Empty(t, list(""))

	ctx, giveUp := context.WithCancel(t.Context())
	_, ended = begin(ctx, "")
	giveUp()
	require.ErrorIs(t, testenv.Receive(t, ended), context.Canceled)
	assert.Empty(t, list(""))

	id, ended = begin(t.Context(), "token")
	defer func() { assert.NoError(t, p.DeleteSnapshot(t.Context(), "", id)) }()
	_, again := begin(t.Context(), "token")
	require.NoError(t, testenv.Exec(container, "/bin/touch", "/end").Run())
	assert.Equal(t, jobs.Succeeded, testenv.Receive(t, busy).Status)
	require.NoError(t, testenv.Receive(t, ended))
	require.NoError(t, testenv.Receive(t, again))
	repeated, err := p.SaveSnapshotOnce(t.Context(), keyOf("source"), 0, "token")
	require.NoError(t, err)
	assert.Equal(t, []sandbox.Snapshot{repeated}, list(""))
	assert.Equal(t, []any{id, sandbox.SnapshotReady}, []any{repeated.ID, repeated.State})
}
