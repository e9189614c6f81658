package service

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

// fullDisk is a worker on which a tenant holds so much, and so much is free.
type fullDisk struct {
	router
	held, free limits.Bytes
}

func (d fullDisk) engineWorkers(context.Context, string) ([]fleet.Callee, error) {
	table := fleet.Table{}
	methods.Stored.Handle(table, func(_ context.Context, query pool.StoredQuery) (pool.Stored, error) {
		return pool.Stored{
			Layers: map[string]pool.StoredLayer{"kept": {Bytes: d.held, Use: pool.ForSnapshot}, "step": {Bytes: limits.GiB}},
			Free:   map[string]limits.Bytes{query.Engine: d.free},
		}, nil
	})
	return []fleet.Callee{table}, nil
}

func TestATenantWithNoLimitHasAShareOfEachDisk(t *testing.T) {
	for _, c := range []struct {
		disk    fullDisk
		caller  Caller
		refused bool
	}{
		{fullDisk{held: 75, free: 25}, Caller{Shares: true}, false},
		{fullDisk{held: 76, free: 24}, Caller{Shares: true}, true},
		{fullDisk{held: 100}, Caller{}, false},
		{fullDisk{held: 100}, Caller{Shares: true, Quota: fleet.Quota{MaxSnapshotBytes: 100}}, false},
	} {
		err := snapshotQuota{router: c.disk, caller: c.caller}.refusal(t.Context(), "01234567")
		assert.Equal(t, c.refused, errors.Is(err, fleet.ErrQuota), "%+v", c)
	}
}
