package pool

import (
	"context"
	"errors"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/sandbox"
)

// Peers are the other pools of a fleet, whose engines may have snapshots that this pool's lack.
type Peers interface {
	// Fetch returns once the sandbox's engine has the tenant's snapshot, or fails with [sandbox.ErrNoSnapshot].
	// It calls waiting before a transfer.
	Fetch(ctx context.Context, to *sandbox.Sandbox, tenant, id string, waiting func() (done func())) error
	// Holds reports whether any engine has it.
	Holds(ctx context.Context, sandbox, tenant, id string) (bool, error)
}

// SetPeers must be called before the first job, if at all.
func (p *Pool) SetPeers(peers Peers) { p.config.peers = peers }

// Fetch returns once the sandbox's engine has the tenant's snapshot, or fails with [sandbox.ErrNoSnapshot].
func (p *Pool) Fetch(ctx context.Context, name, tenant, id string) error {
	opened, err := p.Open(ctx, name)
	switch {
	case err != nil:
		return err
	case p.config.peers != nil:
		return p.config.peers.Fetch(ctx, opened, tenant, id, func() func() { return func() {} })
	}
	_, err = opened.Manifest(ctx, tenant, id)
	return err
}

// Holds reports whether [Pool.Fetch] would find the snapshot. It moves nothing.
func (p *Pool) Holds(ctx context.Context, name, tenant, id string) (bool, error) {
	if p.config.peers != nil {
		return p.config.peers.Holds(ctx, name, tenant, id)
	}
	err := p.Fetch(ctx, name, tenant, id)
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		return false, nil
	}
	return err == nil, err
}

// snapshotID is that of the snapshot or built image that the job names, if any.
func (r *run) snapshotID() string {
	if r.job.Lease != nil && r.job.Lease.Snapshot != "" {
		return r.job.Lease.Snapshot
	}
	return imageinfo.SnapshotOf(r.job.Image)
}

// fetchSnapshot leaves the refusal of one that nobody has to the start of the job's container.
func (r *run) fetchSnapshot(ctx context.Context, waiting func() func()) error {
	p, id := r.sandbox.pool, r.snapshotID()
	if p.config.peers == nil || id == "" {
		return nil
	}
	if s, _ := p.sessions.find(r.scopeKey); s != nil {
		return nil
	}
	err := p.config.peers.Fetch(ctx, r.sandbox.Sandbox, r.job.Tenant, id, waiting)
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		return nil
	}
	return err
}
