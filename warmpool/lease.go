package warmpool

import (
	"context"
	"time"
)

// Need says what container a job needs.
type Need[C Container] struct {
	Kind Kind[C]
	// Key names who may have used the container before; empty means nobody.
	Key string
	// Retained gives the key one container, whatever its kind, which counts as
	// a scope. Otherwise the key has as many of the kind as it uses at once.
	Retained bool
	// MustExist fails with [ErrGone] rather than give a new container.
	MustExist bool
	// Tenant says whose scope it is. To make room, a tenant loses its own first.
	Tenant string
	// Pinned keeps a new retained scope from being evicted, as [Pool.Pin] does later. A new scope
	// waits while pinned ones leave it no room or, with NoWait, fails with [ErrNoRoom].
	Pinned, NoWait bool
}

// Lease is the sole use of a container, until Release.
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
			e.leased, e.key, e.retained, e.pinned = false, "", false, false // it will be a spare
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

// claim finds an entry for the need, or says that it takes a new one. It returns
// nothing at all while the need must wait for its scope, or for room for one.
func (g *Group[C]) claim(need Need[C]) (_ *entry[C], needsNew bool, _ error) {
	p := g.pool
	if p.lifetime.Err() != nil {
		return nil, false, ErrClosed
	}
	ofKind := func(e *entry[C]) bool { return e.group == g && e.kind.Name == need.Kind.Name }
	if need.Retained {
		if e := p.scope(need.Key); e != nil && e.leased {
			return nil, false, nil
		}
	}
	if e := p.living(func(e *entry[C]) bool {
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
	if e := p.living(isSpare); e != nil {
		return e, false, nil
	}
	if e := p.oldest(isSpare); e != nil { // still starting, but ahead of a new one
		return e, false, nil
	}
	return nil, true, nil
}

// living finds an available entry that matches, evicting dead ones on the way.
func (p *Pool[C]) living(matches func(*entry[C]) bool) *entry[C] {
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
	e.leased, e.lastUsed = false, time.Now()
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
