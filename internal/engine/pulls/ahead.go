package pulls

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/turns"
)

const (
	// pullsAhead is how many pre-pulls run at once. A job's own pull does not queue behind them.
	pullsAhead = 3
	// maxQueued caps a tenant's queue of pulls and, at twice this, the failures that are remembered.
	maxQueued = 4096
)

// Lister maps each name of the engine's images to that image's size.
type Lister func(ctx context.Context) (map[string]int64, error)

// PullAhead queues the images that the engine lacks, and returns at once. Tenants take turns.
func (s *Store[Image]) PullAhead(ctx context.Context, tenant string, names []string, list Lister) error {
	if len(names) == 0 {
		return nil
	}
	present, err := list(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return errClosed
	}
	if waiting := len(s.queued[tenant]); waiting+len(names) > maxQueued {
		return fmt.Errorf("%d images already wait to be pulled, and the limit is %d", waiting, maxQueued)
	}
	for _, name := range names {
		name = imageinfo.Canonical(name)
		_, found := present[name]
		status, known := s.statuses[name]
		// An image in another tenant's queue gets a place in this one's too.
		underWay := known && status.State.Pending() && status.State != imageinfo.Queued
		if found || underWay || s.queued[tenant][name] {
			continue
		}
		if s.queued[tenant] == nil {
			s.queued[tenant] = map[string]bool{}
		}
		s.queued[tenant][name] = true
		s.statuses[name] = imageinfo.ImageStatus{Image: name, State: imageinfo.Queued}
		turn := s.ahead.Ask(tenant, 0)
		s.fetching.Go(func() { s.pullInTurn(turn, tenant, name) })
	}
	return nil
}

func (s *Store[Image]) pullInTurn(turn *turns.Turn, tenant, name string) {
	defer turn.End()
	if turn.Wait(s.ctx) != nil {
		return
	}
	s.mu.Lock()
	if delete(s.queued[tenant], name); len(s.queued[tenant]) == 0 {
		delete(s.queued, tenant)
	}
	stillWanted := s.statuses[name].State == imageinfo.Queued
	s.mu.Unlock()
	if stillWanted {
		s.Forget(name) // any cached entry is stale: the engine did not list the image
		_, err := s.Get(s.ctx, engine.ImageSource{Image: name})
		s.finish(name, err)
	}
}

// Statuses lists the engine's images and the pending or failed pulls, sorted by name.
func (s *Store[Image]) Statuses(ctx context.Context, list Lister) ([]imageinfo.ImageStatus, error) {
	// Read the pulls before the listing, so that a pull that ends in between appears in one of them.
	s.mu.Lock()
	all := maps.Clone(s.statuses)
	s.mu.Unlock()
	present, err := list(ctx)
	for name, size := range present {
		if status, known := all[name]; !known || !status.State.Pending() {
			all[name] = imageinfo.ImageStatus{Image: name, State: imageinfo.Ready, Bytes: size}
		}
	}
	var statuses []imageinfo.ImageStatus
	for _, name := range slices.Sorted(maps.Keys(all)) {
		statuses = append(statuses, all[name])
	}
	return statuses, err
}

func (s *Store[Image]) setStatus(name string, state imageinfo.State, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.statuses[name] = imageinfo.ImageStatus{Image: name, State: state, Error: reason}
}

// finish clears a pull's status, or records its failure until the next attempt.
func (s *Store[Image]) finish(name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.statuses, name)
	if err == nil {
		return
	}
	if len(s.statuses) >= 2*maxQueued {
		maps.DeleteFunc(s.statuses, func(_ string, status imageinfo.ImageStatus) bool {
			return !status.State.Pending()
		})
	}
	s.statuses[name] = imageinfo.ImageStatus{Image: name, State: imageinfo.Failed, Error: fmt.Sprintf("%.600s", err)}
}
