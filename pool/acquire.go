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

// acquireForProgram makes sure that the run holds a container in which its program can run.
func (r *run) acquireForProgram(ctx context.Context) error {
	if r.held != nil && r.reusable && !r.held.Container.request.Compiler {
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

	container, first := r.held.Container, !r.result.Started
	if first {
		r.result.Sandbox.Reused = r.held.Reused && container != r.openedAhead
	}
	r.result.Sandbox.Container, r.result.Sandbox.Image = container.ID(), container.Image()
	if err := r.fitsScope(&container.request); err != nil || !first || !job.Scope.Retained() {
		return err
	}
	return r.enterScope(container)
}

func (r *run) programNeed(ctx context.Context) (warmpool.Need[*pooledContainer], error) {
	job := &r.job
	request := sandbox.Request{
		Budget: job.Budget.Or(r.sandbox.definition.Budget), Image: job.Image, Tenant: job.Tenant, ScopeKey: r.scopeKey,
	}
	need := warmpool.Need[*pooledContainer]{Key: r.scopeKey, Retained: job.Scope.Retained(), Tenant: job.Tenant, NoWait: true}
	if need.Retained {
		// Fail rather than get an empty container if the job requires state, if an earlier case of
		// it has run, or if the scope was leased and this job brings no new lease.
		need.MustExist = job.RequireState || r.result.Started || (job.Lease == nil && r.past().Created)
		if need.Pinned = job.Lease != nil || r.sandbox.policy.Profile == jobs.ProfileMachine; need.Pinned {
			request.Grace = r.sandbox.pool.config.SessionGrace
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

// fitsScope rejects a job whose budget, image, snapshot or environment differs from what the
// scope's first job set.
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
		return refuse("budget.memory_bytes", "the job needs %v, more than the worker's whole memory allowance", need.Kind.Footprint)
	}
	if err == nil && need.Retained && !r.held.Reused {
		r.openScope(r.held.Container)
	}
	return err
}

func (r *run) release() {
	if r.held == nil {
		return
	}
	if r.reusable && r.held.Container.scope.Load() != nil {
		r.held.Container.Measure()
	}
	r.held.Release(r.reusable)
	r.held = nil
}
