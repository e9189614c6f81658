package pool

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// acquireForProgram makes sure that the run holds a container in which its program can run.
func (r *run) acquireForProgram(ctx context.Context) (err error) {
	if r.held != nil && r.reusable && !r.held.Container.request.Compiler {
		return nil
	}
	inSession := r.job.Scope.KeepsState()
	if inSession {
		err = r.acquireSession(ctx, true)
	} else {
		err = r.acquire(ctx, warmpool.Need[*pooledContainer]{Kind: r.programKind(r.programRequest()), Key: r.scopeKey})
	}
	if err != nil {
		return err
	}
	r.result.Sandbox.Container, r.result.Sandbox.Image = r.held.Container.ID(), r.held.Container.Image()
	switch {
	case inSession && !r.stay.entered:
		return r.enterSession(ctx)
	case !inSession && !r.result.Started:
		r.result.Sandbox.Reused = r.held.Reused
	}
	return nil
}

func (r *run) programRequest() sandbox.Request {
	job := &r.job
	return sandbox.Request{
		Budget: job.Budget.Or(r.sandbox.definition.Budget), Image: job.Image, Tenant: job.Tenant, ScopeKey: r.scopeKey,
	}
}

// acquire releases the run's container, if it has one, and gets another from the warm pool.
func (r *run) acquire(ctx context.Context, need warmpool.Need[*pooledContainer]) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	began := time.Now()
	r.release()
	need.Tenant = r.job.Tenant
	r.held, err = r.sandbox.containers.Acquire(ctx, need)
	r.reusable = true // until a step has run in it
	r.result.Timing.StartupMS += milliseconds(time.Since(began))
	if errors.Is(err, warmpool.ErrTooLarge) {
		return refuse("budget.memory_bytes", "the job needs %v, more than the worker's whole memory allowance",
			need.Kind.Footprint)
	}
	return err
}

// release gives the run's container back. A session's is kept for as long as it lives, however its
// step ended.
func (r *run) release() {
	if r.held == nil {
		return
	}
	keep := r.reusable
	if s := r.stay.session; s != nil && s.container == r.held.Container {
		frozen := false
		s.change(func(*sessions.Record) { frozen = s.frozen() })
		keep = s.container.Alive()
		if keep && !frozen {
			s.container.Measure()
		}
	}
	r.held.Release(keep)
	r.held = nil
}
