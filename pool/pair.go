package pool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// checkerContainer runs a job's checker and interactor. It is acquired together with the program's
// container, since two jobs that each held one and waited for memory for a second could deadlock.
type checkerContainer struct {
	*sandbox.Container
	budget limits.Budget
	// dirty is true once a step has failed, or the cleanup after it has.
	dirty atomic.Bool
}

// programKind is the kind of container, or of pair, that the job's program needs.
func (r *run) programKind(request sandbox.Request) warmpool.Kind[*pooledContainer] {
	alone := r.sandbox.kind(request)
	if r.job.Checker == nil && r.job.Interactor == nil {
		return alone
	}
	// The checkers get a bare container with the sandbox's budget, not the job's, and enough
	// scratch space for a case's input, output and answer.
	second := r.bareRequest(r.sandbox.definition.Budget)
	second.Budget.Scratch = max(second.Budget.Scratch, second.Budget.Memory/2)
	pair, start := alone, r.sandbox.Start
	pair.Name += " with checkers"
	pair.Footprint += r.sandbox.Footprint(second)
	pair.Start = func(ctx context.Context) (*pooledContainer, error) {
		var other *sandbox.Container
		var otherErr error
		var starting sync.WaitGroup
		starting.Go(func() { other, otherErr = start(ctx, second) })
		first, err := alone.Start(ctx)
		starting.Wait()
		switch {
		case err == nil && otherErr == nil:
			first.checkers = &checkerContainer{Container: other, budget: second.Budget}
		case err == nil:
			err = errors.Join(otherErr, first.Remove())
		case otherErr == nil:
			err = errors.Join(err, other.Remove())
		}
		return first, err
	}
	return pair
}

func (c *checkerContainer) usable() bool { return c == nil || (!c.dirty.Load() && c.Alive()) }

// Alive reports whether the container, and its checkers' if it has one, can still run a job.
func (c *pooledContainer) Alive() bool { return c.Container.Alive() && c.checkers.usable() }

// Remove removes the container and its checkers' container.
func (c *pooledContainer) Remove() error {
	var otherErr error
	var removing sync.WaitGroup
	if c.checkers != nil {
		removing.Go(func() { otherErr = c.checkers.Remove() })
	}
	err := errors.Join(c.removeServices(), c.Container.Remove())
	removing.Wait()
	return errors.Join(err, otherErr)
}
