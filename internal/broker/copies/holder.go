package copies

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/sandbox"
)

// A worker fetches at most maxFetches snapshots at once, and sends at most maxExports layers. Others wait.
const maxFetches, maxExports = 4, 16

// Holder is one worker's part: it fetches snapshots to its engines, and serves theirs to other workers.
type Holder struct {
	store     *store.Store
	worker    string
	sandboxes []*sandbox.Sandbox
	logger    *slog.Logger

	fetches, exports chan struct{}
	// lastSent is when a layer's stream last ended, in milliseconds.
	lastSent atomic.Int64
	flights  singleflight.Group
	// life ends with Close, which waits for tasks.
	life  context.Context
	end   context.CancelFunc
	mu    sync.Mutex // orders the start of a task before Close
	tasks sync.WaitGroup
}

// NewHolder takes a worker's open sandboxes. The holder must be closed.
func NewHolder(st *store.Store, worker string, sandboxes []*sandbox.Sandbox, logger *slog.Logger) *Holder {
	h := &Holder{
		store: st, worker: worker, sandboxes: sandboxes, logger: logger,
		fetches: make(chan struct{}, maxFetches), exports: make(chan struct{}, maxExports),
	}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// Close ends the fetches that are under way.
func (h *Holder) Close() {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.tasks.Wait()
}

// Sandbox is the worker's sandbox of that name, or nil.
func (h *Holder) Sandbox(name string) *sandbox.Sandbox {
	for _, s := range h.sandboxes {
		if s.Definition().Name == name {
			return s
		}
	}
	return nil
}

// Sending reports whether another worker is fetching from this one, or was a moment ago.
func (h *Holder) Sending() bool {
	return len(h.exports) > 0 || time.Since(time.UnixMilli(h.lastSent.Load())) < store.Interval/4
}

// Serve adds the holder's methods to a table of the pool's, and makes those that list and delete snapshots
// allow for copies.
func (h *Holder) Serve(table, pool fleet.Table) {
	describe.HandleRepeatable(table, func(ctx context.Context, ref Ref) (sandbox.Manifest, error) {
		source := h.source(ref)
		if source == nil {
			return sandbox.Manifest{}, fleet.ErrNotFound
		}
		manifest, err := h.current(ctx, source, ref.Tenant, ref.ID)
		return manifest, methods.ForCaller(err)
	})
	keep.Handle(table, func(ctx context.Context, ref Ref) (fleet.None, error) {
		return fleet.None{}, methods.ForCaller(h.FetchFrom(ctx, ref))
	})
	layers.Serve(table, h.export)
	methods.Snapshots.Handle(table, func(ctx context.Context, ref methods.SnapshotRef) ([]sandbox.Snapshot, error) {
		listed, err := methods.Snapshots.Call(ctx, pool, ref)
		if err != nil {
			return nil, err
		}
		return h.withoutDeleted(ctx, ref.Tenant, listed)
	})
	methods.DeleteSnapshot.Handle(table, func(ctx context.Context, ref methods.SnapshotRef) (fleet.None, error) {
		return fleet.None{}, h.delete(ctx, ref, pool)
	})
}

// source is the sandbox through which the worker reaches the ref's copy, or nil.
func (h *Holder) source(ref Ref) (found *sandbox.Sandbox) {
	for _, s := range h.sandboxes {
		if s.EngineKey() == ref.Engine && (found == nil || s.Definition().Name == ref.Sandbox) {
			found = s
		}
	}
	return found
}

func (h *Holder) export(ctx context.Context, ref layerRef) (tunnel.Stream, error) {
	source := h.source(ref.Ref)
	if source == nil {
		return nil, fleet.ErrNotFound
	}
	select {
	case h.exports <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	reader, writer := io.Pipe()
	stream := &exported{PipeReader: reader, holder: h}
	stream.writing.Go(func() {
		buffered := bufio.NewWriterSize(writer, maxRead/4) // or each call would carry one small write
		err := source.ExportLayer(ctx, ref.Tenant, ref.ID, ref.Layer, buffered)
		if err == nil {
			err = buffered.Flush()
		}
		if err != nil {
			err = fmt.Errorf("worker %s could not read a layer: %w", h.worker, err)
		}
		writer.CloseWithError(err)
	})
	return stream, nil
}

// exported is a layer as a stream that can only be read.
type exported struct {
	*io.PipeReader
	writing sync.WaitGroup
	holder  *Holder
}

func (e *exported) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }
func (e *exported) CloseWrite() error         { return nil }

func (e *exported) Close() error {
	err := e.PipeReader.Close()
	e.writing.Wait()
	e.holder.lastSent.Store(time.Now().UnixMilli())
	<-e.holder.exports
	return err
}

// Entrust makes sure that an engine with a worker that takes jobs has one of the sandbox's snapshots, and reports
// whether it had to be copied. The copy goes to the named worker.
func (h *Holder) Entrust(ctx context.Context, ref Ref, worker string) (copied bool, _ error) {
	_, err := find(ctx, h.store, ref, func(capacity fleet.Capacity) bool { return capacity.Slots > 0 })
	if err == nil {
		return false, nil
	}
	_, err = keep.Call(ctx, h.store.Callee(worker, 0), ref)
	if errors.Is(err, fleet.ErrNotFound) { // it has expired meanwhile, or was deleted
		if _, err := h.current(ctx, h.source(ref), ref.Tenant, ref.ID); errors.Is(err, sandbox.ErrNoSnapshot) {
			return false, nil
		}
	}
	return err == nil, err
}
