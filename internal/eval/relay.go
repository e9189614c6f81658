package eval

import (
	"context"
	"fmt"
	"sync"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/jobs"
)

// relay lets a batch see one job for each sample, although a sample may take a [sequence] of
// them, may run several times, or may have run already in a detached batch.
type relay struct {
	admit.Backend
	run *run
	// samples holds, by key, each sample that is under way.
	samples sync.Map
}

// Submit implements [admit.Backend].
func (r *relay) Submit(ctx context.Context, job jobs.Job, _ func(jobs.Chunk)) (admit.Pending, error) {
	if noteOf(job.Metadata).Settled {
		return ended{result: jobs.Unrun(&job, jobs.Succeeded, "")}, nil
	}
	c := &chain{relay: r, first: job, sequence: sequence{job: job}}
	if sample, found := r.samples.Load(noteOf(job.Metadata).Key); found {
		c.sample = sample.(*Sample)
		c.nextPart = func(last note, result *jobs.Result) (*jobs.Job, error) {
			return r.run.nextPart(c.sample, last, result)
		}
	}
	if err := c.start(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// chain runs a sample's jobs one after another.
type chain struct {
	admit.Pending // the current job's
	sequence
	relay *relay
	// sample is nil for a job that is not a sample's.
	sample    *Sample
	first     jobs.Job
	started   int
	cancelled bool
}

func (c *chain) start(ctx context.Context) error {
	result, found, err := c.relay.run.Stored.take(noteOf(c.job.Metadata))
	var pending admit.Pending = ended{result: result}
	if !found && err == nil {
		job := c.job
		if c.started > 0 {
			job.ID = fmt.Sprintf("%s.%d", c.first.ID, c.started)
		}
		pending, err = c.relay.Backend.Submit(ctx, job, nil)
	}
	if err == nil {
		c.Pending = pending
		c.started++
	}
	return err
}

// Cancel implements [admit.Pending].
func (c *chain) Cancel(ctx context.Context) error {
	c.cancelled = true
	return c.Pending.Cancel(ctx)
}

// Wait implements [admit.Pending].
func (c *chain) Wait(ctx context.Context) (jobs.Result, error) {
	for {
		result, err := c.Pending.Wait(ctx)
		if err != nil {
			return result, err
		}
		whole, err := c.advance(result)
		if err == nil && whole != nil {
			whole, err = c.repeat(whole)
		}
		switch {
		case err != nil:
		case whole != nil:
			return *whole, nil
		case c.cancelled:
			return jobs.Unrun(&c.job, jobs.Cancelled, "the evaluation was stopped"), nil
		default:
			c.Saved()
			_, err = admit.Submit(ctx, func() (any, error) { return nil, c.start(ctx) })
		}
		if err != nil { // the batch tries again
			return jobs.Unrun(&c.job, jobs.Error, err.Error()), nil
		}
	}
}

// repeat returns the result, unless the sample has runs left: then it keeps the verdict, and starts over.
func (c *chain) repeat(whole *jobs.Result) (*jobs.Result, error) {
	if c.sample == nil || !whole.Status.IsVerdict() || len(c.sample.earlierRuns)+1 >= c.relay.run.Repeat {
		return whole, nil
	}
	verdict, err := c.relay.run.verdict(c.sample, whole)
	if len(c.sample.earlierRuns) > 0 {
		verdict = verdict.WithoutLog()
	}
	c.sample.earlierRuns = append(c.sample.earlierRuns, verdict)
	c.job, c.sum = c.first, nil
	return nil, err
}

// ended is a job whose result is at hand.
type ended struct {
	admit.Pending
	result jobs.Result
}

func (e ended) Wait(context.Context) (jobs.Result, error) { return e.result, nil }
func (ended) Cancel(context.Context) error                { return nil }
func (ended) Saved()                                      {}
