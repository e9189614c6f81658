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
	// patientTimeout is the least timeout of a job that may queue for a slot.
	patientTimeout = limits.Seconds(30)
	// quickMS is the longest run beside which a round trip still counts.
	quickMS = 1000
	// After briskStreak jobs in a row of under briskMS, a lump of them is sent at
	// once, so that they share their round trips.
	briskMS, briskStreak, lump = 250, 32, 16
	// unservedDepth is how many jobs wait in the queue for a first worker.
	unservedDepth = 16
	// mostRequeues bounds how often waiting may cost one job its turn.
	mostRequeues = 3

	stoppedEarly = "the batch was stopped"
)

// room says whether the job may be submitted now, and whether it would then
// have to queue. A second job for each slot hides the round trips between
// quick jobs, but its clock runs while it waits. So only a job that has time to
// spare, and can be run again should it lose too much, is sent ahead.
func (w *window[T]) room(e *entry[T]) (room, ahead bool) {
	slots := int(e.lane.slots.Load())
	if slots == 0 {
		return e.lane.inFlight < unservedDepth, true
	}
	if w.planner.fleet.busy(e.lane.name) < slots {
		return true, false
	}
	patient := e.repeatable && e.timeout >= patientTimeout && e.requeues == 0
	return patient && e.lane.wantsAhead(2*slots+2), true
}

func (l *lane) wantsAhead(depth int) bool {
	if l.brisk < briskStreak {
		return l.quick && l.inFlight < depth
	}
	l.refilling = l.inFlight < depth || (l.refilling && l.inFlight < depth+lump)
	return l.refilling
}

// pace learns from a result how quick the lane's jobs are.
func (l *lane) pace(result *jobs.Result) {
	l.quick = result.Status.IsVerdict() && result.Timing.RunMS < quickMS
	if l.brisk++; !l.quick || result.Timing.RunMS >= briskMS {
		l.brisk = 0
	}
}

// crowdedOut reports whether waiting, rather than the program, used up the
// job's time, and submitting it again is safe.
func (e *entry[T]) crowdedOut() bool {
	if e.requeues == mostRequeues || e.lane.slots.Load() == 0 {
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

// failedByUs reports whether another run may give the verdict that this one did not.
func (e *entry[T]) failedByUs() bool {
	unserved := e.result.Status == jobs.Expired && e.lane.slots.Load() == 0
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
	// A session that stays open is evicted soon enough, so that is no reason to stop the batch.
	if e.makeWay != "" {
		_ = w.batch.Backend.CloseScope(ctx, e.makeWay)
		e.makeWay = ""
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
