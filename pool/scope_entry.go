package pool

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/warmpool"
)

// scopeRecord says whose session or invocation a box is. It is replaced, never changed.
type scopeRecord struct {
	tenant   string
	scope    jobs.Scope
	identity jobs.Identity
	created  time.Time
	labels   map[string]string
}

func (r *run) past() Past {
	if r.options.Past != nil {
		return *r.options.Past
	}
	return r.site.pool.pasts.get(r.scopeKey)
}

// useScopesImage has a job that names no image compiled in that of its scope.
func (r *run) useScopesImage() {
	if r.job.Image != "" || r.source.compiler == nil || !r.job.Scope.Retained() {
		return
	}
	if scope, found := r.site.containers.Scope(r.scopeKey); found {
		r.job.Image = scope.Container.request.Image
	}
}

// openScope makes a new container the job's scope's.
func (r *run) openScope(b *box) {
	identity := r.job.Identity
	if r.job.Scope == jobs.ScopeSession {
		identity.Invocation = ""
	}
	b.scope.Store(&scopeRecord{tenant: r.job.Tenant, scope: r.job.Scope, identity: identity, created: time.Now().UTC()})
	b.NameAfter(identity.Session)
	past := r.past()
	// Whoever leases a scope is told whether it is new.
	b.lossUntold = past.Ran && !past.Seen && r.job.Lease == nil
	r.result.StateLost = r.result.StateLost || past.Ran
}

// enterScope comes before the job's first step in its scope's container.
func (r *run) enterScope(b *box) error {
	job := &r.job
	if b.lossUntold && job.RequireState {
		b.lossUntold = false
		return refuse("require_state", "the %s lost its container, and the present one has had no job", job.Scope)
	}
	r.result.StateLost = r.result.StateLost || b.lossUntold
	b.lossUntold = b.lossUntold && job.StartOnly

	if lease := job.Lease; lease != nil {
		if lease.Labels != nil {
			record := *b.scope.Load()
			record.labels = lease.Labels
			b.scope.Store(&record)
		}
		if !r.site.engine.Pin(r.scopeKey, r.site.leaseEnd(lease.LifetimeSeconds)) {
			return errLeaseEnded
		}
	}
	r.site.pool.pasts.update(r.scopeKey, func(past *Past) { *past = Past{Ran: true, Created: past.Created || job.Lease != nil} })
	if r.options.OnLease == nil || (job.Lease == nil && b.announced) {
		return nil
	}
	if info, _ := r.site.scope(r.scopeKey); info.Lease != nil {
		if err := r.options.OnLease(info); err != nil {
			return err
		}
	}
	b.announced = true
	return nil
}

func (r *run) refuseLostScope() error {
	past := r.past()
	if past.Ran {
		r.site.pool.pasts.update(r.scopeKey, func(past *Past) { past.Seen = true })
	}
	if past.Created {
		return refuse("require_state", "the %s's lease has ended, or its container was lost; create it again, or close it", r.job.Scope)
	}
	return refuse("require_state", "the %s has no container: it is new, or was closed, evicted, idle for too long or lost with its worker", r.job.Scope)
}

// awaitRoom opens the job's scope once leased ones leave room. The job holds no slot
// meanwhile, or the sessions that it waits for could not finish.
func (r *run) awaitRoom(ctx context.Context) error {
	need, err := r.programNeed(ctx)
	if err != nil {
		return err
	}
	need.NoWait, r.awaitingRoom = false, true
	startup := r.result.Timing.StartupMS
	err = r.acquire(ctx, need)
	r.result.Timing.StartupMS, r.result.Timing.QueueMS = startup, milliseconds(time.Since(r.enqueued))
	if err != nil {
		return err
	}
	if r.awaitingRoom = false; !r.lease.Reused {
		r.openedAhead = r.lease.Container
	}
	if lease := r.job.Lease; lease != nil && !r.lease.Reused { // in case the job never gets a slot
		r.site.engine.Pin(r.scopeKey, time.Now().Add(r.job.TimeoutSeconds.Duration()))
	}
	r.release()
	return nil
}

// lacksRoom reports whether the job should wait for room, and then try again.
func (r *run) lacksRoom(err error) bool {
	if !errors.Is(err, warmpool.ErrNoRoom) {
		return false
	}
	if r.options.OnNoRoom != nil {
		r.options.OnNoRoom()
	}
	return r.options.OnNoRoom == nil
}
