package warmpool

// makeRoomForScope reports whether the group is below MaxScopes. If not, it tries to evict an idle
// scope, unless one is already being removed.
func (g *Group[C]) makeRoomForScope(tenant string) bool {
	p := g.pool
	isScope := func(e *entry[C]) bool { return e.group == g && e.retained }
	if p.count(isScope) < g.rules.MaxScopes {
		return true
	}
	if p.count(func(e *entry[C]) bool { return isScope(e) && e.state == removing }) == 0 {
		p.evictScope(tenant, isScope)
	}
	return false
}

// makeRoomFor reports whether a new container fits in the memory allowance now or, if own is set,
// whether that idle scope can grow back to its full footprint. If not, it evicts what is cheapest
// to lose: spares, then shared containers, and a scope only if waiting would free nothing.
func (p *Pool[C]) makeRoomFor(need Need[C], own *entry[C]) bool {
	wanted := need.Kind.Footprint
	if own != nil {
		wanted = own.kind.Footprint - own.charge()
	}
	isOtherScope := func(e *entry[C]) bool { return e.retained && e != own }
	isTransient := func(e *entry[C]) bool { return !e.retained && e.state <= ready }
	for {
		all, leaving := p.promised()
		if all-leaving+wanted <= p.config.Allowance {
			return all+wanted <= p.config.Allowance
		}
		evicted := p.evictOldest((*entry[C]).fresh) || p.evictOldest(isTransient) ||
			(p.count(isTransient) == 0 && p.count((*entry[C]).willShrink) == 0 && p.evictScope(need.Tenant, isOtherScope))
		if !evicted {
			// Idle scopes that cannot be evicted may fill the allowance. To avoid deadlock, go over
			// it when no other container is busy.
			return (own != nil || p.pinnedMemory()+wanted > p.config.Allowance) && p.count(func(e *entry[C]) bool { return !e.available() }) == 0
		}
	}
}

// evictScope evicts the tenant's least recently used idle scope. If it has none, it evicts from the
// tenant with the most scopes, provided that tenant has more than this one.
func (p *Pool[C]) evictScope(tenant string, isScope func(*entry[C]) bool) bool {
	scopes := map[string]int{}
	for _, e := range p.entries {
		if isScope(e) && e.state <= ready {
			scopes[e.tenant]++
		}
	}
	most := 0
	for _, e := range p.entries {
		if isScope(e) && e.available() && !e.pinned {
			most = max(most, scopes[e.tenant])
		}
	}
	return p.evictOldest(func(e *entry[C]) bool { return isScope(e) && e.tenant == tenant }) ||
		(most > scopes[tenant] && p.evictOldest(func(e *entry[C]) bool { return isScope(e) && scopes[e.tenant] == most }))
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
	e := p.oldest(func(e *entry[C]) bool { return e.available() && !e.pinned && matches(e) })
	if e == nil {
		return false
	}
	if e.used {
		e.group.counts.Evictions++
	}
	p.evict(e, Evicted)
	return true
}
