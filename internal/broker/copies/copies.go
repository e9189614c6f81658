// Package copies lets a snapshot be used on every engine of a fleet. An engine that lacks one fetches it from a
// worker that has it, through a tunnel, and keeps it under the same id. Sessions' saved files and built images are
// snapshots too.
package copies

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/sandbox"
)

// maxRead is the most that a transfer has in Redis at any time.
const maxRead = 1 << 20

var (
	// describe fails with [fleet.ErrNotFound] unless the engine has the tenant's snapshot.
	describe = fleet.Method[Ref, sandbox.Manifest]{Name: "describe_snapshot"}
	// keep has a worker fetch a snapshot from the ref's engine to that of its own sandbox.
	keep   = fleet.Method[Ref, fleet.None]{Name: "keep_snapshot"}
	layers = tunnel.NewRoute[layerRef]("layer", maxRead)
)

// Ref names a tenant's snapshot, as a sandbox sees it.
type Ref struct {
	Sandbox string `json:"sandbox"`
	Tenant  string `json:"tenant"`
	ID      string `json:"id"`
	// Engine is the key of the engine whose copy is meant. Empty means any.
	Engine string `json:"engine,omitzero"`
}

type layerRef struct {
	Ref
	Layer string `json:"layer"`
}

// Owner implements [tunnel.Target].
func (r layerRef) Owner() string { return r.Tenant }

// Copy is a snapshot on one engine, and a worker there.
type Copy struct {
	Manifest       sandbox.Manifest
	Engine, Worker string
}

// Find asks a worker on each engine for a snapshot. It fails with [sandbox.ErrNoSnapshot] only if they all
// answer that they have none, or if it was deleted.
func Find(ctx context.Context, st *store.Store, ref Ref) (Copy, error) {
	return find(ctx, st, ref, func(capacity fleet.Capacity) bool {
		return ref.Engine == "" || capacity.Engine == ref.Engine
	})
}

func find(ctx context.Context, st *store.Store, ref Ref, eligible func(fleet.Capacity) bool) (Copy, error) {
	capacities, err := st.Capacities(ctx)
	if err != nil {
		return Copy{}, err
	}
	type answer struct {
		Copy
		err error
	}
	workers := onePerEngine(capacities, ref.Sandbox, eligible)
	answers := make(chan answer, len(workers))
	asking, stop := context.WithCancel(ctx)
	defer stop()
	for engine, worker := range workers {
		go func() {
			manifest, err := describe.Call(asking, st.Callee(worker, 0), Ref{ref.Sandbox, ref.Tenant, ref.ID, engine})
			answers <- answer{Copy{manifest, engine, worker}, err}
		}()
	}
	found := answer{err: sandbox.ErrNoSnapshot}
	for range workers {
		switch next := <-answers; {
		case found.err == nil, errors.Is(next.err, fleet.ErrNotFound):
		case next.err == nil:
			found = next
			stop()
		default:
			found.err = fmt.Errorf("asking worker %s for a snapshot: %w", next.Worker, next.err)
		}
	}
	return found.Copy, found.err
}

// onePerEngine picks at random, so that another try may avoid a worker that is stuck. It prefers those that serve
// the sandbox: the others see only built images.
func onePerEngine(
	capacities map[string]map[string]fleet.Capacity, preferred string, eligible func(fleet.Capacity) bool,
) map[string]string {
	chosen := map[string]string{}
	for _, name := range append(slices.Collect(maps.Keys(capacities)), preferred) {
		workers := slices.Collect(maps.Keys(capacities[name]))
		rand.Shuffle(len(workers), func(i, j int) { workers[i], workers[j] = workers[j], workers[i] })
		for _, worker := range workers {
			if capacity := capacities[name][worker]; capacity.Engine != "" && eligible(capacity) {
				chosen[capacity.Engine] = worker
			}
		}
	}
	return chosen
}

// version tells a snapshot from a later one of the same id. Its copies share it.
func version(tenant string, snapshot *sandbox.Snapshot) fleet.Ref {
	return fleet.HashRef("snapshot", tenant, snapshot.ID+"@"+strconv.FormatInt(snapshot.Created.UnixMilli(), 10))
}
