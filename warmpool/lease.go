package warmpool

import (
	"context"
	"time"
)

// Need says what container a job needs.
type Need[C Container] struct {
	Kind Kind[C]
	// Key limits reuse: the container is new, or was used only under this key. Empty always gets a new one.
	Key string
	// Retained makes the key a scope: it has exactly one container, of whatever kind. Otherwise the
	// key may have several containers of the kind at once.
	Retained bool
	// MustExist fails with [ErrGone] rather than give a new container.
	MustExist bool
	// Tenant owns the scope. When a scope must be evicted, the tenant's own go first.
	Tenant string
	// Pinned keeps a new retained scope from being evicted, as [Pool.Pin] does later. A new scope
	// waits while pinned ones leave it no room or, with NoWait, fails with [ErrNoRoom].
	Pinned, NoWait bool
}

// Lease is the exclusive use of a container, until Release. It is unrelated to a session's lease,
// which this package calls pinning.
type Lease[C Container] struct {
	Container C
	// Reused reports that the container has been leased before.
	Reused bool
	entry  *entry[C]
}

// Acquire leases a container, waiting for room or for one to start. Callers who
// wait are served in order.
func (g *Group[C]) Acquire(ctx context.Context, need Need[C]) (*Lease[C], error) {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := g.awaitEntry(ctx, need)
	if err != nil {
		return nil, err
	}
	for e.state == starting {
		if err := p.await(ctx); err != nil {
			e.inUse, e.key, e.retained, e.pinned = false, "", false, false // it will be a spare
			p.announce()
			return nil, err
		}
	}
	if e.err != nil {
		return nil, e.err
	}
	lease := &Lease[C]{Container: e.container, Reused: e.used, entry: e}
	e.used = true
	return lease, nil
}

// claim finds an existing entry for the need, or reports that a new one must be started. It returns
// neither if the caller must wait: its scope is in use, or there is no room for another scope.
func (g *Group[C]) claim(need Need[C]) (_ *entry[C], needsNew bool, _ error) {
	p := g.pool
	if p.lifetime.Err() != nil {
		return nil, false, ErrClosed
	}
	ofKind := func(e *entry[C]) bool { return e.group == g && e.kind.Name == need.Kind.Name }
	if need.Retained {
		if e := p.scope(need.Key); e != nil && e.inUse {
			return nil, false, nil
		}
	}
	if e := p.findAlive(func(e *entry[C]) bool {
		return e.used && e.key == need.Key && e.retained == need.Retained && (need.Retained || ofKind(e))
	}); e != nil {
		return e, false, nil
	}
	switch {
	case need.MustExist:
		return nil, false, ErrGone
	case need.Kind.Footprint > p.config.Allowance:
		return nil, false, ErrTooLarge
	case need.Pinned && g.roomToPin(need.Kind) == 0, need.Retained && g.pinned() >= g.rules.MaxScopes:
		if need.NoWait {
			return nil, false, ErrNoRoom
		}
		return nil, false, nil
	case need.Retained && !g.makeRoomForScope(need.Tenant):
		return nil, false, nil
	}
	isSpare := func(e *entry[C]) bool { return e.fresh() && ofKind(e) }
	if e := p.findAlive(isSpare); e != nil {
		return e, false, nil
	}
	if e := p.oldest(isSpare); e != nil { // still starting, but ready sooner than a new one
		return e, false, nil
	}
	return nil, true, nil
}

// findAlive finds an available entry that matches, evicting dead ones on the way.
func (p *Pool[C]) findAlive(matches func(*entry[C]) bool) *entry[C] {
	for _, e := range p.entries {
		if e.available() && matches(e) {
			if e.container.Alive() && !e.overdue() {
				return e
			}
			p.evict(e, Broken)
		}
	}
	return nil
}

// Release ends the lease. The container is kept for its key if it is reusable;
// otherwise it has been removed when Release returns.
func (l *Lease[C]) Release(reusable bool) {
	e, g, p := l.entry, l.entry.group, l.entry.group.pool
	p.mu.Lock()
	e.inUse, e.lastUsed = false, time.Now()
	keep := reusable && e.key != ""
	if keep {
		p.announce()
		g.trimShared()
	} else {
		e.retire(Broken)
	}
	g.refill()
	p.mu.Unlock()
	if !keep {
		p.remove(e)
	}
}
