package fleet

import (
	"context"

	"github.com/sandq/sandq/internal/store"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

// Pool is what a worker needs of a [pool.Pool]; see [Over].
type Pool interface {
	Submit(ctx context.Context, job jobs.Job, options pool.Options) Ticket
	CloseScope(ctx context.Context, scopeKey string) error
	Ping(ctx context.Context) error
	Stats() pool.Stats
	Offers() []store.Offer
	Engines() []store.Engine
	// ScopeKeys lists the sessions and invocations that have a container.
	ScopeKeys() []string
	// Methods returns, in a new map, the requests that operators may send.
	Methods() map[string]store.Method
	// Tend removes dead workers' containers until the context ends.
	Tend(ctx context.Context, st *store.Store)
}

// Ticket is a job in the pool.
type Ticket interface {
	Result() jobs.Result
	Freed() <-chan struct{}
}
