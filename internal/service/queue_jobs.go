package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// redisRate is the slowest upload to Redis, in bytes a second, that a submission's timeout allows for.
	redisRate = 2 * limits.MiB
	// submitGrace is how long a submission goes on after its caller has left, so
	// that there is a ticket with which to cancel the job.
	submitGrace = 2 * time.Second
	// retryWindow is how long a discarded result stays all the same, for a caller
	// who missed the answer and asks again.
	retryWindow = time.Minute
)

func patience(c Caller) time.Duration { return cmp.Or(c.Patience, 10*time.Second) }

// leavesRoom reports whether the caller's sessions are held to a share, for want of a limit.
func leavesRoom(c Caller) bool { return c.Shares && c.Quota.MaxSessions == 0 }

func sessionLimit(c Caller) store.SessionLimit {
	return store.SessionLimit{Max: c.Quota.MaxSessions, LeaveRoom: leavesRoom(c)}
}

func (q *Queue) enqueue(ctx context.Context, request *Request) (*producer.Ticket, error) {
	job := request.Job
	job.Tenant = request.Caller.Tenant
	allowed := patience(request.Caller) + time.Duration(job.InputBytes()/redisRate)*time.Second
	submitting, stop := context.WithTimeout(context.WithoutCancel(ctx), allowed)
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(submitGrace, stop) })()
	audit.NotePlace(ctx, &job)
	ticket, err := q.Producer.Submit(submitting, job, producer.Options{
		Live: request.Live, OnOutput: request.OnOutput, MaxInFlight: request.Caller.MaxInFlight,
		Sessions: sessionLimit(request.Caller), Attended: job.StartOnly && request.Discard,
	})
	if err == nil {
		audit.Note(ctx, "job", ticket.ID())
	}
	return ticket, err
}

// Run implements [Jobs].
func (q *Queue) Run(ctx context.Context, request Request) (result jobs.Result, _ error) {
	defer audit.NoteResult(ctx, &result)
	named := request.Job.ID != ""
	request.Live = request.Live && named // or nobody could follow it
	ticket, err := q.enqueue(ctx, &request)
	if err != nil {
		return jobs.Result{}, err
	} else if !named {
		return awaitOwn(ctx, ticket, request.Discard, &q.background)
	}
	defer ticket.Drop()
	result, err = ticket.Wait(ctx)
	// A job that was rejected before it was stored has an id that may be another job's.
	if err == nil && request.Discard && result.Status != jobs.Rejected {
		refs := []fleet.Ref{fleet.JobRef(request.Caller.Tenant, request.Job.ID)}
		time.AfterFunc(retryWindow, func() { _ = q.Store.Shrink(context.Background(), refs) }) // or else it expires
	}
	return result, err
}

// Detach implements [Jobs].
func (q *Queue) Detach(ctx context.Context, request Request) (JobState, error) {
	ticket, err := q.enqueue(ctx, &request)
	if err != nil {
		return JobState{}, err
	}
	ticket.Drop()
	// A job that is rejected at submission is not stored, so now is the only time to say why.
	if result, err := ticket.Wait(ctx); err == nil && result.Status == jobs.Rejected {
		return JobState{}, result.Rejection()
	}
	if request.Job.ID != "" { // it may be a repeat of a job that is already running or done
		if state, err := q.Job(ctx, request.Caller, request.Job.ID, false); err == nil {
			return state, nil
		}
	}
	return JobState{ID: ticket.ID(), State: string(fleet.Queued)}, nil
}

// Job implements [Jobs].
func (q *Queue) Job(ctx context.Context, caller Caller, id string, wait bool) (JobState, error) {
	if wait {
		ticket, err := q.attach(ctx, caller, id)
		if err != nil {
			return JobState{}, err
		}
		defer ticket.Drop()
		if result, err := ticket.Wait(ctx); !errors.Is(err, fleet.ErrDiscarded) {
			return done(&result), err
		}
	}
	info, err := q.Store.Job(ctx, fleet.JobRef(caller.Tenant, id))
	if errors.Is(err, fleet.ErrNotFound) {
		err = fmt.Errorf("job %.256q: %w; it was never submitted, or its result has expired", id, fleet.ErrNotFound)
	}
	if info.State != fleet.Running && info.State != fleet.Done {
		info.State = fleet.Queued
	}
	return JobState{id, string(info.State), info.Status, info.Result}, err
}

// CancelJob implements [Jobs].
func (q *Queue) CancelJob(ctx context.Context, caller Caller, id string, wait bool) (JobState, error) {
	cancelling, stop := context.WithTimeout(ctx, patience(caller))
	defer stop()
	if err := q.Cancel(cancelling, caller.Tenant, id); err != nil {
		return JobState{}, err
	}
	return q.Job(ctx, caller, id, wait)
}

// FollowJob implements [Jobs].
func (q *Queue) FollowJob(ctx context.Context, caller Caller, id string) (Follower, error) {
	ticket, err := q.attach(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	select {
	case <-ticket.Done():
		if _, err := ticket.Wait(ctx); err != nil {
			return nil, err
		}
	default:
	}
	return ticket, nil
}

func (q *Queue) attach(ctx context.Context, caller Caller, id string) (*producer.Ticket, error) {
	ctx, stop := context.WithTimeout(ctx, patience(caller))
	defer stop()
	return q.Attach(ctx, caller.Tenant, id)
}
