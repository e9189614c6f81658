// Package backend lets a command run jobs without caring whether they go
// through Redis or to a pool in its own process.
package backend

import (
	"context"

	"github.com/sandq/sandq/jobs"
)

// Backend runs jobs. Its methods are safe for concurrent use.
type Backend interface {
	// Submit starts the job's clock and returns without waiting for it. Jobs of
	// one scope run in the order in which Submit returned. A job that is
	// invalid or asks for too much gets a rejected result; an error means that
	// the job was not accepted. The context bounds the submission alone.
	// onOutput, if not nil, receives live output before Wait returns.
	Submit(ctx context.Context, job jobs.Job, onOutput func(jobs.Chunk)) (Pending, error)
	// Policy is what the named sandbox grants.
	Policy(ctx context.Context, sandbox string) (jobs.Policy, error)
	// Slots is how many jobs of the sandbox can run at once; zero means that
	// no worker serves it.
	Slots(ctx context.Context, sandbox string) (int, error)
	// CloseScope removes the container of a session or invocation, by its
	// [jobs.Job.ScopeKey].
	CloseScope(ctx context.Context, scopeKey string) error
	// Close releases everything; an embedded pool removes its containers.
	Close() error
}

// Pending is a submitted job.
type Pending interface {
	// Wait returns the final result. If the context ends first, the job goes on.
	Wait(ctx context.Context) (jobs.Result, error)
	// Cancel stops the job; Wait then returns its result.
	Cancel(ctx context.Context) error
}
