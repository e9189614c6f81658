package copies

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/sandbox"
)

const (
	// maxTries is how often a fetch begins before its failure is reported.
	maxTries = 3
	// lockLife is how long the other workers of an engine wait for one that died in a fetch.
	lockLife = 5 * time.Second
)

// Holds implements pool.Peers.
func (h *Holder) Holds(ctx context.Context, name, tenant, id string) (bool, error) {
	_, err := Find(ctx, h.store, Ref{Sandbox: name, Tenant: tenant, ID: id})
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		return false, nil
	}
	return err == nil, err
}

// Fetch implements pool.Peers.
func (h *Holder) Fetch(
	ctx context.Context, to *sandbox.Sandbox, tenant, id string, waiting func() (done func()),
) error {
	switch _, err := h.current(ctx, to, tenant, id); {
	case errors.Is(err, engine.ErrUnsupported): // it can use only its own
		return nil
	case !errors.Is(err, sandbox.ErrNoSnapshot):
		return err
	}
	defer waiting()()
	return h.FetchFrom(ctx, Ref{Sandbox: to.Definition().Name, Tenant: tenant, ID: id})
}

// FetchFrom gives the engine of the ref's sandbox that copy, in place of any earlier snapshot of its id. Callers share
// one transfer, which goes on without them: a job with a short timeout still gets there in the end.
func (h *Holder) FetchFrom(ctx context.Context, ref Ref) error {
	to := h.Sandbox(ref.Sandbox)
	if to == nil {
		return fmt.Errorf("worker %s does not serve sandbox %.80q", h.worker, ref.Sandbox)
	}
	outcome := h.flights.DoChan(fmt.Sprintf("%q", ref), func() (any, error) {
		h.mu.Lock()
		if err := h.life.Err(); err != nil {
			h.mu.Unlock()
			return nil, err
		}
		h.tasks.Add(1)
		h.mu.Unlock()
		defer h.tasks.Done()
		return nil, h.insist(h.life, to, ref)
	})
	select {
	case result := <-outcome:
		return result.Err
	case <-ctx.Done():
		return fmt.Errorf("snapshot %.80q is still being fetched from another worker: %w", ref.ID, context.Cause(ctx))
	}
}

// insist tries again after a cut, since the source may have moved on or come back. A worker that has died counts as
// a source for a few heartbeats more.
func (h *Holder) insist(ctx context.Context, to *sandbox.Sandbox, ref Ref) error {
	for began, tries := time.Now(), 1; ; tries++ {
		err := h.fetch(ctx, to, ref)
		if err == nil || errors.Is(err, sandbox.ErrNoSnapshot) {
			return err
		}
		cut := errors.Is(err, fleet.ErrLost) || errors.Is(err, fleet.ErrNoWorker) || store.IsUnavailable(err)
		patient := tries < maxTries || (errors.Is(err, fleet.ErrNoWorker) && time.Since(began) < 2*lockLife)
		if !cut || !patient || !fleet.Sleep(ctx, store.Interval/4) {
			return fmt.Errorf("fetching snapshot %.80q from another worker: %w", ref.ID, err)
		}
	}
}

func (h *Holder) fetch(ctx context.Context, to *sandbox.Sandbox, ref Ref) error {
	unlock, err := h.lock(ctx, fleet.HashRef("fetch", ref.Tenant, to.EngineKey()+":"+ref.ID))
	if err != nil {
		return err
	}
	defer unlock()
	source, err := Find(ctx, h.store, ref)
	if err != nil {
		return err
	}
	wanted := &source.Manifest
	if wanted.Tenant != ref.Tenant || (wanted.Kind == sandbox.KindSession && ref.Engine == "") {
		return sandbox.ErrNoSnapshot // saved files follow only their own session
	}
	own, err := to.Manifest(ctx, ref.Tenant, ref.ID)
	if err == nil && own.Snapshot.Created.Equal(wanted.Snapshot.Created) {
		return nil
	}
	if err := h.transfer(ctx, to, ref, &source); err != nil {
		return err
	}
	_, err = h.current(ctx, to, ref.Tenant, ref.ID) // it may have been deleted on its way
	return err
}

func (h *Holder) transfer(ctx context.Context, to *sandbox.Sandbox, ref Ref, source *Copy) error {
	select {
	case h.fetches <- struct{}{}:
		defer func() { <-h.fetches }()
	case <-ctx.Done():
		return ctx.Err()
	}
	began, received := time.Now(), &tally{}
	ref.Engine = source.Engine
	err := to.ImportSnapshot(ctx, source.Manifest, func(ctx context.Context, layer string) (io.ReadCloser, error) {
		conn, err := layers.Dial(ctx, h.store.Callee(source.Worker, 0), layerRef{ref, layer})
		if err != nil {
			received.note(0, err)
			return nil, err
		}
		return &arriving{conn, received, context.AfterFunc(ctx, func() { _ = conn.Close() })}, nil
	})
	if err != nil {
		return received.explain(err)
	}
	h.logger.Info("fetched a snapshot", "sandbox", ref.Sandbox, "tenant", ref.Tenant, "snapshot", ref.ID,
		"from", source.Worker, "bytes", received.bytes, "duration", time.Since(began).Round(time.Millisecond))
	return nil
}

// lock keeps the other workers of an engine from fetching the same. It only saves work, so it may be lost.
func (h *Holder) lock(ctx context.Context, name fleet.Ref) (unlock func(), _ error) {
	for {
		if unlock, err := h.store.TryFetchLock(ctx, name, lockLife); unlock != nil || err != nil {
			return unlock, err
		}
		if !fleet.Sleep(ctx, store.Interval/10) {
			return nil, ctx.Err()
		}
	}
}

// tally is what came of a snapshot's streams. An engine may pass on only the text of their errors.
type tally struct {
	mu    sync.Mutex
	bytes int64
	cut   error
}

func (t *tally) note(n int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes += int64(n)
	if t.cut == nil && (errors.Is(err, fleet.ErrLost) || errors.Is(err, fleet.ErrNoWorker)) {
		t.cut = err
	}
}

// explain prefers a cut to the failure that followed from it.
func (t *tally) explain(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cut != nil {
		return t.cut
	}
	return err
}

// arriving is a layer's stream, which ends with the context that it was opened under.
type arriving struct {
	conn    io.ReadCloser
	tally   *tally
	unwatch func() bool
}

func (a *arriving) Read(into []byte) (int, error) {
	n, err := a.conn.Read(into)
	a.tally.note(n, err)
	return n, err
}

func (a *arriving) Close() error {
	a.unwatch()
	return a.conn.Close()
}
