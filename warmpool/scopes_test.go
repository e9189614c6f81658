package warmpool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/warmpool"
)

// small counts for one while it is idle.
type small struct{}

func (small) Alive() bool              { return true }
func (small) Remove() error            { return nil }
func (small) IdleMemory() limits.Bytes { return 1 }

func TestPinnedScopesWaitForRoomAndNeverStopOtherWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := warmpool.New[small](warmpool.Config{Allowance: 12})
		defer p.Close()
		g := p.Group(warmpool.Rules[small]{MaxScopes: 100, ScopeIdle: 24 * time.Hour})
		need := func(key string) warmpool.Need[small] {
			kind := warmpool.Kind[small]{Footprint: 10, Start: func(context.Context) (small, error) { return small{}, nil }}
			return warmpool.Need[small]{Kind: kind, Key: key, Retained: key != "", Pinned: key != "", NoWait: true}
		}
		use := func(ctx context.Context, need warmpool.Need[small]) error {
			lease, err := g.Acquire(ctx, need)
			if err == nil {
				lease.Release(true)
			}
			return err
		}
		for _, key := range []string{"a", "b", "c"} {
			require.NoError(t, use(t.Context(), need(key)))
		}
		require.ErrorIs(t, use(t.Context(), need("d")), warmpool.ErrNoRoom)
		assert.Zero(t, g.Room(need("d").Kind))

		patient, acquired := need("d"), make(chan error, 1)
		patient.NoWait = false
		go func() { acquired <- use(t.Context(), patient) }()
		synctest.Wait()
		running, err := g.Acquire(t.Context(), need("a"))
		require.NoError(t, err, "the newcomer does not hold up those that it waits for")
		brief, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, use(brief, need("b")), context.DeadlineExceeded, "a running job counts for its whole footprint")
		running.Release(true)
		require.NoError(t, use(t.Context(), need("")), "one container at a time goes beyond the allowance")
		assert.Empty(t, acquired)

		require.True(t, p.Pin("a", time.Now().Add(time.Minute)))
		require.NoError(t, <-acquired)
		assert.False(t, p.Pin("a", time.Now().Add(time.Minute)))
		assert.Equal(t, []any{3, uint64(0)}, []any{g.Counts().Pinned, g.Counts().Evictions})
	})
}
