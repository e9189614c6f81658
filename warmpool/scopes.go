package warmpool

import (
	"context"
	"time"
)

// Ending says why a retained scope lost its container.
type Ending string

// The endings.
const (
	Closed  Ending = "closed"
	Evicted Ending = "evicted"
	Idle    Ending = "idle"
	// Expired is the end of the time for which a scope was pinned.
	Expired Ending = "expired"
	Broken  Ending = "broken"
	// Abandoned means that the pool is closing, or was told to [Pool.Abandon] the scope.
	Abandoned Ending = "abandoned"
)

// Interruptible is a [Container] whose user can be made to release it.
type Interruptible interface {
	// Interrupt is called, under the pool's lock, when a leased scope has [Expired].
	Interrupt()
}

// Pin keeps a scope from being evicted, and has it removed at the given time
// rather than when it is idle. It reports false if the scope has gone, or is due to.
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

// Adopt adds a pinned scope whose container is running already, so it counts
// whether or not there is room. A zero until leaves it to idle out.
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

// CloseScope removes a retained scope's container, once it is not leased.
func (p *Pool[C]) CloseScope(ctx context.Context, key string) error {
	return p.endScope(ctx, key, Closed)
}

// Abandon is CloseScope for a scope that its caller still wants.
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

// Room is how many more scopes of the kind could be pinned, if each stayed small while idle.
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
