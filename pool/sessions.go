package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/warmpool"
)

// ErrNoScope means that the session or invocation has no container in this pool.
var ErrNoScope = errors.New("the session has no container")

var errLeaseEnded = errors.New("the session's lease ended")

// ScopeInfo describes a session or invocation that has a container.
type ScopeInfo struct {
	Key, Sandbox, Container string
	Busy                    bool
	LastUsed                time.Time
	Tenant                  string
	Scope                   jobs.Scope
	Identity                jobs.Identity
	// Image is the image that the scope's first job named, if any.
	Image string
	// Lease is nil if the scope can be evicted.
	Lease *jobs.LeaseInfo
	// Grace is how long its container would outlive the pool.
	Grace time.Duration
}

// Scopes lists the sessions and invocations that have a container.
func (p *Pool) Scopes() (scopes []ScopeInfo) {
	for _, s := range p.openSandboxes() {
		for _, scope := range s.containers.Scopes() {
			scopes = append(scopes, s.describe(scope))
		}
	}
	return scopes
}

// Scope finds one of [Pool.Scopes] by its key.
func (p *Pool) Scope(scopeKey string) (ScopeInfo, error) {
	_, info, err := p.findScope(scopeKey)
	return info, err
}

func (p *Pool) findScope(scopeKey string) (*openSandbox, ScopeInfo, error) {
	for _, s := range p.openSandboxes() {
		if info, found := s.scope(scopeKey); found {
			return s, info, nil
		}
	}
	return nil, ScopeInfo{}, ErrNoScope
}

func (s *openSandbox) scope(key string) (_ ScopeInfo, found bool) {
	scope, found := s.containers.Scope(key)
	if !found {
		return ScopeInfo{}, false
	}
	return s.describe(scope), true
}

func (s *openSandbox) describe(scope warmpool.Scope[*pooledContainer]) ScopeInfo {
	c := scope.Container
	record := cmp.Or(c.scope.Load(), &scopeRecord{})
	info := ScopeInfo{
		Key: scope.Key, Sandbox: s.definition.Name, Container: c.ID(), Busy: scope.Busy, LastUsed: scope.LastUsed,
		Tenant: record.tenant, Scope: record.scope, Identity: record.identity, Grace: c.request.Grace, Image: c.request.Image,
	}
	if scope.Pinned {
		info.Lease = &jobs.LeaseInfo{
			Created: record.created, Expires: scope.Until.UTC(), Image: c.request.Image, Snapshot: c.request.Snapshot,
			Labels: maps.Clone(record.labels), Budget: c.request.Budget,
		}
	}
	return info
}

func (s *openSandbox) leaseEnd(lifetime limits.Seconds) time.Time {
	return time.Now().Add(cmp.Or(lifetime, s.definition.IdleSeconds).Duration())
}

// Extend sets a scope's lease to end lifetime from now, creating the lease if there was none. Zero
// means the sandbox's idle_seconds.
func (p *Pool) Extend(scopeKey string, lifetime limits.Seconds) (ScopeInfo, error) {
	if err := jobs.ValidateLifetime("lifetime_seconds", lifetime); err != nil {
		return ScopeInfo{}, err
	}
	s, _, err := p.findScope(scopeKey)
	if err != nil || !s.engine.Pin(scopeKey, s.leaseEnd(lifetime)) {
		return ScopeInfo{}, ErrNoScope
	}
	p.pasts.update(scopeKey, func(past *Past) { past.Created = true })
	return p.Scope(scopeKey)
}

// CloseScope removes the container of a session or invocation, named by its
// [jobs.Job.ScopeKey], once its running job has ended.
func (p *Pool) CloseScope(ctx context.Context, scopeKey string) (err error) {
	for _, containers := range p.allEngines() {
		err = cmp.Or(err, containers.CloseScope(ctx, scopeKey))
	}
	if err == nil {
		p.pasts.forget(scopeKey)
	}
	return err
}

// Abandon is like CloseScope, but leaves the container running for its Grace, if it has one, so
// that another pool can resume it.
func (p *Pool) Abandon(ctx context.Context, scopeKey string) (err error) {
	for _, containers := range p.allEngines() {
		err = cmp.Or(err, containers.Abandon(ctx, scopeKey))
	}
	return err
}

// Resume takes over a leased scope that another pool on the same engine left running; left is that
// pool's description of it. If a retry cannot help, the error is [sandbox.ErrNotResumable].
func (p *Pool) Resume(ctx context.Context, left ScopeInfo) error {
	if held, err := p.Scope(left.Key); err == nil && held.Container == left.Container {
		return nil
	}
	s, err := p.open(ctx, left.Sandbox)
	if err != nil {
		return err
	}
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if err := p.CloseScope(ctx, left.Key); err != nil {
		return err
	}
	container, request, err := s.Resume(ctx, left.Container)
	if err != nil {
		return fmt.Errorf("resuming a session: %w", err)
	}
	lease := cmp.Or(left.Lease, &jobs.LeaseInfo{})
	c := &pooledContainer{Container: container, request: request, announced: true}
	c.scope.Store(&scopeRecord{left.Tenant, left.Scope, left.Identity, lease.Created, lease.Labels})
	p.pasts.update(left.Key, func(past *Past) { *past = Past{Ran: true, Created: !lease.Expires.IsZero()} })
	return s.containers.Adopt(warmpool.Need[*pooledContainer]{Kind: s.kind(request), Key: left.Key, Tenant: left.Tenant}, c, lease.Expires)
}

// Interrupt implements [warmpool.Interruptible].
func (c *pooledContainer) Interrupt() { c.Container.Interrupt(errLeaseEnded) }

// noteEnding counts, records and logs the end of a scope's container. It is called under the warm
// pool's lock.
func (s *openSandbox) noteEnding(key string, c *pooledContainer, why warmpool.Ending) {
	if why == warmpool.Abandoned {
		c.LetGo()
	}
	s.endingsMu.Lock()
	s.endings[why]++
	s.endingsMu.Unlock()

	record := cmp.Or(c.scope.Load(), &scopeRecord{})
	s.pool.endings.add(ScopeEnding{key, s.definition.Name, record.tenant, record.identity, why})
	logger := s.pool.config.Logger.With("sandbox", s.definition.Name, "tenant", record.tenant, "session", record.identity.Session, "key", key)
	switch why {
	case warmpool.Evicted:
		logger.Warn("evicted a session to make room, so its files and processes are gone; lease it, or raise max_scopes or the memory allowance")
	case warmpool.Broken:
		if cause := c.Interruption(); cause != nil {
			logger = logger.With("error", cause)
		}
		logger.Warn("a session lost its container")
	case warmpool.Idle, warmpool.Expired:
		logger.Info("removed a session whose time had ended", "reason", string(why))
	default:
	}
}
