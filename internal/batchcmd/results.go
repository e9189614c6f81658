package batchcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/store"
	"github.com/sandq/sandq/jobs"
)

const (
	pollInterval = 200 * time.Millisecond
	pageSize     = 500
)

// target is what an id names: a batch, or else a job.
type target struct {
	ID     string `arg:"" help:"What --detach printed."`
	Tenant string `placeholder:"NAME" help:"The tenant, for what was submitted over HTTP."`
}

// with finds the target and calls one of the two functions.
func (t *target) with(ctx context.Context, app *cli.App, command string,
	onBatch func(*backend.Queue, store.Batch) error, onJob func(*backend.Queue, store.JobInfo) error,
) error {
	queue, err := app.Queue(ctx, command)
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	found, err := queue.Store.Batch(ctx, t.Tenant, t.ID)
	if err == nil {
		return onBatch(queue, found)
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	job, err := queue.Store.Job(ctx, store.JobRef(t.Tenant, t.ID))
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("instance %q has no batch or job %q: check the id, --redis and --instance; results also expire", app.Instance, t.ID)
	} else if err != nil {
		return err
	}
	return onJob(queue, job)
}

// Results is the grammar of "enqueue results".
type Results struct {
	Target target `embed:""`
	Output string `short:"o" placeholder:"FILE" help:"Write the results here, not to stdout."`
	Wait   bool   `default:"true" negatable:"" help:"Wait for unfinished jobs; --no-wait stops at the first."`
}

// Run implements the command.
func (c *Results) Run(ctx context.Context, app *cli.App) error {
	return c.Target.with(ctx, app, "results", func(queue *backend.Queue, found store.Batch) error {
		if !found.Detached {
			return fmt.Errorf("batch %s is not detached: its results go to the command that runs it", found.ID)
		}
		noticeIfStalled(ctx, app, queue, found)
		return c.write(app, found.Total, func(from int) ([]jobs.Result, error) { return c.page(ctx, queue.Store, from) })
	}, func(queue *backend.Queue, job store.JobInfo) error {
		return c.write(app, 1, func(int) ([]jobs.Result, error) {
			if !c.Wait && job.State != store.Done {
				return nil, nil
			}
			ticket, err := queue.Attach(ctx, c.Target.Tenant, c.Target.ID)
			if err != nil {
				return nil, err
			}
			result, err := ticket.Wait(ctx)
			return []jobs.Result{result}, err
		})
	})
}

// page is empty only if the next result is not there and is not waited for.
func (c *Results) page(ctx context.Context, st *store.Store, from int) (page []jobs.Result, err error) {
	for {
		err = st.Persist(ctx, func() error {
			page, err = st.BatchResults(ctx, c.Target.Tenant, c.Target.ID, from, pageSize)
			return err
		})
		if err != nil || len(page) > 0 || !c.Wait {
			return page, err
		}
		if !store.Sleep(ctx, pollInterval) {
			return nil, ctx.Err()
		}
	}
}

func (c *Results) write(app *cli.App, total int, next func(from int) ([]jobs.Result, error)) (err error) {
	results, err := openResults(app, c.Output, true)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, results.Close()) }()
	var summary batch.Summary
	for summary.Total < total {
		page, err := next(summary.Total)
		if err != nil {
			return err
		} else if len(page) == 0 {
			return fmt.Errorf("only the first %d of %d results are ready", summary.Total, total)
		}
		for i := range page {
			summary.Add(&page[i])
			if err := results.Add(&page[i]); err != nil {
				return err
			}
		}
	}
	app.Noticef("%v", summary)
	return exitFor(summary)
}

// Cancel is the grammar of "enqueue cancel".
type Cancel struct {
	Target target `embed:""`
	Delete bool   `help:"Delete a batch and its results too, which frees its share of Redis."`
}

// Run implements the command.
func (c *Cancel) Run(ctx context.Context, app *cli.App) error {
	say := func(what string, err error) error {
		if err == nil {
			app.Noticef("%s %s", c.Target.ID, what)
		}
		return err
	}
	const over = "had already finished"
	return c.Target.with(ctx, app, "cancel", func(queue *backend.Queue, found store.Batch) error {
		if c.Delete {
			return say("was deleted", queue.Store.DeleteBatch(ctx, c.Target.Tenant, c.Target.ID))
		} else if !found.Ended.IsZero() {
			return say(over, nil)
		}
		return say("was cancelled", queue.Store.CancelBatch(ctx, c.Target.Tenant, c.Target.ID))
	}, func(queue *backend.Queue, job store.JobInfo) error {
		if job.State == store.Done {
			return say(over, nil)
		}
		return say("was cancelled", queue.Cancel(ctx, c.Target.Tenant, c.Target.ID))
	})
}
