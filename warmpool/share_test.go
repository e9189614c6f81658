package warmpool_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/warmpool"
)

func TestATenantThatLeavesRoomStopsWhileAnotherStillFits(t *testing.T) {
	for name, bound := range map[string]struct {
		allowance         limits.Bytes
		maxSessions, gets int
	}{"sessions": {1000, 8, 6}, "memory": {50, 100, 30}} {
		synctest.Test(t, func(t *testing.T) {
			p := warmpool.New[small](warmpool.Config{Allowance: bound.allowance})
			defer p.Close()
			g := p.Group(warmpool.Rules[small]{MaxSessions: bound.maxSessions})
			lease := func(tenant string, leaveRoom bool) error {
				owner := &session{}
				owner.leased.Store(true)
				kind := warmpool.Kind[small]{Footprint: 10, Start: func(context.Context) (small, error) { return small{}, nil }}
				hold, err := g.Acquire(t.Context(), warmpool.Need[small]{Kind: kind, Session: owner, Tenant: tenant, NoWait: true, LeaveRoom: leaveRoom})
				if err == nil {
					hold.Release(true)
				}
				return err
			}
			for range bound.gets {
				require.NoError(t, lease("a", true), name)
			}
			require.ErrorIs(t, lease("a", true), warmpool.ErrNoRoom, name)
			require.NoError(t, lease("b", true), name)
			require.NoError(t, lease("a", false), name)
		})
	}
}
