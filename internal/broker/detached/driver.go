package detached

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/jobs"
)

// unsettled is how many final results may wait to be stored.
const unsettled = 32

// driver is the backend and the [batch.Keeper] of one drive.
type driver struct {
	producer.Backend
	store   *store.Store
	drive   *store.Drive
	results chan store.Settlement
	abort   context.CancelCauseFunc
}

func run(ctx context.Context, d *driver, window *admit.Window) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	d.abort, d.results = abort, make(chan store.Settlement, unsettled)
	var settling sync.WaitGroup
	settling.Go(func() { abort(d.settle(ctx)) })
	driven := batch.Batch[*store.BatchJob]{
		Backend: d, Window: window, Keeper: d, TakenOver: d.drive.TakenOver, Rereadable: true,
		Items: func(yield func(batch.Item[*store.BatchJob], error) bool) { d.read(ctx, yield) },
	}
	_, err := driven.Run(ctx)
	close(d.results)
	settling.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		err = cmp.Or(cause, err)
	}
	return err
}

func (d *driver) read(ctx context.Context, yield func(batch.Item[*store.BatchJob], error) bool) {
	for after := -1; ; {
		var taken []store.BatchJob
		err := d.store.Retry(ctx, func() (err error) {
			taken, err = d.drive.Take(ctx, after)
			return err
		})
		if err != nil {
			yield(batch.Item[*store.BatchJob]{}, err)
		}
		if len(taken) == 0 {
			return
		}
		for _, one := range taken {
			item := batch.Item[*store.BatchJob]{Job: one.Job, Err: one.Damage, Value: &one}
			// The upload has dealt with repeated ids, and the body is submitted from Redis.
			item.Job.ID, one.Job = "", jobs.Job{ID: one.Job.ID, Sandbox: one.Job.Sandbox, Metadata: one.Job.Metadata}
			after = one.Index
			if !yield(item, nil) {
				return
			}
		}
	}
}

// SubmitKept fails if a queue or tenant limit refuses the job. The batch's record in Redis then names that limit.
func (d *driver) SubmitKept(ctx context.Context, job *store.BatchJob, try int) (admit.Pending, error) {
	ticket, err := d.SubmitTaken(ctx, d.drive, job, try)
	if err != nil {
		return nil, err
	}
	return inFlight{ticket}, nil
}

func (d *driver) Keep(ctx context.Context, job *store.BatchJob, result *jobs.Result) {
	result.ID = job.Job.ID
	select {
	case d.results <- store.Settlement{Index: job.Index, Result: result}:
	case <-ctx.Done():
	}
}

// settle stores results until there are no more. A result that it fails to store stays in its job's
// record, where the next driver finds it.
func (d *driver) settle(ctx context.Context) error {
	for first := range d.results {
		waiting := []store.Settlement{first}
		for range len(d.results) {
			waiting = append(waiting, <-d.results)
		}
		for len(waiting) > 0 {
			var stored int
			err := d.store.Retry(ctx, func() (err error) {
				stored, err = d.drive.Settle(ctx, waiting)
				return err
			})
			if err != nil {
				return err
			}
			waiting = waiting[stored:]
		}
	}
	return nil
}

func (d *driver) MarkBroken(ctx context.Context, session string) error {
	return d.store.Retry(ctx, func() error { return d.drive.MarkBroken(ctx, session) })
}

func (d *driver) IsBroken(ctx context.Context, session string) (broken bool, err error) {
	err = d.store.Retry(ctx, func() (err error) {
		broken, err = d.drive.IsBroken(ctx, session)
		return err
	})
	return broken, err
}

// inFlight is a submitted job. It refuses Cancel, since a driver that stops must leave
// the batch's jobs running.
type inFlight struct{ ticket *producer.Ticket }

func (j inFlight) Wait(ctx context.Context) (jobs.Result, error) {
	defer j.ticket.Drop()
	return j.ticket.Wait(ctx)
}

func (inFlight) Cancel(context.Context) error { return store.ErrDismissed }
func (inFlight) Saved()                       {}

// ReportBatch only checks whether the drive is over, since Redis already has the batch's progress.
func (d *driver) ReportBatch(ctx context.Context, progress admit.Progress) (bool, error) {
	if !progress.Ended {
		if err := d.drive.Check(ctx); errors.Is(err, store.ErrDismissed) {
			d.abort(err)
		}
	}
	return false, nil
}

// AwaitImage implements [admit.Backend].
func (d *driver) AwaitImage(ctx context.Context, sandbox, image string) error {
	return d.AwaitImageFor(ctx, d.drive.Tenant, sandbox, image)
}
