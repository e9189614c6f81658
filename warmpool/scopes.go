package warmpool

import (
	"context"
	"time"
)

// Ending says why a retained scope lost its container.
type Ending string

// The reasons for which a scope ends.
const (
	Closed  Ending = "closed"
	Evicted Ending = "evicted"
	Idle    Ending = "idle"
	// Expired means that the time given to [Pool.Pin] has passed.
	Expired Ending = "expired"
	Broken  Ending = "broken"
	// Abandoned means that the pool is closing, or was told to [Pool.Abandon] the scope.
	Abandoned Ending = "abandoned"
)

// Interruptible is a [Container] whose running work can be aborted, so that its holder releases it.
type Interruptible interface {
	// Interrupt is called, under the pool's lock, when a scope has [Expired] while in use.
	Interrupt()
}

// Pin keeps a scope from being evicted, and has it removed at the given time rather than when it is
// idle. It reports false if the scope is gone, dead or already expired.
func (p *Pool[C]) Pin(key string, until time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.scope(key)
	if e == nil || e.state != ready || e.overdue() || !e.container.Alive() {
		return false
	}
	e.pinned, e.until = true, until
	return true
}

func (e *entry[C]) overdue() bool { return !e.until.IsZero() && !time.Now().Before(e.until) }

// Adopt adds an already running container as a pinned scope, even if that exceeds the limits. With
// a zero until, it ends after [Rules].ScopeIdle unused.
func (g *Group[C]) Adopt(need Need[C], container C, until time.Time) error {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return ErrClosed
	}
	p.entries = append(p.entries, &entry[C]{
		group: g, kind: need.Kind, container: container, state: ready, key: need.Key, tenant: need.Tenant,
		retained: true, used: true, pinned: true, until: until, lastUsed: time.Now(),
	})
	p.announce()
	return nil
}

// CloseScope removes a retained scope's container, first waiting for it to be released.
func (p *Pool[C]) CloseScope(ctx context.Context, key string) error {
	return p.endScope(ctx, key, Closed)
}

// Abandon is like CloseScope, but reports the ending as [Abandoned]: the scope may go on elsewhere.
func (p *Pool[C]) Abandon(ctx context.Context, key string) error {
	return p.endScope(ctx, key, Abandoned)
}

func (p *Pool[C]) endScope(ctx context.Context, key string, why Ending) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e := p.scope(key); e != nil && e.state != gone && e.key == key; {
		if e.available() {
			p.evict(e, why)
		}
		if err := p.await(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Room is how many more scopes of the kind could be pinned, assuming that idle ones use little memory.
func (g *Group[C]) Room(kind Kind[C]) int {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	return g.roomToPin(kind)
}

// roomToPin counts only what pinned scopes hold, since all else can be evicted or waited for.
func (g *Group[C]) roomToPin(kind Kind[C]) int {
	p := g.pool
	if p.pinnedMemory()+kind.Footprint > p.config.Allowance {
		return 0
	}
	return max(0, g.rules.MaxScopes-g.pinned())
}

func (g *Group[C]) pinned() int {
	return g.pool.count(func(e *entry[C]) bool { return e.group == g && e.pinned && e.state <= ready })
}
