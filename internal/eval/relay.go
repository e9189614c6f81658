package eval

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// note is a job's metadata, which comes back with its result and never enters a container.
type note struct {
	TaskID string `json:"task_id"`
	Line   int    `json:"line"`
	// Key is the same for a sample in every run of the same command.
	Key        string       `json:"key,omitempty"`
	Part       int          `json:"part,omitempty"`
	Parts      int          `json:"parts,omitempty"`
	Token      string       `json:"token,omitempty"`
	Glance     bool         `json:"glance,omitempty"`
	MoreMemory limits.Bytes `json:"more_memory,omitzero"`
}

type metadata struct {
	Note note `json:"sandq_eval"`
}

func (n note) attach(job *jobs.Job) { job.Metadata, _ = json.Marshal(metadata{n}) }

// noteOf is zero for a job that is not a sample's.
func noteOf(written json.RawMessage) note {
	var found metadata
	_ = json.Unmarshal(written, &found)
	return found.Note
}

// relay lets a batch see one job for each sample, although a sample may take
// several: its cases may not fit in one, it may need more memory or time than
// it first got, or a detached batch may have run it already.
type relay struct {
	service.Backend
	// stored is nil unless a detached batch is being scored.
	stored *Stored
	// sequels holds, by key, a sequel for each sample that may have one.
	sequels sync.Map
}

// sequel returns the job that follows one with this result, or nil. The job
// replaces the last one unless it is the sample's next part.
type sequel func(last note, result *jobs.Result) (*jobs.Job, error)

// Submit implements [service.Backend].
func (r *relay) Submit(ctx context.Context, job jobs.Job, _ func(jobs.Chunk)) (service.Pending, error) {
	chain := &chain{relay: r, job: job, id: job.ID}
	if err := chain.start(ctx); err != nil {
		return nil, err
	}
	return chain, nil
}

// chain runs a sample's jobs one after another.
type chain struct {
	service.Pending // the current job's
	relay           *relay
	job             jobs.Job
	id              string
	started         int
	// sum has the parts that have ended.
	sum       *jobs.Result
	cancelled bool
}

func (c *chain) start(ctx context.Context) error {
	result, found, err := c.relay.stored.take(noteOf(c.job.Metadata))
	var pending service.Pending = ended{result: result}
	if !found && err == nil {
		job := c.job
		if c.started > 0 {
			job.ID = fmt.Sprintf("%s.%d", c.id, c.started)
		}
		pending, err = c.relay.Backend.Submit(ctx, job, nil)
	}
	if err == nil {
		c.Pending = pending
		c.started++
	}
	return err
}

// Cancel implements [service.Pending].
func (c *chain) Cancel(ctx context.Context) error {
	c.cancelled = true
	return c.Pending.Cancel(ctx)
}

// Wait implements [service.Pending].
func (c *chain) Wait(ctx context.Context) (jobs.Result, error) {
	for {
		result, err := c.Pending.Wait(ctx)
		if err != nil || !result.Status.IsVerdict() {
			return result, err
		}
		next, err := c.next(&result)
		switch {
		case err != nil:
		case next == nil:
			return joined(c.sum, result), nil
		case c.cancelled:
			return jobs.Unrun(&c.job, jobs.Cancelled, "the evaluation was stopped"), nil
		default:
			if noteOf(next.Metadata).Part > noteOf(c.job.Metadata).Part {
				c.sum = new(joined(c.sum, result))
			}
			// The rest of the job stays as the batch prepared it.
			c.job.Stdin, c.job.Tests, c.job.Metadata = next.Stdin, next.Tests, next.Metadata
			c.job.Budget.Memory = max(c.job.Budget.Memory, next.Budget.Memory)
			c.Saved()
			err = c.start(ctx)
		}
		if err != nil { // such as a full queue; the batch tries again
			return jobs.Unrun(&c.job, jobs.Error, err.Error()), nil
		}
	}
}

func (c *chain) next(result *jobs.Result) (*jobs.Job, error) {
	last := noteOf(c.job.Metadata)
	if last.MoreMemory > c.job.Budget.Memory && ranOutOfMemory(result) {
		again := c.job
		again.Budget.Memory = last.MoreMemory
		return &again, nil
	}
	if follow, found := c.relay.sequels.Load(last.Key); found {
		return follow.(sequel)(last, result)
	}
	return nil, nil
}

func ranOutOfMemory(result *jobs.Result) bool {
	return result.Status == jobs.OutOfMemory ||
		slices.ContainsFunc(result.Tests, func(test jobs.TestResult) bool { return test.Status == jobs.OutOfMemory })
}

// joined is the result that one job with the cases of both would have had.
func joined(earlier *jobs.Result, later jobs.Result) jobs.Result {
	if earlier == nil {
		return later
	}
	if earlier.Passed == nil || !*earlier.Passed {
		later.Outcome, later.Passed, later.Error = earlier.Outcome, earlier.Passed, earlier.Error
	}
	later.Tests = slices.Concat(earlier.Tests, later.Tests)
	later.Timing.RunMS += earlier.Timing.RunMS
	later.Usage.CPUMS += earlier.Usage.CPUMS
	return later
}

// ended is a job whose result is at hand.
type ended struct {
	service.Pending
	result jobs.Result
}

func (e ended) Wait(context.Context) (jobs.Result, error) { return e.result, nil }
func (ended) Cancel(context.Context) error                { return nil }
func (ended) Saved()                                      {}
