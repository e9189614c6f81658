package pool

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// leaseForProgram makes sure that the run holds a container fit for its program.
func (r *run) leaseForProgram(ctx context.Context) error {
	if r.lease != nil && r.reusable && !r.lease.Container.request.Compiler {
		return nil
	}
	job := &r.job
	need, err := r.programNeed(ctx)
	if err == nil {
		err = r.acquire(ctx, need)
	}
	switch {
	case errors.Is(err, warmpool.ErrGone) && !r.result.Started:
		return r.refuseLostScope()
	case err != nil:
		return err
	}

	held, first := r.lease.Container, !r.result.Started
	if first {
		r.result.Sandbox.Reused = r.lease.Reused && held != r.openedAhead
	}
	r.result.Sandbox.Container, r.result.Sandbox.Image = held.ID(), held.Image()
	if err := r.fitsScope(&held.request); err != nil || !first || !job.Scope.Retained() {
		return err
	}
	return r.enterScope(held)
}

func (r *run) programNeed(ctx context.Context) (warmpool.Need[*box], error) {
	job := &r.job
	request := sandbox.Request{
		Budget: job.Budget.Or(r.site.definition.Budget), Image: job.Image, Tenant: job.Tenant, ScopeKey: r.scopeKey,
	}
	need := warmpool.Need[*box]{Key: r.scopeKey, Retained: job.Scope.Retained(), Tenant: job.Tenant, NoWait: true}
	if need.Retained {
		// Between the cases of one job, a scope's container must not be replaced unnoticed.
		need.MustExist = job.RequireState || r.result.Started || (job.Lease == nil && r.past().Created)
		if need.Pinned = job.Lease != nil || r.site.policy.Profile == jobs.ProfileMachine; need.Pinned {
			request.Grace = r.site.pool.config.SessionGrace
		}
	}
	if job.Lease != nil {
		request.Environment = sandbox.JoinEnvironment(job.Lease.Environment)
		if err := r.startFromSnapshot(ctx, &request); err != nil {
			return need, err
		}
	}
	need.Kind = r.programKind(request)
	return need, nil
}

// fitsScope refuses a job that names what its scope's first job fixed otherwise.
func (r *run) fitsScope(fixed *sandbox.Request) error {
	job, lease := &r.job, cmp.Or(r.job.Lease, &jobs.Lease{})
	switch {
	case job.Budget.Or(fixed.Budget) != fixed.Budget:
		disk := ""
		if fixed.Budget.Disk > 0 {
			disk = ", with disk_bytes " + fixed.Budget.Disk.String()
		}
		return refuse("budget", "the %s's first job fixed it at cpu %v, memory_bytes %v, pids %v and scratch_bytes %v%s",
			job.Scope, fixed.Budget.CPU, fixed.Budget.Memory, fixed.Budget.PIDs, fixed.Budget.Scratch, disk)
	case job.Image != "" && job.Image != fixed.Image:
		return refuse("image", "the %s's first job chose another", job.Scope)
	case lease.Snapshot != "" && lease.Snapshot != fixed.Snapshot:
		return refuse("lease.snapshot", "the %s exists, and did not start from it", job.Scope)
	case !strings.HasSuffix(fixed.Environment, sandbox.JoinEnvironment(lease.Environment)):
		return refuse("lease.environment", "the %s exists, and has another", job.Scope)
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
	if err == nil && need.Retained && !r.lease.Reused {
		r.openScope(r.lease.Container)
	}
	return err
}

func (r *run) release() {
	if r.lease == nil {
		return
	}
	if r.reusable && r.lease.Container.scope.Load() != nil {
		r.lease.Container.Measure()
	}
	r.lease.Release(r.reusable)
	r.lease = nil
}
