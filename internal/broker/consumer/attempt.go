package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

// attempt is one run of a claimed job. It holds a slot from the claim until the
// pool has freed it, which may be before or after the result is stored.
type attempt struct {
	worker *Worker
	claim  *store.Claim
	// submitted is when the job's clock started, on this process's clock.
	submitted time.Time
	ctx       context.Context
	stop      context.CancelCauseFunc
	// freeSlot has no effect after its first call.
	freeSlot func()
	// unrecorded is set if the job timed out before Redis could record its start.
	unrecorded bool
	// returned is set if the job must be placed again, and noRoom if that is for want of room.
	returned, noRoom bool
	// reported is the record of the job's session that Redis is known to have.
	reported sessions.Record
}

func (a *attempt) run() {
	w, claim := a.worker, a.claim
	defer w.forget(a)

	var job jobs.Job
	defer func() { a.reportPanic(&job, recover()) }()
	err := w.store.Retry(w.life, func() (err error) {
		job, err = w.member.Job(w.life, claim)
		if err == nil && job.Image != "" && a.policy(&job).TakesBuiltImages() {
			job.Image, err = w.store.Tagged(w.life, job.Tenant, job.Image)
		}
		return err
	})
	job.Scope = cmp.Or(job.Scope, claim.Scope)
	if err != nil {
		a.freeSlot()
		a.finish(&job, jobs.Unrun(&job, jobs.Error, err.Error()))
		return
	}

	result := a.execute(job)
	_ = a.reportSession(w.life) // otherwise a heartbeat will
	stopped := context.Cause(a.ctx)
	switch {
	case errors.Is(stopped, errAbandoned) && !result.Status.IsVerdict():
		return
	case a.returned:
		_ = w.store.Retry(w.life, func() error { return w.member.PutBack(w.life, claim, a.noRoom) })
		return
	case stopped != nil && result.Status == jobs.Error:
		result.Status, result.Error = jobs.Cancelled, stopped.Error()
	case a.unrecorded:
		result.Status, result.Error = jobs.Expired, "timeout_seconds ended while Redis was away"
	case result.Status == jobs.Rejected && !result.Started && claim.Revision != a.policy(&job).Revision && a.pass():
		return
	case result.Status == jobs.Error && w.checkEngine(w.life) != nil:
		why := "the engine of worker " + w.config.ID + " failed: " + result.Error
		_ = w.store.Retry(w.life, func() error { return w.member.Release(w.life, claim, why, result.Started) })
		return
	}
	a.finish(&job, result)
}

// reportPanic turns a panic into the job's result, so that other jobs go on and the slot is freed.
func (a *attempt) reportPanic(job *jobs.Job, panicked any) {
	if panicked == nil {
		return
	}
	a.worker.logger.Error("a job's attempt panicked", "job", job.ID, "panic", panicked, "stack", string(debug.Stack()))
	a.stop(errCancelled)
	a.freeSlot()
	result := jobs.Unrun(job, jobs.Error, fmt.Sprint("sandq failed while it ran the job: ", panicked))
	result.Started = true // for all we know
	a.finish(job, result)
}

func (a *attempt) execute(job jobs.Job) jobs.Result {
	w := a.worker
	options := pool.Options{Waited: time.Since(a.submitted), OnPull: w.lendSlot, LeaveRoom: a.claim.LeaveRoom}
	if !a.claim.Pure {
		options.OnStart = func() error { return a.markStarted(&job) }
	}
	if placement := a.claim.Placement; placement != nil {
		a.reported, options.Placement = placement.Record, placement
		options.OnReturn = func(noRoom bool) { a.returned, a.noRoom = true, noRoom }
	}
	if a.claim.Live {
		relay := a.startRelay()
		defer relay.close()
		options.OnOutput = relay.add
	}
	ticket := w.pool.Submit(a.ctx, job, options)
	w.tasks.Go(func() {
		select {
		case <-ticket.Freed():
			a.freeSlot()
		case <-w.life.Done():
		}
	})
	return ticket.Result()
}

// markStarted must succeed before a job with side effects runs, so that no other worker runs it
// again, and so that Redis knows of its session's container. It gives up at the job's deadline.
func (a *attempt) markStarted(job *jobs.Job) error {
	w := a.worker
	timeout := cmp.Or(job.TimeoutSeconds, a.policy(job).TimeoutSeconds).Duration()
	ctx, cancel := context.WithDeadline(a.ctx, a.submitted.Add(timeout))
	defer cancel()
	err := a.reportSession(ctx)
	if err == nil {
		err = w.store.Retry(ctx, func() error { return w.member.Start(ctx, a.claim, a.reported.Epoch) })
	}
	switch {
	case errors.Is(err, store.ErrCancelled):
		a.stop(errCancelled)
	case errors.Is(err, store.ErrMisplaced), errors.Is(err, store.ErrNotMember):
		a.returned, a.reported = true, sessions.Record{Key: a.reported.Key}
	case err != nil:
		a.unrecorded = errors.Is(ctx.Err(), context.DeadlineExceeded)
	}
	return err
}

// reportSession tells Redis of the job's session, if it has one and that has changed.
func (a *attempt) reportSession(ctx context.Context) error {
	if a.claim.Placement == nil {
		return nil
	}
	w := a.worker
	record := w.pool.Record(a.reported.Key)
	if record.Stamp == a.reported.Stamp && record.State == a.reported.State {
		return nil
	}
	a.reported = record
	return w.store.Retry(ctx, func() error { return w.report(ctx, record.Key) })
}

func (a *attempt) policy(job *jobs.Job) *jobs.Policy { return &a.worker.offer(job.Sandbox).Policy }

// pass tries to requeue the job for a worker that can run it; see [store.Member.Pass].
func (a *attempt) pass() (passed bool) {
	w := a.worker
	_ = w.store.Retry(w.life, func() (err error) {
		passed, err = w.member.Pass(w.life, a.claim)
		return err
	})
	return passed
}

func (a *attempt) finish(job *jobs.Job, result jobs.Result) {
	w := a.worker
	final, err := a.store(&result)
	if err != nil && w.life.Err() == nil {
		w.logger.Error("could not store a result", "job", job.ID, "error", err)
		started := result.Started
		result = jobs.Unrun(job, jobs.Error, "Redis refused the result: "+err.Error())
		result.Started = started
		final, _ = a.store(&result)
	}
	if !final {
		w.logger.Warn("dropped a result, since the job is no longer this worker's", "job", job.ID, "status", result.Status)
		return
	}
	w.finished.Add(1)
	if result.Status == jobs.Error {
		w.logger.Warn("job failed through no fault of its own", "job", job.ID, "sandbox", job.Sandbox, "error", result.Error)
	} else {
		w.logger.Debug("job finished", "job", job.ID, "sandbox", job.Sandbox, "status", result.Status, "container",
			result.Sandbox.Container)
	}
	if w.config.OnResult != nil {
		w.config.OnResult(result)
	}
	if a.claim.Placement != nil && !result.Started {
		signal(w.beatNow) // to give the session up if it has no container
	}
}

func (a *attempt) store(result *jobs.Result) (final bool, err error) {
	w := a.worker
	result.Attempt, result.Sandbox.Worker = a.claim.Attempt, w.config.ID
	// An earlier attempt may have run the program.
	result.Started = result.Started || a.claim.Attempt > 1
	err = w.store.Retry(w.life, func() (err error) {
		final, err = w.member.Finish(w.life, a.claim, result)
		return err
	})
	return final, err
}
