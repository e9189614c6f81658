package pool_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestOldCachedImagesMakeRoomAndOthersStay(t *testing.T) {
	testenv.Heavy(t, "several snapshots")
	t.Parallel()
	p := newMachines(t, func(c *pool.Config, _ *sandbox.Definition) { c.Host.ImageDisk = 5 * limits.MiB })
	p.stdout(t, inSession("source", sh("head -c 2000000 /dev/urandom >/large")))
	opened := p.Sandboxes()[0]
	save := func(lasting bool) (pool.ImageRef, error) {
		name, err := p.SaveImage(t.Context(), p.Sessions()[0].Key, pool.Keeping{Lasting: lasting})
		return pool.ImageRef{Sandbox: opened.Definition().Name, Image: name}, err
	}
	tagged, err := save(true)
	require.NoError(t, err)
	cached, err := save(false)
	require.NoError(t, err)
	_, err = save(false)
	require.ErrorIs(t, err, sandbox.ErrDiskFull, "one that is new stays")

	id := imageinfo.SnapshotOf(cached.Image)
	aged := sandbox.Saving{ID: id, Kind: sandbox.KindImage, Lifetime: time.Hour, Note: "cache"}
	_, err = opened.CopySnapshot(t.Context(), sandbox.Request{Snapshot: id}, aged)
	require.NoError(t, err)
	latest, err := save(false)
	require.NoError(t, err)
	assert.ErrorIs(t, p.DeleteImage(t.Context(), cached), sandbox.ErrNoSnapshot)
	assert.NoError(t, p.DeleteImage(t.Context(), tagged))
	assert.NoError(t, p.DeleteImage(t.Context(), latest))
}
