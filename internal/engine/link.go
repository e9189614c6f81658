package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sandq/sandq/internal/supervisor"
)

// State is what this process knows of a container.
//
//	Attached <-> Reattaching -> FencedOff
//	    └─────────────┴───────> Gone
type State int

// The states.
const (
	Attached State = iota
	// Reattaching means that a kept container has lost its stream. That lasts until it has a new
	// one or the engine says why it cannot, however long that takes.
	Reattaching
	// Gone means that the engine said so, that the container was interrupted or removed, or that it
	// lost its stream and was not kept.
	Gone
	// FencedOff means that another worker has resumed the container.
	FencedOff
)

func (s State) String() string {
	return [...]string{"attached", "reattaching", "gone", "fenced off"}[s]
}

var (
	// ErrGone means that the container has ended.
	ErrGone = supervisor.ErrGone
	// ErrDetached means that a kept container has no stream, or lost it during the request. A step is
	// then stopped, and has no verdict. Files, processes and cells stay.
	ErrDetached = errors.New("the connection to the container was cut; its files and processes are kept")
	// ErrFencedOff means that another worker has resumed the container.
	ErrFencedOff = errors.New("another worker has taken the container over")
)

const (
	// longestAttempt bounds one attempt to attach, in case the engine or the supervisor hangs.
	longestAttempt = 2 * time.Minute
	// outcomeWait is how long a request that lost its stream waits to learn whether the container lives.
	outcomeWait = 10 * time.Second
	// minGrace is how long a kept container waits for a new stream, however short its grace.
	minGrace = 2 * time.Second
)

// link is one stream to the supervisor.
type link struct {
	conn   *supervisor.Conn
	stream Stream
}

// lease holds the arguments of the last Keep.
type lease struct {
	until time.Time
	grace time.Duration
	// inherited is set until the first Keep of a resumed container, which has its former owner's.
	inherited bool
}

// Resume takes over a container that another process kept. On an error, the caller releases it.
func Resume(ctx context.Context, parts Parts) (*Container, error) {
	c := newContainer(parts)
	c.lease = &lease{inherited: true}
	c.meter.inherited = true
	l, err := c.attach(ctx)
	if err != nil {
		c.die()
		return nil, err
	}
	c.begin(l)
	c.Measure()
	return c, nil
}

// Keep makes the container outlive its stream, which is then attached again whenever it breaks. Call
// it whenever a lease begins or changes; the container knows once it has returned nil.
//
// While it has a stream, even a frozen worker's, the container does not end by itself. Without one it
// ends grace after until, or after it lost the stream if that is later. A positive grace also lets
// another worker resume it; otherwise it is reaped if this one dies.
func (c *Container) Keep(ctx context.Context, until time.Time, grace time.Duration) error {
	handle, ok := c.parts.Handle.(Reattacher)
	if !ok {
		return nil // its stream ends only with it
	}
	select {
	case c.keeping <- struct{}{}:
		defer func() { <-c.keeping }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	c.lease = &lease{until: until, grace: grace}
	c.mu.Unlock()
	for {
		l, err := c.awaitLink(ctx)
		if err != nil {
			return err
		}
		err = c.tellLease(ctx, l)
		if errors.Is(err, ErrGone) {
			c.drop(l)
			continue
		}
		if err != nil || grace <= 0 {
			return err
		}
		return handle.Protect(ctx)
	}
}

func (c *Container) tellLease(ctx context.Context, l *link) error {
	c.mu.Lock()
	lease := *c.lease
	c.mu.Unlock()
	if lease.inherited {
		return nil
	}
	return l.conn.Keep(ctx, c.parts.Takeover.Secret, lease.until, max(lease.grace, minGrace))
}

// LetGo makes Remove leave the container running, if another worker may resume it.
func (c *Container) LetGo() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.letGo = c.lease != nil && (c.lease.grace > 0 || c.lease.inherited)
}

// State never blocks.
func (c *Container) State() State {
	state, _, _ := c.current()
	return state
}

// Alive reports whether the container is [Attached] or [Reattaching], and so may run more steps.
func (c *Container) Alive() bool { return c.life.Err() == nil }

func (c *Container) current() (_ State, _ *link, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state, c.link, c.changed
}

// enter changes the state, unless it is final. l is the new link of [Attached].
func (c *Container) enter(state State, l *link) {
	c.mu.Lock()
	unused := c.enterLocked(state, l)
	c.mu.Unlock()
	if unused != nil {
		unused.stream.Abort()
	}
}

// enterLocked returns the link that the caller must close.
func (c *Container) enterLocked(state State, l *link) (unused *link) {
	if !c.Alive() {
		return l
	}
	unused, c.state, c.link = c.link, state, l
	if state == Gone || state == FencedOff {
		c.die()
	}
	close(c.changed)
	c.changed = make(chan struct{})
	return unused
}

// drop gives up a link that has failed. A container that is not kept ends with it.
func (c *Container) drop(l *link) {
	c.mu.Lock()
	switch {
	case c.link != l:
	case c.lease == nil:
		c.enterLocked(Gone, nil)
	default:
		c.enterLocked(Reattaching, nil)
	}
	c.mu.Unlock()
	l.stream.Abort()
}

// stayAttached replaces each link that ends, for as long as the container is alive.
func (c *Container) stayAttached(l *link) {
	for {
		if c.proxy != nil {
			served := l
			c.background.Go(func() { c.serveProxy(served) })
		}
		select {
		case <-l.conn.Done():
		case <-c.life.Done():
			return
		}
		c.drop(l)
		l = c.reattach()
		if l == nil {
			return
		}
		c.parts.Logger.Info("attached to a container again")
		c.enter(Attached, l)
	}
}

// reattach returns nil once the container is no longer alive.
func (c *Container) reattach() *link {
	pauses := backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, MaxInterval: 2 * time.Second, Multiplier: 2, RandomizationFactor: 0.3,
	}
	for attempt := 1; c.Alive(); attempt++ {
		l, err := c.attach(c.life)
		switch {
		case err == nil:
			return l
		case errors.Is(err, ErrGone):
			c.enter(Gone, nil)
		case errors.Is(err, ErrFencedOff):
			c.enter(FencedOff, nil)
		case attempt%60 == 3 && c.Alive(): // the first failures may only mean that it is ending
			c.parts.Logger.Warn("cannot attach to a leased container; trying again", "error", err)
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-c.life.Done():
		}
	}
	return nil
}

// attach makes one attempt at a new link.
func (c *Container) attach(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, longestAttempt)
	defer cancel()
	p := &c.parts
	stream, err := p.Handle.(Reattacher).Reattach(ctx, supervisor.StreamCommand(p.Takeover.Secret))
	if err != nil {
		return nil, err
	}
	l := &link{stream: stream}
	l.conn, err = supervisor.Resume(ctx, stream, stream, stream.Abort, p.supervisorConfig(), p.Takeover)
	if err == nil {
		err = c.tellLease(ctx, l)
	}
	if err != nil {
		stream.Abort()
		// The cause is not wrapped: only the engine can say that the container has gone.
		return nil, stream.Explain(errors.New("the supervisor did not answer: " + err.Error()))
	}
	return l, nil
}

// awaitLink waits while the container is [Reattaching].
func (c *Container) awaitLink(ctx context.Context) (*link, error) {
	for {
		state, l, changed := c.current()
		switch state {
		case Attached:
			return l, nil
		case FencedOff:
			return nil, ErrFencedOff
		case Gone:
			if why := c.Interruption(); why != nil {
				return nil, fmt.Errorf("%w: %w", ErrGone, why)
			}
			return nil, ErrGone
		case Reattaching:
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrDetached, context.Cause(ctx))
		}
	}
}

// awaitOutcome returns the state that follows the loss of a link, or [Reattaching] if that takes long.
func (c *Container) awaitOutcome() State {
	ctx, cancel := context.WithTimeout(context.Background(), outcomeWait)
	defer cancel()
	_, _ = c.awaitLink(ctx)
	return c.State()
}

// explainCut is the error of a call whose link ended before its answer.
func (c *Container) explainCut(l *link) error {
	c.drop(l)
	switch c.awaitOutcome() {
	case Gone:
		return ErrGone
	case FencedOff:
		return ErrFencedOff
	default:
		return ErrDetached
	}
}
