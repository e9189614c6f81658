package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/broker/copies"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/sandbox"
)

// copiesAtOnce leaves some of an heir's fetches free for sessions.
const copiesAtOnce = 2

// snapshotHandover copies snapshots in two rounds: one beside the sessions' moves, and a last one for those that
// were taken meanwhile or whose heir has begun to drain too. The engine keeps its own copies, for a worker that comes back.
type snapshotHandover struct {
	begin sync.Once
	first sync.WaitGroup

	// mu guards what follows during a round.
	mu     sync.Mutex
	copied map[copies.Ref]bool
	given  map[string]int
	left   int
}

func (h *handover) beginSnapshots(ctx context.Context) {
	h.snapshots.begin.Do(func() {
		h.snapshots.first.Go(func() { h.copySnapshots(ctx, ctx, func(copies.Ref, error) {}) })
	})
}

// finishSnapshots also waits for the workers that are fetching on their own account.
func (h *handover) finishSnapshots(ctx context.Context) {
	h.snapshots.first.Wait()
	if h.aborted.Err() != nil {
		return
	}
	listing, cancel := context.WithTimeout(h.aborted, h.patience()) // even after the time for moves, to say what stays
	defer cancel()
	var unwanted int
	h.copySnapshots(ctx, listing, func(ref copies.Ref, why error) {
		h.snapshots.left++
		if errors.Is(why, errNoHeir) {
			unwanted++
			return
		}
		h.logger.Warn("a snapshot was not moved; it stays on this engine for the next worker here, until it expires",
			"sandbox", ref.Sandbox, "tenant", ref.Tenant, "snapshot", ref.ID, "reason", why)
	})
	if unwanted > 0 {
		h.logger.Warn("snapshots were not moved; they stay on this engine for the next worker here, until they expire",
			"count", unwanted, "reason", errNoHeir)
	}
	for h.copies.Sending() && fleet.Sleep(ctx, store.Interval/20) {
	}
}

// copySnapshots calls left, under the lock, for each snapshot that no ready worker has afterwards.
func (h *handover) copySnapshots(ctx, listing context.Context, left func(copies.Ref, error)) {
	s := &h.snapshots
	var copying errgroup.Group
	copying.SetLimit(copiesAtOnce)
	for _, ref := range h.listSnapshots(listing) {
		copying.Go(func() error {
			copied, err := h.copySnapshot(ctx, ref)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err != nil {
				left(ref, err)
			} else if copied {
				s.copied[ref] = true
			}
			return nil
		})
	}
	_ = copying.Wait()
}

// listSnapshots puts users' snapshots before built images, which can be built again.
func (h *handover) listSnapshots(ctx context.Context) (refs []copies.Ref) {
	kinds, seen := map[copies.Ref]sandbox.SnapshotKind{}, map[copies.Ref]bool{}
	for _, opened := range h.pool.Sandboxes() {
		manifests, err := opened.Manifests(ctx)
		if err != nil {
			h.logger.Warn("could not list the snapshots to move", "sandbox", opened.Definition().Name, "error", err)
		}
		for i := range manifests {
			ref := copies.Ref{Tenant: manifests[i].Tenant, ID: manifests[i].Snapshot.ID, Engine: opened.EngineKey()}
			if manifests[i].Kind == sandbox.KindSession || seen[ref] { // every sandbox lists the built images
				continue
			}
			seen[ref], ref.Sandbox = true, opened.Definition().Name
			kinds[ref], refs = manifests[i].Kind, append(refs, ref)
		}
	}
	slices.SortStableFunc(refs, func(a, b copies.Ref) int { return cmp.Compare(kinds[a], kinds[b]) })
	return refs
}

func (h *handover) copySnapshot(ctx context.Context, ref copies.Ref) (copied bool, err error) {
	s := &h.snapshots
	for failed := []string(nil); len(failed) < maxFailures; {
		all, failure := h.awaitHeirs(ctx)
		if failure != nil {
			return false, failure
		}
		to := all[ref.Sandbox]
		s.mu.Lock()
		heir := to.pick(false, s.given, failed)
		s.given[heir]++
		s.mu.Unlock()
		switch {
		case len(to.local) > 0:
			return false, nil
		case heir == "" && h.successorTimeLeft() > 0:
			fleet.Sleep(ctx, store.Interval/2)
			continue
		case heir == "":
			return false, errNoHeir
		}
		copied, err = h.copies.Entrust(ctx, ref, heir)
		if err == nil {
			return copied, nil
		}
		failed = append(failed, heir)
		fleet.Sleep(ctx, store.Interval/4)
	}
	return false, err
}

// awaitHeirs waits out a short outage. Once one has been too long, it waits no more.
func (h *handover) awaitHeirs(ctx context.Context) (map[string]*heirs, error) {
	for began := time.Now(); ctx.Err() == nil; fleet.Sleep(ctx, store.Interval/20) {
		all, err := h.findHeirs(ctx)
		if err == nil {
			return all, nil
		}
		if (time.Since(began) > h.patience() && h.successorTimeLeft() == 0) || h.cutOff.Load() {
			h.cutOff.Store(true)
			return nil, err
		}
	}
	return nil, errTimeUp
}
