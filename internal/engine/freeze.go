package engine

import (
	"context"
	"errors"
	"time"
)

const thawInterval = 500 * time.Millisecond

// Save keeps the container's files as a snapshot, exactly or not at all. Its processes are frozen
// meanwhile; if [Container.Freeze] came first, they stay so. If ctx or the container ends first,
// nothing is left.
func (c *Container) Save(ctx context.Context, how Saving) (Snapshot, error) {
	saver, ok := c.parts.Handle.(Saver)
	if !ok {
		return Snapshot{}, ErrUnsupported
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.life, func() { stop(ErrGone) })()
	c.freezing.Lock()
	defer c.freezing.Unlock()
	thawed := c.frozen.Load()
	thaw := func() {
		if !thawed {
			thawed = true
			c.thawPatiently(saver)
		}
	}
	defer thaw()
	if err := saver.Freeze(ctx); err != nil {
		return Snapshot{}, err
	}
	return saver.Save(ctx, how, thaw)
}

// thawPatiently goes on in the background if the engine is out of reach: nobody else would thaw the container.
func (c *Container) thawPatiently(saver Saver) {
	settled := func() bool { return c.needsNoThaw(saver.Thaw(c.life)) }
	if settled() {
		return
	}
	c.background.Go(func() {
		for done := false; !done; {
			select {
			case <-c.life.Done():
			case <-time.After(thawInterval):
			}
			c.freezing.Lock()
			done = c.frozen.Load() || settled()
			c.freezing.Unlock()
		}
	})
}

// Freeze stops every process until [Container.Thaw], or until a worker resumes the container. The
// supervisor stops too, so call [Container.Keep] first: it, steps and calls would wait. Remove works.
func (c *Container) Freeze(ctx context.Context) error {
	saver, ok := c.parts.Handle.(Saver)
	if !ok {
		return ErrUnsupported
	}
	c.freezing.Lock()
	defer c.freezing.Unlock()
	err := saver.Freeze(ctx)
	if err == nil {
		c.frozen.Store(true)
	} else if !c.frozen.Load() {
		c.thawPatiently(saver)
	}
	return err
}

// Thaw undoes [Container.Freeze]. Both are safe to repeat. It waits for an engine that is out of reach; if ctx
// ends first, the container is still thawed once the engine is back, unless it has been frozen again.
func (c *Container) Thaw(ctx context.Context) error {
	saver, ok := c.parts.Handle.(Saver)
	if !ok {
		return ErrUnsupported
	}
	c.freezing.Lock()
	defer c.freezing.Unlock()
	c.frozen.Store(false)
	for {
		err := saver.Thaw(ctx)
		if c.needsNoThaw(err) {
			return err
		}
		select {
		case <-time.After(thawInterval):
		case <-ctx.Done():
			c.thawPatiently(saver)
			return err
		}
	}
}

// needsNoThaw reports whether an attempt's outcome is the last.
func (c *Container) needsNoThaw(outcome error) bool {
	return outcome == nil || errors.Is(outcome, ErrGone) || errors.Is(outcome, ErrFencedOff) || !c.Alive()
}
