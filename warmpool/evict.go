package warmpool

import "github.com/sandq/sandq/limits"

// makeRoomForScope reports whether one more scope fits now. If not, it sees to
// it that the least recently used idle one is on its way out.
func (g *Group[C]) makeRoomForScope() bool {
	p := g.pool
	isScope := func(e *entry[C]) bool { return e.group == g && e.retained }
	if p.count(isScope) < g.rules.MaxScopes {
		return true
	}
	if p.count(func(e *entry[C]) bool { return isScope(e) && e.state == removing }) == 0 {
		p.evictOldest(isScope)
	}
	return false
}

// makeRoomFor reports whether a footprint fits now. If not, it evicts what is
// cheapest to lose: spares, then shared containers, and a scope's state only
// when there is no other container to wait for.
func (p *Pool[C]) makeRoomFor(footprint limits.Bytes) bool {
	isScope := func(e *entry[C]) bool { return e.retained }
	isPassing := func(e *entry[C]) bool { return !e.retained && e.state <= ready }
	for {
		all, leaving := p.promised()
		if all-leaving+footprint <= p.config.Allowance {
			return all+footprint <= p.config.Allowance
		}
		evicted := p.evictOldest((*entry[C]).fresh) || p.evictOldest(isPassing) ||
			(p.count(isPassing) == 0 && p.evictOldest(isScope))
		if !evicted {
			return false
		}
	}
}

func (g *Group[C]) trimShared() {
	if g.pool.count(g.isIdleShared) > g.rules.MaxShared {
		g.pool.evictOldest(g.isIdleShared)
	}
}

func (g *Group[C]) isIdleShared(e *entry[C]) bool {
	return e.group == g && e.available() && e.used && !e.retained
}

func (p *Pool[C]) evictOldest(matches func(*entry[C]) bool) bool {
	e := p.oldest(func(e *entry[C]) bool { return e.available() && matches(e) })
	if e == nil {
		return false
	}
	if e.used {
		e.group.counts.Evictions++
	}
	p.evict(e)
	return true
}
