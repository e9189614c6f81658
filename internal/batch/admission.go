package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// leastAheadTimeout is the shortest timeout with which a job may be submitted before a slot is free.
	leastAheadTimeout = limits.Seconds(30)
	// quickMS is the run time below which round trips matter, and so jobs are submitted ahead.
	quickMS = 1000
	// After burstStreak jobs in a row of under burstMS, jobs are submitted burstSize at a time, so
	// that they share round trips.
	burstMS, burstStreak, burstSize = 250, 32, 16
	// unservedDepth is how many jobs wait in the queue for a first worker.
	unservedDepth = 16
	// mostRequeues is how often a job that ran out of time in the queue is resubmitted.
	mostRequeues = 3

	stoppedEarly = "the batch was stopped"
)

// room reports whether the job may be submitted now, and whether that is ahead of a free slot.
// Queueing a second job for each slot hides the round trips between quick jobs, but a job's timeout
// runs while it waits. So only a job with a long timeout, which is safe to resubmit, is sent ahead.
func (w *window[T]) room(e *entry[T]) (room, ahead bool) {
	slots := int(e.sandbox.slots.Load())
	if slots == 0 {
		return e.sandbox.inFlight < unservedDepth, true
	}
	if w.planner.fleet.busy(e.sandbox.name) < slots {
		return true, false
	}
	mayWait := e.repeatable && e.timeout >= leastAheadTimeout && e.requeues == 0
	return mayWait && e.sandbox.wantsAhead(2*slots+2), true
}

func (sb *sandboxState) wantsAhead(depth int) bool {
	if sb.streak < burstStreak {
		return sb.quick && sb.inFlight < depth
	}
	sb.refilling = sb.inFlight < depth || (sb.refilling && sb.inFlight < depth+burstSize)
	return sb.refilling
}

// observe updates from a result how quick the sandbox's jobs are.
func (sb *sandboxState) observe(result *jobs.Result) {
	sb.quick = result.Status.IsVerdict() && result.Timing.RunMS < quickMS
	if sb.streak++; !sb.quick || result.Timing.RunMS >= burstMS {
		sb.streak = 0
	}
}

// timedOutWaiting reports whether queueing, rather than the program, used up the job's timeout, and
// resubmitting it is safe.
func (e *entry[T]) timedOutWaiting() bool {
	if e.requeues == mostRequeues || e.sandbox.slots.Load() == 0 {
		return false
	}
	result := e.result
	tenthMS := float64(e.timeout) * 100
	switch result.Status {
	case jobs.Expired:
		return !result.Started || (e.repeatable && result.Timing.QueueMS+result.Timing.StartupMS > tenthMS)
	case jobs.TimedOut:
		return e.ahead && e.repeatable && e.job.RunTimeoutSeconds == 0 && result.Timing.QueueMS > tenthMS
	default:
		return false
	}
}

// retryable reports whether the job failed through a system fault that a retry may cure.
func (e *entry[T]) retryable() bool {
	unserved := e.result.Status == jobs.Expired && e.sandbox.slots.Load() == 0
	return e.result.Status.IsSystem() && e.session == "" && !unserved
}

// execute runs in the job's own goroutine. A backend that fails aborts the batch.
func (w *window[T]) execute(ctx context.Context, e *entry[T]) jobs.Result {
	pending, err := w.submit(ctx, e)
	var result jobs.Result
	if err == nil {
		result, err = service.Await(ctx, pending)
	}
	switch {
	case err == nil:
		pending.Saved()
		return result
	case ctx.Err() != nil:
		result = jobs.Unrun(&e.job, jobs.Cancelled, stoppedEarly)
	default:
		w.abort(err)
		result = jobs.Unrun(&e.job, jobs.Error, err.Error())
	}
	result.Started = pending != nil // for all we know
	return result
}

func (w *window[T]) submit(ctx context.Context, e *entry[T]) (service.Pending, error) {
	// A failure to close it is ignored, since the worker evicts it soon enough.
	if e.evictKey != "" {
		_ = w.batch.Backend.CloseScope(ctx, e.evictKey)
		e.evictKey = ""
	}
	if e.closeFirst {
		if err := w.batch.Backend.CloseScope(ctx, e.session); err != nil {
			return nil, err
		}
	}
	if w.batch.Keeper != nil {
		return w.batch.Keeper.Submit(ctx, e.value, e.requeues+e.retries)
	}
	job := e.job
	job.ID = fmt.Sprintf("%s.%d.%d", w.planner.fleet.batch, e.number, e.requeues+e.retries)
	pause := backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, MaxInterval: 2 * time.Second, Multiplier: 2, RandomizationFactor: 0.5,
	}
	return backoff.Retry(ctx, func() (service.Pending, error) {
		pending, err := w.batch.Backend.Submit(ctx, job, nil)
		if !errors.Is(err, service.ErrFull) {
			return pending, backoff.Permanent(err)
		}
		w.planner.fleet.progress.queueFull.Do(func() { w.planner.fleet.progress.notice("the queue is full; waiting for room") })
		return nil, err
	}, backoff.WithBackOff(&pause), backoff.WithMaxElapsedTime(0))
}
