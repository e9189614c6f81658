// Package fleettest takes execution out of a worker, for tests and measurements of everything
// between a producer and a pool.
package fleettest

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// Pool is a [consumer.Pool] that runs nothing: a job's code comes back as its stdout.
type Pool struct {
	Slots int
	// Policies default to one built-in sandbox, and MaxScopes to 8.
	Policies  []jobs.Policy
	MaxScopes int
	// BeforeStart and During, if set, are called on either side of a job's start.
	// An error from either ends the job with status error.
	BeforeStart, During func(context.Context, jobs.Job, pool.Options) error
	// Scrub, if set, is called between a job's result and the freeing of its slot.
	Scrub func()
	// Stdout, if set, is every job's output.
	Stdout string
	// HasImages are the images that it claims to have.
	HasImages []string
	// Fault, if set, is what Ping returns.
	Fault func() error

	mu      sync.Mutex
	records map[string]sessions.Record
}

type ticket struct {
	result jobs.Result
	freed  chan struct{}
}

func (t *ticket) Result() jobs.Result    { return t.result }
func (t *ticket) Freed() <-chan struct{} { return t.freed }

// Submit returns once the job has its result.
func (p *Pool) Submit(ctx context.Context, job jobs.Job, options pool.Options) consumer.Ticket {
	t := &ticket{result: jobs.Unrun(&job, jobs.Succeeded, ""), freed: make(chan struct{})}
	offers := p.Offers()
	policy := offers[slices.IndexFunc(offers, func(o fleet.Offer) bool { return o.Policy.Sandbox == job.Sandbox })].Policy
	if job, err := policy.Resolve(job); err != nil {
		t.result = jobs.Reject(&job, err)
	} else if err := p.run(ctx, job, options, &t.result); ctx.Err() != nil {
		t.result.Status = jobs.Cancelled
	} else if err != nil {
		t.result.Status, t.result.Error = jobs.Error, err.Error()
	}
	if p.Scrub == nil {
		close(t.freed)
	} else {
		go func() { p.Scrub(); close(t.freed) }()
	}
	return t
}

func (p *Pool) run(ctx context.Context, job jobs.Job, options pool.Options, result *jobs.Result) error {
	result.Timing.QueueMS = options.Waited.Seconds() * 1000
	if p.BeforeStart != nil {
		if err := p.BeforeStart(ctx, job, options); err != nil {
			return err
		}
	}
	if options.Placement != nil {
		if err := p.enter(&job, options, result); err != nil {
			return err
		}
	}
	if options.OnStart != nil {
		if err := options.OnStart(); err != nil {
			return err
		}
	}
	result.Started, result.Stdout = true, cmp.Or(p.Stdout, job.Code+job.Stdin)
	if p.During != nil {
		return p.During(ctx, job, options)
	}
	return nil
}

// Ping returns the Fault.
func (p *Pool) Ping(context.Context) error {
	if p.Fault == nil {
		return nil
	}
	return p.Fault()
}

// Offers lists the Policies.
func (p *Pool) Offers() (offers []fleet.Offer) {
	policies := p.Policies
	if policies == nil {
		policies = []jobs.Policy{jobs.DefaultPolicy(jobs.DefaultSandbox)}
	}
	for _, policy := range policies {
		offers = append(offers, fleet.Offer{Policy: policy, MaxScopes: cmp.Or(p.MaxScopes, 8)})
	}
	return offers
}

// Stats has only the slots, and the room for sessions.
func (p *Pool) Stats() pool.Stats {
	stats := pool.Stats{Slots: cmp.Or(p.Slots, 1), Sandboxes: map[string]pool.SandboxStats{}}
	for _, offer := range p.Offers() {
		stats.Sandboxes[offer.Policy.Sandbox] = pool.SandboxStats{Room: offer.MaxScopes}
	}
	return stats
}

// Engines is empty.
func (p *Pool) Engines() []fleet.Engine { return nil }

// Sandboxes is empty.
func (p *Pool) Sandboxes() []*sandbox.Sandbox { return nil }

// SetPeers does nothing: the pool has no snapshots.
func (p *Pool) SetPeers(pool.Peers) {}

// Methods lists HasImages, pulls nothing, and finds no container.
func (p *Pool) Methods(string) fleet.Table {
	table := fleet.Table{}
	fleet.Images.Handle(table, func(_ context.Context, asked fleet.ImagesRequest) ([]imageinfo.ImageStatus, error) {
		for _, offer := range p.Offers() {
			err := offer.Policy.CheckImages(asked.Pull)
			if err != nil && offer.Policy.Sandbox == asked.Sandbox {
				return nil, err
			}
		}
		var statuses []imageinfo.ImageStatus
		for _, image := range p.HasImages {
			statuses = append(statuses, imageinfo.ImageStatus{Image: image, State: imageinfo.Ready})
		}
		return statuses, nil
	})
	methods.Inside.Handle(table, func(context.Context, methods.InsideRequest) (methods.Frames, error) {
		return methods.Frames{}, fleet.ErrNotFound
	})
	return table
}

// Reap finds nothing.
func (p *Pool) Reap(context.Context, func(string) bool) (int, error) { return 0, nil }

// TakeSpent has nothing, since nothing runs.
func (p *Pool) TakeSpent() fleet.Spending { return nil }
