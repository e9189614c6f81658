package httpapi_test

import (
	"context"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// puppet is a worker's pool that echoes code, but holds a job whose code is "hold".
type puppet struct {
	fleettest.Pool
	// held receives each job that is held, cancelled its id if it is stopped; release lets one go.
	held      chan pool.Options
	cancelled chan string
	release   chan struct{}
}

func newPuppet() *puppet {
	p := &puppet{held: make(chan pool.Options, 64), cancelled: make(chan string, 64), release: make(chan struct{})}
	p.Slots = 8
	p.BeforeStart = func(_ context.Context, job jobs.Job, _ pool.Options) error {
		if job.RequireState && !slices.Contains(p.Keys(false), job.ScopeKey()) {
			return &jobs.FieldError{Field: "require_state", Reason: "no container"}
		}
		return nil
	}
	p.During = func(ctx context.Context, job jobs.Job, options pool.Options) error {
		if job.Code != "hold" {
			return nil
		}
		p.held <- options
		select {
		case <-p.release:
		case <-ctx.Done():
			p.cancelled <- job.ID
		}
		return nil
	}
	return p
}

// Submit rejects what the real pool would: a job that needs a container that is not there.
func (p *puppet) Submit(ctx context.Context, job jobs.Job, options pool.Options) consumer.Ticket {
	ticket := p.Pool.Submit(ctx, job, options)
	if result := ticket.Result(); strings.HasPrefix(result.Error, "require_state") {
		return rejected{ticket, jobs.Reject(&job, &jobs.FieldError{Field: "require_state", Reason: "no container"})}
	}
	return ticket
}

type rejected struct {
	consumer.Ticket
	result jobs.Result
}

func (r rejected) Result() jobs.Result { return r.result }

// builtImage is a pool that also has a sandbox "machine", and one built image of one tenant's.
type builtImage struct {
	*puppet
	tenant, image string
}

func withBuiltImage(p *puppet, tenant, image string) consumer.Pool {
	machine := jobs.DefaultPolicy("machine")
	machine.Profile = jobs.ProfileMachine
	p.Policies = []jobs.Policy{jobs.DefaultPolicy(jobs.DefaultSandbox), machine}
	return builtImage{p, tenant, image}
}

func (p builtImage) Methods(worker string) fleet.Table {
	table := p.puppet.Methods(worker)
	methods.Snapshots.Handle(table, func(context.Context, methods.SnapshotRef) ([]sandbox.Snapshot, error) { return nil, nil })
	methods.CopyImage.Handle(table, func(context.Context, methods.CopyImageRequest) (string, error) { return p.image, nil })
	methods.DescribeImage.Handle(table, func(_ context.Context, ref pool.ImageRef) (imageinfo.Description, error) {
		if ref.Tenant != p.tenant || ref.Image != p.image {
			return imageinfo.Description{}, fleet.ErrNotFound
		}
		return imageinfo.Description{ID: p.image}, nil
	})
	return table
}
