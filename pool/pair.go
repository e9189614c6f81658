package pool

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// checkerBox is the container in which a job's checker and interactor run. It
// is leased with the program's as one: two jobs that each held one container
// and waited for room for a second could wait for ever.
type checkerBox struct {
	*sandbox.Container
	budget limits.Budget
	// spoiled is true once a step has left it unclean.
	spoiled atomic.Bool
}

// programKind is the kind of container, or of pair, that the job's program needs.
func (r *run) programKind(request sandbox.Request) warmpool.Kind[*box] {
	alone := r.site.kind(request)
	if r.checker == nil && r.interactor == nil {
		return alone
	}
	// A bare container, with the sandbox's budget whatever the job's is, and room for a case's three files.
	second := sandbox.Request{Budget: r.site.definition.Budget, Image: r.job.Image, Compiler: true}
	second.Budget.Scratch = max(second.Budget.Scratch, second.Budget.Memory/2)
	pair, start := alone, r.site.sandbox.Start
	pair.Name += " with checkers"
	pair.Footprint += r.site.sandbox.Footprint(second)
	pair.Start = func(ctx context.Context) (*box, error) {
		var other *sandbox.Container
		var otherErr error
		var starting sync.WaitGroup
		starting.Go(func() { other, otherErr = start(ctx, second) })
		first, err := alone.Start(ctx)
		starting.Wait()
		switch {
		case err == nil && otherErr == nil:
			first.checkers = &checkerBox{Container: other, budget: second.Budget}
		case err == nil:
			err = errors.Join(otherErr, first.Remove())
		case otherErr == nil:
			err = errors.Join(err, other.Remove())
		}
		return first, err
	}
	return pair
}

func (c *checkerBox) usable() bool { return c == nil || (!c.spoiled.Load() && c.Alive()) }

func (c *checkerBox) run(ctx context.Context, step supervisor.Step) (supervisor.Exit, error) {
	if fitsIn(&step, c.budget) != nil {
		return supervisor.Exit{Cause: supervisor.NotPrepared, Detail: fmt.Sprintf("they do not fit in %v of memory", c.budget.Memory)}, nil
	}
	exit, err := c.Run(ctx, step)
	c.spoiled.Store(err != nil || !exit.Clean)
	return exit, err
}

// Alive reports whether the box can still run a job.
func (b *box) Alive() bool { return b.Container.Alive() && b.checkers.usable() }

// Remove removes the box's containers.
func (b *box) Remove() error {
	var otherErr error
	var removing sync.WaitGroup
	if b.checkers != nil {
		removing.Go(func() { otherErr = b.checkers.Remove() })
	}
	err := b.Container.Remove()
	removing.Wait()
	return errors.Join(err, otherErr)
}
