package pool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

const (
	defaultSnapshotLifetime limits.Seconds = 24 * 3600
	// snapshotExpiryInterval is how often expired snapshots are removed.
	snapshotExpiryInterval = time.Minute
)

const errSnapshotCancelled = fleet.Conflict("the snapshot was deleted before it was ready")

// pendingSnapshot is one that is being taken, or waits for its session's running job.
type pendingSnapshot struct {
	sandbox.Snapshot
	tenant string
	cancel context.CancelCauseFunc
	done   chan struct{}
}

// SaveSnapshot saves the files of a machine's session or invocation, waiting for its running job to
// end first. A zero lifetime means a day. Meanwhile the snapshot is listed, and deleting it cancels it. If the
// context or the session ends first, nothing is left.
func (p *Pool) SaveSnapshot(ctx context.Context, key string, lifetime limits.Seconds) (sandbox.Snapshot, error) {
	return p.SaveSnapshotOnce(ctx, key, lifetime, "")
}

// SaveSnapshotOnce is [Pool.SaveSnapshot] for a caller who may ask again, with the same random token, if the
// answer is lost. It then gets the same snapshot.
func (p *Pool) SaveSnapshotOnce(
	ctx context.Context, key string, lifetime limits.Seconds, token string,
) (none sandbox.Snapshot, _ error) {
	if err := jobs.ValidateLifetime("lifetime_seconds", lifetime); err != nil {
		return none, err
	}
	s, record := p.sessions.find(key)
	if record.State != sessions.Running {
		return none, ErrNoSession
	}
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return none, err
	}
	defer leave()
	how := sandbox.Saving{
		ID: s.sandbox.SnapshotID(cmp.Or(token, rand.Text())), Tenant: record.Tenant,
		Lifetime: cmp.Or(lifetime, defaultSnapshotLifetime).Duration(),
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	now := time.Now().UTC().Truncate(time.Millisecond)
	pending := &pendingSnapshot{tenant: how.Tenant, cancel: cancel, done: make(chan struct{})}
	pending.Snapshot = sandbox.Snapshot{
		ID: how.ID, Sandbox: record.Sandbox, State: sandbox.SnapshotSaving, Created: now, Expires: now.Add(how.Lifetime),
	}
	for {
		earlier, taken := p.pendingSnapshots.LoadOrStore(how.ID, pending)
		if !taken {
			break
		}
		if err := earlier.(*pendingSnapshot).await(ctx); err != nil {
			return none, err
		}
	}
	defer close(pending.done)
	defer p.pendingSnapshots.Delete(how.ID)
	snapshot, err := s.saveSnapshot(ctx, how)
	if errors.Is(context.Cause(ctx), errSnapshotCancelled) {
		return none, errSnapshotCancelled
	}
	return snapshot, err
}

func (s *session) saveSnapshot(ctx context.Context, how sandbox.Saving) (sandbox.Snapshot, error) {
	snapshot, err := s.sandbox.Snapshot(ctx, how.Tenant, how.ID)
	if !errors.Is(err, sandbox.ErrNoSnapshot) {
		return snapshot, err
	}
	hold, err := s.sandbox.containers.Acquire(ctx, warmpool.Need[*pooledContainer]{
		Session: s, MustExist: true, Tenant: how.Tenant,
	})
	if errors.Is(err, warmpool.ErrGone) {
		return snapshot, ErrNoSession
	} else if err != nil {
		return snapshot, err
	}
	defer hold.Release(true)
	snapshot, err = s.sandbox.withRoom(ctx, func() (sandbox.Snapshot, error) { return hold.Container.Save(ctx, how) })
	if err != nil && !hold.Container.Alive() {
		return snapshot, ErrNoSession
	}
	return snapshot, err
}

func (pending *pendingSnapshot) await(ctx context.Context) error {
	select {
	case <-pending.done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Snapshots lists a tenant's snapshots, the newest first, with those that are still being taken.
func (p *Pool) Snapshots(ctx context.Context, tenant string) (all []sandbox.Snapshot, _ error) {
	for _, value := range p.pendingSnapshots.Range {
		if pending := value.(*pendingSnapshot); pending.tenant == tenant {
			all = append(all, pending.Snapshot)
		}
	}
	pending := slices.Clone(all)
	err := p.eachMachine(ctx, func(machine *sandbox.Sandbox) error {
		some, err := machine.Snapshots(ctx, tenant)
		all = append(all, slices.DeleteFunc(some, func(ready sandbox.Snapshot) bool {
			return slices.ContainsFunc(pending, func(other sandbox.Snapshot) bool { return other.ID == ready.ID })
		})...)
		return err
	})
	slices.SortFunc(all, func(a, b sandbox.Snapshot) int { return b.Created.Compare(a.Created) })
	return all, err
}

// DeleteSnapshot deletes or cancels one of the tenant's snapshots, or fails with [sandbox.ErrNoSnapshot].
func (p *Pool) DeleteSnapshot(ctx context.Context, tenant, id string) error {
	outcome := sandbox.ErrNoSnapshot
	if value, found := p.pendingSnapshots.Load(id); found && value.(*pendingSnapshot).tenant == tenant {
		value.(*pendingSnapshot).cancel(errSnapshotCancelled)
		outcome = value.(*pendingSnapshot).await(ctx) // it may get ready even so
	}
	err := p.eachMachine(ctx, func(machine *sandbox.Sandbox) error {
		manifest, err := machine.Manifest(ctx, tenant, id)
		if err == nil && manifest.Kind != sandbox.KindSession {
			outcome, err = nil, machine.DeleteSnapshot(ctx, tenant, id)
		}
		if errors.Is(err, sandbox.ErrNoSnapshot) {
			return nil
		}
		return err
	})
	return cmp.Or(err, outcome)
}

// eachMachine visits every machine sandbox, opening it if need be: it may hold snapshots from an
// earlier process.
func (p *Pool) eachMachine(ctx context.Context, visit func(*sandbox.Sandbox) error) error {
	for i := range p.config.Sandboxes {
		if definition := &p.config.Sandboxes[i]; definition.Profile == jobs.ProfileMachine {
			machine, err := p.Open(ctx, definition.Name)
			if err == nil {
				err = visit(machine)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// keepExpiringSnapshots removes expired snapshots in the background, until the pool closes.
func (p *Pool) keepExpiringSnapshots(opened *sandbox.Sandbox) {
	ctx, leave, err := p.enter(context.Background())
	if err != nil {
		return
	}
	go func() {
		defer leave()
		// Only a machine starts at once: a command that runs one job should not pay for this.
		due := opened.Definition().Profile == jobs.ProfileMachine
		for ; due || fleet.Sleep(ctx, snapshotExpiryInterval); due = false {
			if err := opened.ExpireSnapshots(ctx); err != nil && ctx.Err() == nil {
				p.config.Logger.Warn("could not remove expired snapshots", "error", err)
			}
		}
	}()
}

// startFromSnapshot makes a new session inherit the image, budget and environment of the session that
// its snapshot was taken from.
func (r *run) startFromSnapshot(ctx context.Context, request *sandbox.Request) error {
	request.Snapshot = r.job.Lease.Snapshot
	if request.Snapshot == "" {
		return nil
	}
	snapshot, err := r.sandbox.Snapshot(ctx, r.job.Tenant, request.Snapshot)
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		return refuse("lease.snapshot",
			"sandbox %q has no such snapshot: it has expired or was deleted, or no worker runs on an engine that has it",
			r.job.Sandbox)
	} else if err != nil {
		return err
	}
	source, ceiling := &snapshot.Source, r.sandbox.policy.Budget
	request.Image, request.Environment = source.Image, source.Environment+request.Environment
	ceiling.Memory = r.sandbox.policy.MaxMemory()
	if source.Budget.Within(ceiling) == nil {
		request.Budget = r.job.Budget.Or(source.Budget).Or(request.Budget)
	}
	return nil
}
