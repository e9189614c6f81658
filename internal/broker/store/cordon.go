package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/fleet"
)

// Worker finds a worker by its id, or by the name of a host that has no other.
func (s *Store) Worker(ctx context.Context, name string) (fleet.Worker, error) {
	workers, err := s.Workers(ctx)
	if err != nil {
		return fleet.Worker{}, err
	}
	if at := slices.IndexFunc(workers, func(w fleet.Worker) bool { return w.ID == name }); at >= 0 {
		return workers[at], nil
	}
	workers = slices.DeleteFunc(workers, func(w fleet.Worker) bool { return w.Host != name })
	switch len(workers) {
	case 0:
		return fleet.Worker{}, fmt.Errorf("worker %.80q: %w", name, fleet.ErrNotFound)
	case 1:
		return workers[0], nil
	}
	return fleet.Worker{}, fleet.Conflict(fmt.Sprintf("host %.80q has %d workers; name one by its id", name, len(workers)))
}

// SessionOwner is the worker that holds a session or is taking it over, or "" if none does.
func (s *Store) SessionOwner(ctx context.Context, key string) (string, error) {
	stored, err := s.readSession(ctx, key)
	if err != nil || stored.Silent {
		return "", err
	}
	return stored.Owner, nil
}

// Cordon has a worker take no new job or session or, with false, take them again. It returns once the
// fleet knows. name is as for [Store.Worker].
func (s *Store) Cordon(ctx context.Context, name string, cordoned bool) (fleet.Worker, error) {
	worker, err := s.Worker(ctx, name)
	if err != nil {
		return worker, err
	}
	if _, err := fleet.Cordon.Call(ctx, s.Callee(worker.ID, 0), cordoned); err != nil {
		return worker, err
	}
	return s.Worker(ctx, worker.ID)
}

// Drain has a worker hand on its work and stop. With wait, it returns once the worker has left the fleet,
// and says what became of its sessions and snapshots. The drain goes on even if the context ends.
func (s *Store) Drain(ctx context.Context, name string, wait bool) (fleet.Drained, error) {
	worker, err := s.Worker(ctx, name)
	if err != nil {
		return fleet.Drained{}, err
	}
	return fleet.Drain.Call(ctx, s.Callee(worker.ID, 30*time.Second), wait)
}
