package warmpool

import (
	"time"

	"github.com/sandq/sandq/limits"
)

// Counts describes a group.
type Counts struct {
	// Spares and Shared count idle containers, and Scopes all retained ones.
	Spares, Shared, Scopes int
	// Pinned is the part of Scopes that cannot be evicted.
	Pinned int
	// Waiting counts the callers who wait now, for memory or for a scope.
	Waiting int
	// These are totals since the group was created.
	WarmHits, ColdStarts, Evictions, Waits uint64
	// WaitTime sums the waits that have ended.
	WaitTime time.Duration
}

// Counts returns a snapshot.
func (g *Group[C]) Counts() Counts {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := g.counts
	counts.Spares = p.count(func(e *entry[C]) bool { return g.isSpare(e) && e.available() })
	counts.Shared = p.count(g.isIdleShared)
	counts.Scopes = p.count(func(e *entry[C]) bool { return e.group == g && e.retained })
	counts.Pinned = g.pinned()
	for _, w := range p.waiters {
		if w.group == g {
			counts.Waiting++
		}
	}
	return counts
}

// Scope describes a retained scope.
type Scope[C Container] struct {
	Key       string
	Container C
	Busy      bool
	LastUsed  time.Time
	Pinned    bool
	// Until is when a pinned scope expires, or zero if it ends after being idle.
	Until time.Time
}

// Scopes lists the group's retained scopes that have a container.
func (g *Group[C]) Scopes() (scopes []Scope[C]) {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	for _, e := range g.pool.entries {
		if e.group == g && e.retained && e.state == ready {
			scopes = append(scopes, e.describe())
		}
	}
	return scopes
}

// Scope finds one of [Group.Scopes] by its key.
func (g *Group[C]) Scope(key string) (_ Scope[C], found bool) {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	if e := g.pool.scope(key); e != nil && e.group == g && e.state == ready {
		return e.describe(), true
	}
	return Scope[C]{}, false
}

func (e *entry[C]) describe() Scope[C] {
	return Scope[C]{Key: e.key, Container: e.container, Busy: e.inUse, LastUsed: e.lastUsed, Pinned: e.pinned, Until: e.until}
}

// Memory returns the allowance and how much of it containers have reserved.
func (p *Pool[C]) Memory() (allowance, promised limits.Bytes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	promised, _ = p.promised()
	return p.config.Allowance, promised
}
