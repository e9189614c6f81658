package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandq/sandq/internal/fleet"
)

// heirs are the workers that take a sandbox's new sessions, as a draining worker sees them.
type heirs struct {
	// local are on its own engine, and remote on others.
	local, remote []string
	room          map[string]int
}

func (h *heirs) any() bool { return len(h.local)+len(h.remote) > 0 }

// findHeirs lists them by sandbox. It waits for the worker's own state to be known: of two workers that
// drain at once, at least one then sees that it cannot leave things to the other.
func (w *Worker) findHeirs(ctx context.Context) (map[string]*heirs, error) {
	if w.published.Load() != fleet.Draining {
		return nil, errors.New("the worker cannot reach Redis or its engine")
	}
	ctx, cancel := context.WithTimeout(ctx, w.patience())
	defer cancel()
	workers, err := w.store.Workers(ctx)
	if err != nil {
		return nil, err
	}
	capacities, err := w.store.Capacities(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string]*heirs{}
	for _, offer := range w.offers {
		name, found := offer.Policy.Sandbox, &heirs{room: map[string]int{}}
		all[name] = found
		for _, worker := range workers {
			switch capacity := capacities[name][worker.ID]; {
			case capacity.Slots == 0 || worker.State != fleet.Ready:
			case capacity.Engine == offer.Engine:
				found.local = append(found.local, worker.ID)
			default:
				found.remote, found.room[worker.ID] = append(found.remote, worker.ID), worker.Room[name]
			}
		}
	}
	return all, nil
}

// pick chooses the remote heir that is likely to have the most room after what it has been given, or none. It avoids
// those that have failed.
func (h *heirs) pick(needsRoom bool, given map[string]int, failed []string) string {
	able := slices.DeleteFunc(slices.Clone(h.remote), func(id string) bool { return needsRoom && h.room[id] == 0 })
	if len(able) == 0 {
		return ""
	}
	return slices.MaxFunc(able, func(a, b string) int {
		return cmp.Or(cmp.Compare(count(failed, b), count(failed, a)), cmp.Compare(h.room[a]-given[a], h.room[b]-given[b]))
	})
}

func count(ids []string, id string) (n int) {
	for _, other := range ids {
		if other == id {
			n++
		}
	}
	return n
}
