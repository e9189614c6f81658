package pool

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// coldBuilds is how many programs a compiler builds before it is warmed: a
// process that runs one job would end before the work was done.
const coldBuilds = 2

// warmer gives images the layers that make their compilers start warm. A layer
// is made once for an engine, in the background; until then programs are built without.
type warmer struct {
	// enter is the pool's.
	enter  func(context.Context) (context.Context, func(), error)
	logger *slog.Logger

	mu     sync.Mutex
	layers map[sandbox.Request]*layer
}

type layer struct {
	// cold counts the builds that have gone without it.
	cold int
	// made counts how often this pool has made it: again, if it was pruned.
	made int
}

func (w *warmer) layer(request sandbox.Request) *layer {
	if w.layers[request] == nil {
		w.layers[request] = &layer{}
	}
	return w.layers[request]
}

// kind changes once the layer is made, so that containers without it fall out of use.
func (w *warmer) kind(s *openSite, request sandbox.Request) warmpool.Kind[*box] {
	kind := s.kind(request)
	if request.Layer != "" {
		w.mu.Lock()
		defer w.mu.Unlock()
		kind.Name += fmt.Sprint(" made ", w.layer(request).made)
	}
	return kind
}

// missed notes a build without the request's layer, and in time has prepare make that.
func (w *warmer) missed(s *openSite, request sandbox.Request, prepare []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.layer(request)
	if l.cold++; l.cold != coldBuilds {
		return
	}
	ctx, leave, err := w.enter(context.Background())
	if err != nil {
		return
	}
	go func() {
		defer leave()
		if err := makeLayer(ctx, s, request, prepare); err != nil {
			if ctx.Err() == nil {
				w.logger.Warn("could not warm a compiler, so it stays slower", "sandbox", s.definition.Name, "error", err)
			}
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		l.cold, l.made = 0, l.made+1
	}()
}

// makeLayer leases with no key, and so gets a container that no job has touched.
func makeLayer(ctx context.Context, s *openSite, request sandbox.Request, prepare []string) error {
	lease, err := s.containers.Acquire(ctx, warmpool.Need[*box]{Kind: s.kind(request)})
	if err != nil {
		return err
	}
	defer lease.Release(false)
	return lease.Container.SaveLayer(ctx, supervisor.Step{Argv: prepare})
}
