package admit

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// cancelGrace bounds the wait for a cancelled job's result.
const cancelGrace = 5 * time.Second

// Fleet is what a window needs to know of the workers.
type Fleet interface {
	// Policy is what the named sandbox grants; with no slots, that is only what it last granted, or the default.
	// The error for a sandbox that cannot exist is a [*jobs.FieldError].
	Policy(ctx context.Context, sandbox string) (jobs.Policy, error)
	// Slots is how many jobs of the sandbox can run at once; zero means that no worker serves it.
	Slots(ctx context.Context, sandbox string) (int, error)
	// Capacities says which workers serve each sandbox, and so which sandboxes share slots.
	Capacities(ctx context.Context) (Capacities, error)
}

// Capacities is each worker's capacity, by sandbox and then by worker id.
type Capacities = map[string]map[string]fleet.Capacity

// Backend runs jobs for a caller that waits for them. Its methods are safe for concurrent use.
type Backend interface {
	Fleet
	Submitter
	// AwaitImage returns once a worker of the sandbox has one of its allowed images, or has failed to pull it. The
	// pull holds no slot.
	AwaitImage(ctx context.Context, sandbox, image string) error
	// CloseScope removes the container of a session or invocation, by its [jobs.Job.ScopeKey].
	CloseScope(ctx context.Context, scopeKey string) error
	// ReportBatch tells the fleet how much of a batch is yet to come, and learns whether somebody has cancelled it.
	ReportBatch(ctx context.Context, progress Progress) (cancelled bool, err error)
	// Close releases everything; an embedded pool removes its containers.
	Close() error
}

// Submitter takes jobs.
type Submitter interface {
	// Submit starts the job's clock and returns without waiting for it. Jobs of
	// one scope run in the order in which Submit returned. A job that is
	// invalid or asks for too much gets a rejected result; an error means that
	// the job was not accepted. The context bounds the submission alone.
	// onOutput, if not nil, receives live output before Wait returns, and must not block.
	Submit(ctx context.Context, job jobs.Job, onOutput func(jobs.Chunk)) (Pending, error)
}

// Pending is a submitted job.
type Pending interface {
	// Wait returns the final result. If the context ends first, the job goes on.
	Wait(ctx context.Context) (jobs.Result, error)
	// Cancel stops the job; Wait then returns its result.
	Cancel(ctx context.Context) error
	// Saved says that nobody will ask for the result again.
	Saved()
}

// Caller is an authenticated client.
type Caller struct {
	Tenant string
	// MaxInFlight bounds the tenant's unfinished jobs; zero does not.
	MaxInFlight int
	Quota       fleet.Quota
	// Shares means that there are other tenants, for whom this one leaves room wherever it has no quota.
	Shares bool
	// Patience is how long a call waits for Redis; the default is 10 seconds.
	Patience time.Duration
}

// Request is a job, and what its caller wants of it.
type Request struct {
	Caller Caller
	Job    jobs.Job
	// Live stores output as it comes, for those who follow the job.
	Live bool
	// OnOutput, if set, receives live output while Run waits, and must not block.
	OnOutput func(jobs.Chunk)
	// Discard drops the result soon after Run has returned it.
	Discard bool
	// Hold, if set, is called if the job may stay in memory after Run has returned.
	// What it returns is called when the job has gone.
	Hold func() (release func())
}

// Progress describes a batch that its producer admits through a window.
type Progress struct {
	Batch, Sandbox string
	// Unadmitted counts the jobs that have not been submitted, if known.
	Unadmitted int
	// Ended is set in the last report; with Cancelled, whatever is left of the
	// batch in the queue is cancelled too.
	Ended, Cancelled bool
}

// Await waits for the job's result. If the context ends first, it cancels the
// job, and the result says how far the job got.
func Await(ctx context.Context, pending Pending) (jobs.Result, error) {
	result, err := pending.Wait(ctx)
	if err == nil || ctx.Err() == nil {
		return result, err
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelGrace)
	defer stop()
	err = pending.Cancel(ctx)
	if err == nil {
		result, err = pending.Wait(ctx)
	}
	if err != nil {
		return result, fmt.Errorf("the job's cancellation was not confirmed: %w", err)
	}
	return result, nil
}

// NoWorker says what to do about a sandbox with no slots.
func NoWorker(sandbox string) string {
	return fmt.Sprintf("no worker serves sandbox %q; start `worker` with the same --redis and --instance, "+
		"and that sandbox in its configuration. Jobs wait until their timeout", sandbox)
}

// Run submits the job and awaits it.
func Run(ctx context.Context, backend Submitter, job jobs.Job, onOutput func(jobs.Chunk)) (jobs.Result, error) {
	pending, err := backend.Submit(ctx, job, onOutput)
	if err != nil {
		return jobs.Result{}, err
	}
	return Await(ctx, pending)
}
