// Package service is what every front end calls: HTTP, MCP and the command line. It is written once for Redis
// ([Queue]) and once for a pool in the same process ([Embedded]), so that no front end asks which of them it has.
package service

import (
	"context"
	"errors"
	"sync"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
)

// ErrClosed ends the waits that outlast the service. The other errors that callers tell apart are package fleet's. A
// request that cannot be granted as it is written gives a [*jobs.FieldError].
var ErrClosed = producer.ErrClosed

// IsUnavailable reports whether the service did not answer in time, so that the
// same call may succeed later. Such an error's text is for operators only.
func IsUnavailable(err error) bool { return store.IsUnavailable(err) }

// NeedsRedisError is the embedded mode's answer to a call that it cannot serve.
type NeedsRedisError struct{ Feature string }

func (e *NeedsRedisError) Error() string { return e.Feature + " needs Redis" }

// Service is all that the two modes have in common, for a command that may open either and for the HTTP API, which
// offers all of it. Any other front end declares the few methods that it needs. A caller reaches nothing of another
// tenant's. Its methods are safe for concurrent use.
type Service interface {
	admit.Backend
	Jobs
	Batches
	Images
	Builds
	Leases
	Networks
	TemplateStore
	Usages
	// Sessions lists the caller's sessions and invocations.
	Sessions(ctx context.Context, caller Caller) ([]fleet.Session, error)
	// FindSession is for a front end that checks the session's tenant itself.
	FindSession(ctx context.Context, scopeKey string) (fleet.Session, error)
	// CloseSession is CloseScope, but does not wait out an outage.
	CloseSession(ctx context.Context, scopeKey string) error
	// Inside reaches the processes and files of the caller's session or invocation.
	Inside(caller Caller, scopeKey string) *inside.Session
	// InsideService is Inside for the machine of one of the session's services, if it names one.
	InsideService(caller Caller, scopeKey, service string) *inside.Session
	// Samples gives what the caller's session has lately used, oldest first.
	Samples(ctx context.Context, caller Caller, scopeKey string) ([]Sample, error)
	// Durable reports whether jobs and sessions outlast this process.
	Durable() bool
	// Ready returns nil while jobs can be accepted.
	Ready(ctx context.Context) error
	// Fleet is the operator's view of all workers and tenants, or nil if there is none.
	Fleet() *store.Store
}

// Jobs is the part of a [Service] that deals with single jobs.
type Jobs interface {
	// Run submits a job and waits for its result. If the context ends first, a job
	// with no id is cancelled. One with an id goes on, and the same request again
	// gives its result without running it twice.
	Run(ctx context.Context, request Request) (jobs.Result, error)
	// Detach submits a job and leaves it to the workers.
	Detach(ctx context.Context, request Request) (JobState, error)
	// Job looks a job up, after waiting for its end if asked to.
	Job(ctx context.Context, caller Caller, id string, wait bool) (JobState, error)
	// CancelJob stops a job, and then answers like Job.
	CancelJob(ctx context.Context, caller Caller, id string, wait bool) (JobState, error)
	// FollowJob opens a job's output. The caller drops what it returns.
	FollowJob(ctx context.Context, caller Caller, id string) (Follower, error)
}

// Batches is the part of a [Service] that deals with stored batches.
type Batches interface {
	CreateBatch(ctx context.Context, caller Caller, id string) (*store.Upload, error)
	ListBatches(ctx context.Context, caller Caller) ([]fleet.Batch, error)
	Batch(ctx context.Context, caller Caller, id string) (fleet.Batch, error)
	// BatchResults returns results in input order, up to the first job that is not done.
	BatchResults(ctx context.Context, caller Caller, id string, from, limit int) ([]jobs.Result, error)
	CancelBatch(ctx context.Context, caller Caller, id string) error
	DeleteBatch(ctx context.Context, caller Caller, id string) error
}

// Images is the part of a [Service] that deals with the images that jobs name.
type Images interface {
	Images(ctx context.Context, caller Caller, sandbox string, pull []string) ([]imageinfo.ImageStatus, error)
}

// The types that a service shares with package admit.
type (
	Caller  = admit.Caller
	Request = admit.Request
)

// JobState is how far a job has got.
type JobState struct {
	ID     string       `json:"id"`
	State  string       `json:"state" enum:"queued,running,done"`
	Status jobs.Status  `json:"status,omitempty" doc:"Set once it is done."`
	Result *jobs.Result `json:"result,omitempty" doc:"Set once it is done, for as long as the result is kept."`
}

func done(result *jobs.Result) JobState {
	return JobState{result.ID, string(fleet.Done), result.Status, result}
}

// Follower is a job's output.
type Follower interface {
	// Follow passes on the events after the one with the given id, and then
	// returns the result.
	Follow(ctx context.Context, after string, handle func(fleet.Event) error) (jobs.Result, error)
	Drop()
}

// awaitOwn waits for a job with no id, which nobody else can look up. If the context ends first it
// returns at once, and cancels the job in the background.
func awaitOwn(
	ctx context.Context, pending admit.Pending, discard bool, background *sync.WaitGroup,
) (jobs.Result, error) {
	result, err := pending.Wait(ctx)
	if err != nil && errors.Is(err, ctx.Err()) {
		background.Go(func() {
			if _, err := admit.Await(ctx, pending); err == nil {
				pending.Saved()
			} else if ticket, ok := pending.(Follower); ok {
				ticket.Drop()
			}
		})
	} else if err == nil && discard {
		pending.Saved()
	}
	return result, err
}
