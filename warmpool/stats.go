package warmpool

import (
	"time"

	"github.com/sandq/sandq/limits"
)

// Counts describes a group.
type Counts struct {
	// Spares and Shared count idle containers, and Sessions all those of sessions.
	Spares, Shared, Sessions int
	// Leased is the part of Sessions that cannot be evicted.
	Leased int
	// Waiting counts the callers who wait now, for memory or for a session.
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
	counts.Sessions = p.count(g.isSession)
	counts.Leased = g.leased()
	for _, w := range p.waiters {
		if w.group == g {
			counts.Waiting++
		}
	}
	return counts
}

// Memory returns the allowance and how much of it containers have reserved.
func (p *Pool[C]) Memory() (allowance, promised limits.Bytes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	promised, _ = p.promised()
	return p.config.Allowance, promised
}

// LeasedMemory is the part of the allowance that no eviction can free.
func (p *Pool[C]) LeasedMemory() limits.Bytes {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.leasedMemory()
}
