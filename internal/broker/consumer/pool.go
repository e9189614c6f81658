package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// Pool is what a worker needs of a [pool.Pool]; see [Over].
type Pool interface {
	Submit(ctx context.Context, job jobs.Job, options pool.Options) Ticket
	Ping(ctx context.Context) error
	Stats() pool.Stats
	TakeSpent() fleet.Spending
	Offers() []fleet.Offer
	Engines() []fleet.Engine
	Methods(worker string) fleet.Table
	Sandboxes() []*sandbox.Sandbox
	SetPeers(peers pool.Peers)
	// Reap removes the containers of workers that are not alive.
	Reap(ctx context.Context, alive func(worker string) bool) (removed int, err error)
	// Discard removes a container that no worker holds, with its services. One that has gone is no error.
	Discard(ctx context.Context, container string) error

	Keys(ended bool) []string
	Record(key string) sessions.Record
	Extend(ctx context.Context, key string, until time.Time) error
	LeaseForMove(ctx context.Context, key string) error
	ExpectJobs(keys []string)
	ExpireUpTo(horizon time.Time)
	CloseSession(ctx context.Context, key string, epoch int64) error
	LetGo(ctx context.Context, key string, epoch int64) error
	Resume(ctx context.Context, record sessions.Record) error
	Save(ctx context.Context, key string, epoch int64) error
	DiscardSaved(ctx context.Context, sandbox, tenant, id string) error
}

// Ticket is a job in the pool.
type Ticket interface {
	Result() jobs.Result
	Freed() <-chan struct{}
}

// Over adapts a pool, which must not be lazy.
func Over(p *pool.Pool) Pool { return dockerPool{p} }

type dockerPool struct{ *pool.Pool }

func (p dockerPool) Submit(ctx context.Context, job jobs.Job, options pool.Options) Ticket {
	return p.Pool.Submit(ctx, job, options)
}

func (p dockerPool) Offers() (offers []fleet.Offer) {
	for _, s := range p.Sandboxes() {
		offers = append(offers, fleet.Offer{
			Policy: s.Policy(), MaxScopes: s.Definition().MaxScopes, Engine: s.EngineKey(), FormerEngine: s.FormerEngineKey(),
		})
	}
	return offers
}

func (p dockerPool) Engines() (engines []fleet.Engine) {
	for _, s := range methods.OnePerEngine(p.Pool) {
		engine := s.Engine()
		engines = append(engines, fleet.Engine{
			Product: engine.Product, ID: engine.ID, Version: engine.Version, CPUs: engine.CPUs, Memory: engine.Memory,
		})
	}
	return engines
}

func (p dockerPool) Discard(ctx context.Context, container string) error {
	for _, s := range methods.OnePerEngine(p.Pool) {
		if err := s.RemoveContainer(ctx, container); !errors.Is(err, sandbox.ErrNoContainer) {
			return err
		}
	}
	return nil
}

func (p dockerPool) Reap(ctx context.Context, alive func(string) bool) (total int, err error) {
	for _, s := range methods.OnePerEngine(p.Pool) {
		removed, failure := s.Reap(ctx, alive)
		total, err = total+removed, errors.Join(err, failure)
	}
	return total, err
}

func (p dockerPool) Methods(worker string) fleet.Table { return methods.Over(p.Pool, worker) }
