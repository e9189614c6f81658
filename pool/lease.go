package pool

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// leaseForProgram makes sure that the run holds a container fit for its program.
func (r *run) leaseForProgram(ctx context.Context) error {
	if r.lease != nil && r.reusable && !r.lease.Container.request.Compiler {
		return nil
	}
	job := &r.job
	request := sandbox.Request{
		Budget: job.Budget.Or(r.site.definition.Budget), Image: job.Image, Tenant: job.Tenant, ScopeKey: r.scopeKey,
	}
	// Between the cases of one job, a scope's container must not be replaced unnoticed.
	mustExist := job.RequireState || (job.Scope.Retained() && r.result.Started)
	err := r.acquire(ctx, warmpool.Need[*box]{
		Kind: r.programKind(request), Key: r.scopeKey, Retained: job.Scope.Retained(), MustExist: mustExist,
	})
	switch {
	case errors.Is(err, warmpool.ErrGone) && !r.result.Started:
		return refuse("require_state", "the %s has no container: it is new, or was closed, evicted, idle for too long or lost with its worker", job.Scope)
	case err != nil:
		return err
	}

	held := r.lease.Container
	if !r.result.Started {
		r.result.Sandbox.Reused = r.lease.Reused
	}
	r.result.Sandbox.Container, r.result.Sandbox.Image = held.ID(), held.Image()
	switch fixed := held.request; {
	case job.Budget.Or(fixed.Budget) != fixed.Budget:
		return refuse("budget", "the %s's first job fixed it at cpu %v, memory_bytes %v, pids %v and scratch_bytes %v",
			job.Scope, fixed.Budget.CPU, fixed.Budget.Memory, fixed.Budget.PIDs, fixed.Budget.Scratch)
	case job.Image != "" && job.Image != fixed.Image:
		return refuse("image", "the %s's first job chose another", job.Scope)
	}
	return nil
}

// acquire swaps the run's container, if it has one, for another.
func (r *run) acquire(ctx context.Context, need warmpool.Need[*box]) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	began := time.Now()
	r.release()
	need.Tenant = r.job.Tenant
	r.lease, err = r.site.containers.Acquire(ctx, need)
	r.reusable = true // until a step has run in it
	r.result.Timing.StartupMS += milliseconds(time.Since(began))
	if errors.Is(err, warmpool.ErrTooLarge) {
		return refuse("budget.memory_bytes", "the job needs %v, more than the worker's whole memory allowance", need.Kind.Footprint)
	}
	return err
}

func (r *run) release() {
	if r.lease != nil {
		r.lease.Release(r.reusable)
		r.lease = nil
	}
}
