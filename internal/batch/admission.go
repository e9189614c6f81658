package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

const stoppedEarly = "the batch was stopped"

// enter reports whether the job may be submitted now. If not, its sandbox keeps the batch's place in line.
func (r *runner[T]) enter(e *entry[T]) bool {
	sb := e.sandbox
	if sb.waiting == nil {
		sb.waiting = sb.Ask(r.tracker.batch)
	}
	if !sb.waiting.TryEnter(e.tries.MayWait()) {
		return false
	}
	e.turn, sb.waiting = sb.waiting, nil
	// After a takeover, the previous driver may already have submitted this try ahead of a slot.
	e.turn.Ahead = e.turn.Ahead || r.batch.TakenOver
	return true
}

// leaveLines gives up the places that no job is blocked on, since other batches may share the window.
func (r *runner[T]) leaveLines() {
	for _, sb := range r.tracker.known() {
		if sb.waiting != nil && !slices.Contains(r.blocked, sb.Sandbox) {
			sb.waiting.End()
			sb.waiting = nil
		}
	}
}

// execute runs in the job's own goroutine. A backend that fails aborts the batch.
func (r *runner[T]) execute(ctx context.Context, e *entry[T]) jobs.Result {
	pending, err := r.submit(ctx, e)
	var result jobs.Result
	if err == nil {
		result, err = admit.Await(ctx, pending)
	}
	switch {
	case err == nil:
		pending.Saved()
		return result
	case ctx.Err() != nil:
		result = jobs.Unrun(&e.job, jobs.Cancelled, stoppedEarly)
	case errors.Is(err, fleet.ErrQuota):
		e.quota = refused
	default:
		r.abort(err)
		result = jobs.Unrun(&e.job, jobs.Error, err.Error())
	}
	result.Started = pending != nil // for all we know
	return result
}

func (r *runner[T]) submit(ctx context.Context, e *entry[T]) (admit.Pending, error) {
	if e.closeFirst {
		if err := r.batch.Backend.CloseScope(ctx, e.session); err != nil {
			return nil, err
		}
	}
	try := e.tries.Requeues + e.tries.Retries
	job := e.job
	job.ID = fmt.Sprintf("%s.%d.%d", r.tracker.batch, e.number, try)
	return admit.SubmitIn(ctx, r.tracker.window, func() (admit.Pending, error) {
		if r.batch.Keeper != nil {
			return r.batch.Keeper.SubmitKept(ctx, e.value, try)
		}
		pending, err := r.batch.Backend.Submit(ctx, job, nil)
		if progress := r.tracker.progress; errors.Is(err, fleet.ErrQueueFull) {
			progress.queueFull.Do(func() { progress.notice("the queue is full; waiting for room") })
		}
		return pending, err
	})
}
