package warmpool

import (
	"slices"

	"github.com/sandq/sandq/internal/sessions"
)

// makeRoomForSession reports whether the group can take another session now. If not, it evicts one
// where it may. The error is [ErrNoRoom] if neither that nor the end of a job will make room.
func (g *Group[C]) makeRoomForSession(need *Need[C]) (bool, error) {
	p := g.pool
	switch {
	case need.Session.Leased() && g.roomToLease(need.Kind) == 0, g.hasItsShare(need), g.owesRoom(need.Tenant):
		return false, ErrNoRoom
	case p.count(g.isSession) < g.rules.MaxSessions:
		return true, nil
	case p.count(func(e *entry[C]) bool { return g.isSession(e) && e.state == removing }) > 0:
		return false, nil
	}
	victim := p.victim(need.Tenant, g.isSession)
	if victim == nil {
		return false, ErrNoRoom
	}
	p.evictIfIdle(victim)
	return false, nil
}

// owesRoom reports whether a tenant with fewer sessions than this one waits for room.
func (g *Group[C]) owesRoom(tenant string) bool {
	held := g.pool.sessionsByTenant(g.isSession)
	return slices.ContainsFunc(g.pool.waiters, func(w *waiter[C]) bool {
		return w.group == g && !w.isServed() && w.need.startsSession() && held[w.need.Tenant] < held[tenant] &&
			!g.hasItsShare(&w.need)
	})
}

// makeRoomFor reports whether a new container fits in the memory allowance now or, if own is set,
// whether that idle session can grow back to its full footprint. If not, it evicts what is cheapest
// to lose: spares, then shared containers, and a session only if waiting would free nothing.
// The error is [ErrNoRoom] if a new session must wait for another to end.
func (p *Pool[C]) makeRoomFor(need *Need[C], own *entry[C]) (bool, error) {
	wanted := need.Kind.Footprint
	if own != nil {
		wanted = own.kind.Footprint - own.charge()
	}
	isOtherSession := func(e *entry[C]) bool { return e.session != nil && e != own }
	isShared := func(e *entry[C]) bool { return e.session == nil && e.state <= ready }
	for {
		all, leaving := p.promised()
		if all-leaving+wanted <= p.config.Allowance {
			return all+wanted <= p.config.Allowance, nil
		}
		if p.evictOldest((*entry[C]).fresh) || p.evictOldest(isShared) {
			continue
		}
		waitingHelps := p.count(isShared) > 0 || p.count((*entry[C]).willShrink) > 0
		if waitingHelps || !p.evictIfIdle(p.victim(need.Tenant, isOtherSession)) {
			break
		}
	}
	if p.count(func(e *entry[C]) bool { return !e.available() }) > 0 {
		return false, nil
	}
	// Idle sessions that cannot be evicted fill the allowance. To avoid deadlock, one container at
	// a time goes over it.
	if own == nil && need.Session != nil && p.leasedMemory()+wanted <= p.config.Allowance {
		return false, ErrNoRoom
	}
	return true, nil
}

// victim chooses the session that a tenant may evict, or nil: the least recently used of its own,
// or else of the tenant with the most, if that has more than this one. Idle ones come first.
func (p *Pool[C]) victim(tenant string, among func(*entry[C]) bool) *entry[C] {
	held := p.sessionsByTenant(among)
	evictable := func(e *entry[C]) bool {
		return among(e) && e.state <= ready && !e.leased() && (e.tenant == tenant || held[e.tenant] > held[tenant])
	}
	idle := func(e *entry[C]) bool { return e.available() && evictable(e) }
	if own := p.oldest(func(e *entry[C]) bool { return idle(e) && e.tenant == tenant }); own != nil {
		return own
	}
	maxHeld := 0
	for _, e := range p.entries {
		if idle(e) {
			maxHeld = max(maxHeld, held[e.tenant])
		}
	}
	if maxHeld == 0 {
		return p.oldest(evictable)
	}
	return p.oldest(func(e *entry[C]) bool { return idle(e) && held[e.tenant] == maxHeld })
}

func (p *Pool[C]) sessionsByTenant(among func(*entry[C]) bool) map[string]int {
	held := map[string]int{}
	for _, e := range p.entries {
		if among(e) && e.state <= ready {
			held[e.tenant]++
		}
	}
	return held
}

func (g *Group[C]) trimShared() {
	if g.pool.count(g.isIdleShared) > g.rules.MaxShared {
		g.pool.evictOldest(g.isIdleShared)
	}
}

func (g *Group[C]) isIdleShared(e *entry[C]) bool {
	return e.group == g && e.available() && e.used && e.session == nil
}

func (p *Pool[C]) evictOldest(matches func(*entry[C]) bool) bool {
	return p.evictIfIdle(p.oldest(func(e *entry[C]) bool { return e.available() && matches(e) }))
}

// evictIfIdle takes nil too.
func (p *Pool[C]) evictIfIdle(e *entry[C]) bool {
	if e == nil || !e.available() {
		return false
	}
	if e.used {
		e.group.counts.Evictions++
	}
	p.evict(e, sessions.ByEviction)
	return true
}
