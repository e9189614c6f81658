// Package pulls is what every engine does about images that it lacks: one fetch for all callers, the
// statuses of pulls, the backoff from a rate limit, and the choice of images to evict.
package pulls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/turns"
)

var errClosed = errors.New("the sandbox is closed")

// Store gets each image once, however many callers want it at a time.
type Store[Image any] struct {
	// Logger must be set before the first use, if at all.
	Logger *slog.Logger
	obtain func(context.Context, engine.ImageSource) (Image, error)
	// ahead is shared between tenants.
	ahead *turns.Slots

	// ctx ends only with the store: a fetch goes on if its caller gives up, since the next job will
	// need the same image.
	ctx      context.Context
	cancel   context.CancelFunc
	fetching sync.WaitGroup

	mu      sync.Mutex // guards the rest
	fetches map[string]*fetch[Image]
	// statuses has the pending and failed pulls, and pauses the backoff of each rate-limited registry.
	statuses map[string]imageinfo.ImageStatus
	pauses   map[string]*pause
	// queued has, for each tenant, the images that it waits for.
	queued map[string]map[string]bool
	// held counts the jobs that use each image. defined has those that a sandbox's definition names.
	held    map[string]int
	defined map[string]bool
}

type fetch[Image any] struct {
	done  chan struct{}
	image Image
	err   error
}

// NewStore takes the function that finds an image on the engine. If that has to pull, it calls [Store.Pull].
func NewStore[Image any](obtain func(context.Context, engine.ImageSource) (Image, error)) *Store[Image] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Store[Image]{
		Logger: slog.New(slog.DiscardHandler), obtain: obtain, ahead: turns.New(pullsAhead), ctx: ctx, cancel: cancel,
		fetches: map[string]*fetch[Image]{}, statuses: map[string]imageinfo.ImageStatus{}, pauses: map[string]*pause{},
		queued: map[string]map[string]bool{}, held: map[string]int{}, defined: map[string]bool{},
	}
}

// Close ends the fetches in progress.
func (s *Store[Image]) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.fetching.Wait()
}

func keyOf(s engine.ImageSource) string {
	return fmt.Sprintf("%q %q %q", imageinfo.Canonical(s.Image), s.Folder, s.Args)
}

// Get returns an image, pulling or building it if the engine lacks it.
func (s *Store[Image]) Get(ctx context.Context, from engine.ImageSource) (none Image, _ error) {
	key := keyOf(from)
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		return none, errClosed
	}
	f := s.fetches[key]
	if f == nil {
		f = &fetch[Image]{done: make(chan struct{})}
		s.fetches[key] = f
		s.fetching.Go(func() {
			defer close(f.done)
			f.image, f.err = s.obtain(s.ctx, from)
			if f.err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.fetches, key)
			}
		})
	}
	s.mu.Unlock()
	select {
	case <-f.done:
		return f.image, f.err
	case <-ctx.Done():
		return none, s.explain(from.Image, fmt.Errorf("waiting for image %s: %w", from, context.Cause(ctx)))
	}
}

// GetAll gets a definition's own images, and exempts them from eviction.
func (s *Store[Image]) GetAll(ctx context.Context, sources []engine.ImageSource) (images []Image, err error) {
	for _, from := range sources {
		s.mu.Lock()
		s.defined[imageinfo.Canonical(from.Image)] = true
		s.mu.Unlock()
		image, err := s.Get(ctx, from)
		if err != nil {
			return nil, err
		}
		images = append(images, image)
	}
	return images, nil
}

// IsDefined reports whether [Store.GetAll] was asked for the image.
func (s *Store[Image]) IsDefined(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.defined[imageinfo.Canonical(name)]
}

// Hold protects an image from eviction until release is called.
func (s *Store[Image]) Hold(name string) (release func()) {
	name = imageinfo.Canonical(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[name]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held[name]--; s.held[name] == 0 {
			delete(s.held, name)
		}
	}
}

// Forget makes Get ask the engine for an image again, unless a fetch is in progress.
func (s *Store[Image]) Forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := keyOf(engine.ImageSource{Image: name})
	if f := s.fetches[key]; f != nil {
		select {
		case <-f.done:
			delete(s.fetches, key)
		default:
		}
	}
}

// ForgetAll makes Get ask the engine again.
func (s *Store[Image]) ForgetAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.fetches)
}
