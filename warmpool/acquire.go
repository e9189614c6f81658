package warmpool

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/sessions"
)

// Need says what container a job needs.
type Need[C Container] struct {
	Kind Kind[C]
	// Key limits reuse: the container is new, or was used only under this key. A key may have
	// several containers at once. With no Key and no Session, the container is used once.
	Key string
	// Session, if set, has exactly one container, of whatever kind.
	Session Session
	// MustExist fails with [ErrGone] rather than give the session a new container.
	MustExist bool
	// Tenant owns the session. When one must be evicted, the tenant's own go first.
	Tenant string
	// NoWait fails with [ErrNoRoom] rather than wait for another session to end.
	NoWait bool
	// LeaveRoom makes a new leased session wait while its tenant has its share; see [limits.ShareOfFree].
	LeaveRoom bool
}

func (n *Need[C]) startsSession() bool { return n.Session != nil && !n.MustExist }

// Hold is the exclusive use of a container, until Release.
type Hold[C Container] struct {
	Container C
	// Reused reports that the container has been held before.
	Reused bool
	entry  *entry[C]
}

// Acquire takes a container, waiting for room or for one to start. Callers who wait are served in
// order, but room for a session goes first to the tenant that has the fewest.
func (g *Group[C]) Acquire(ctx context.Context, need Need[C]) (*Hold[C], error) {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := g.awaitEntry(ctx, need)
	if err != nil {
		return nil, err
	}
	for e.state == starting {
		if err := p.await(ctx); err != nil {
			e.inUse, e.key, e.session, e.ending = false, "", nil, "" // it will be a spare
			p.announce()
			return nil, err
		}
	}
	if e.err != nil {
		return nil, e.err
	}
	hold := &Hold[C]{Container: e.container, Reused: e.used, entry: e}
	e.used = true
	return hold, nil
}

// claim finds an existing entry for the need, or reports that a new one must be started. It returns
// neither if the caller must wait: its session is in use, or room for it is being made.
func (g *Group[C]) claim(need *Need[C]) (_ *entry[C], needsNew bool, _ error) {
	p := g.pool
	if p.lifetime.Err() != nil {
		return nil, false, ErrClosed
	}
	ofKind := func(e *entry[C]) bool { return e.group == g && e.kind.Name == need.Kind.Name }
	usedBefore := func(e *entry[C]) bool { return e.used && e.session == nil && e.key == need.Key && ofKind(e) }
	if need.Session != nil {
		if e := p.entryOf(need.Session); e != nil && e.inUse {
			return nil, false, nil
		}
		usedBefore = func(e *entry[C]) bool { return e.session == need.Session }
	}
	if e := p.findAlive(usedBefore); e != nil {
		return e, false, nil
	}
	switch {
	case need.MustExist:
		return nil, false, ErrGone
	case need.Kind.Footprint > p.config.Allowance:
		return nil, false, ErrTooLarge
	case need.Session != nil:
		if found, err := g.makeRoomForSession(need); !found {
			return nil, false, err
		}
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
		if !e.available() || !matches(e) {
			continue
		}
		why := e.unusable(0)
		if why == "" {
			return e
		}
		p.evict(e, why)
	}
	return nil
}

// Release ends the hold. The container is kept for its key or session if it is reusable;
// otherwise it has been removed when Release returns.
func (h *Hold[C]) Release(reusable bool) {
	e, g, p := h.entry, h.entry.group, h.entry.group.pool
	p.mu.Lock()
	e.inUse, e.lastUsed = false, time.Now()
	keep := reusable && e.ending == "" && (e.key != "" || e.session != nil)
	if keep {
		p.announce()
		g.trimShared()
	} else {
		e.retire(sessions.ByBreakage)
	}
	g.refill()
	p.mu.Unlock()
	if !keep {
		p.remove(e)
	}
}
