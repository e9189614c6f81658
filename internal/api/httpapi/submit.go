package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// redisRate, in bytes a second, is the least at which a job is expected to reach Redis.
const redisRate = 2 * limits.MiB

// adopt puts the job in the caller's tenant, if the caller may use its sandbox.
func adopt(grant *tokens.Grant, job *jobs.Job, location string) error {
	job.Tenant, job.Sandbox = grant.Tenant, cmp.Or(job.Sandbox, jobs.DefaultSandbox)
	if !grant.Permits(job.Sandbox) {
		return fieldProblem(http.StatusForbidden, location, forbidden(grant, job.Sandbox))
	}
	return nil
}

func forbidden(grant *tokens.Grant, sandbox string) string {
	return fmt.Sprintf("this token may not use %.60q, only %q", sandbox, grant.Sandboxes)
}

// briefly bounds a call that would otherwise wait out an outage of Redis.
func (s *Server) briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.config.Patience)
}

// enqueue submits through Redis. It outlasts a caller who leaves meanwhile, so
// that there is a ticket with which to cancel the job.
func (s *Server) enqueue(ctx context.Context, job jobs.Job, live bool) (*producer.Ticket, error) {
	deadline := time.Now().Add(s.config.Patience + time.Duration(job.InputBytes()/redisRate)*time.Second)
	if sooner, ok := ctx.Deadline(); ok && sooner.Before(deadline) {
		deadline = sooner
	}
	submitting, stop := context.WithDeadline(s.life, deadline)
	defer stop()
	return s.queue.Producer.Submit(submitting, job, producer.Options{Live: live, MaxInFlight: callOf(ctx).grant.MaxInFlight})
}

// run runs a job that has no id, and so belongs to this request alone: it is
// cancelled if the context ends first.
func (s *Server) run(ctx context.Context, job jobs.Job, keep bool) (jobs.Result, error) {
	pending, err := s.start(ctx, job)
	if err != nil {
		return jobs.Result{}, err
	}
	return s.await(ctx, pending, keep)
}

func (s *Server) start(ctx context.Context, job jobs.Job) (service.Pending, error) {
	if s.queue != nil {
		return s.enqueue(ctx, job, false)
	}
	gate := s.gates[job.Tenant]
	if gate == nil {
		return s.config.Backend.Submit(ctx, job, nil)
	}
	if !gate.TryAcquire(1) {
		return nil, fmt.Errorf("%w: the limit is %d; wait for some to finish", store.ErrTenantLimit, callOf(ctx).grant.MaxInFlight)
	}
	pending, err := s.config.Backend.Submit(ctx, job, nil)
	if err != nil {
		gate.Release(1)
		return nil, err
	}
	counted := &countedJob{pending, make(chan struct{})}
	s.chores.Go(func() {
		_, _ = pending.Wait(s.life)
		gate.Release(1)
		close(counted.left)
	})
	return counted, nil
}

// countedJob gives its result only once it has left its tenant's count, so that
// the caller's next job finds room.
type countedJob struct {
	service.Pending
	left chan struct{}
}

func (c *countedJob) Wait(ctx context.Context) (jobs.Result, error) {
	result, err := c.Pending.Wait(ctx)
	if err == nil {
		<-c.left
	}
	return result, err
}

// await does not make its caller wait for a cancellation.
func (s *Server) await(ctx context.Context, pending service.Pending, keep bool) (jobs.Result, error) {
	result, err := pending.Wait(ctx)
	if err != nil && errors.Is(err, ctx.Err()) {
		s.chores.Go(func() {
			if _, err := service.Await(ctx, pending); err == nil {
				pending.Saved()
			} else if ticket, ok := pending.(*producer.Ticket); ok {
				ticket.Drop()
			}
		})
	} else if err == nil && !keep {
		pending.Saved()
	}
	return result, err
}

// runOnce runs a job that has an id in the embedded pool. The job outlasts its
// caller, who may ask again, and keeps the caller's share of memory meanwhile.
func (s *Server) runOnce(ctx context.Context, job jobs.Job) (jobs.Result, error) {
	wanted, cancel := context.WithCancel(s.life)
	entered, first, err := s.ledger.Enter(&job, cancel)
	if !first {
		cancel()
		if err != nil {
			return jobs.Result{}, err
		}
		return s.ledger.Wait(ctx, entered)
	}
	pending, err := s.start(ctx, job)
	if err != nil {
		cancel()
		s.ledger.Settle(entered, nil, err)
		return jobs.Result{}, err
	}
	c := callOf(ctx)
	share := c.lease
	c.lease.Held = 0
	s.chores.Go(func() {
		defer share.Shrink(0)
		defer cancel()
		result, err := service.Await(wanted, pending)
		s.ledger.Settle(entered, &result, err)
	})
	return pending.Wait(ctx)
}
