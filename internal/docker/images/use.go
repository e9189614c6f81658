package images

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/errdefs"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text/digest"
	"github.com/sandq/sandq/jobs"
)

// markRepository holds a second tag for each image that an instance pulled for
// its jobs. So the engine itself keeps, across restarts, which images may be
// removed and, as the time of the last tagging, when each was last used.
const markRepository = "sandq-pulled"

// useResolution keeps a stream of small jobs from tagging their image for each one.
const useResolution = time.Second

func (s *Store) markPrefix() string { return markRepository + ":" + digest.Of(s.Instance)[:8] + "-" }

func (s *Store) mark(name string) string { return s.markPrefix() + digest.Of(name)[:20] }

// Use gets a job's image, and keeps it on the engine until release is called. If
// it has to be pulled, waiting is called first, and what that returns afterwards.
func (s *Store) Use(ctx context.Context, name string, waiting func() (done func())) (release func(), err error) {
	spelled, name := name, imageinfo.Canonical(name)
	s.mu.Lock()
	s.held[name]++
	fresh := time.Since(s.checked[name]) < useResolution
	s.mu.Unlock()
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held[name]--; s.held[name] == 0 {
			delete(s.held, name)
		}
	}
	if fresh {
		return release, nil
	}
	if err = s.ensure(ctx, spelled, name, waiting); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// ensure looks for the name as it was spelled, which may be an image's id.
func (s *Store) ensure(ctx context.Context, spelled, name string, waiting func() (done func())) error {
	switch found, err := s.engine.ImageInspect(ctx, spelled); {
	case errdefs.IsNotFound(err):
		s.forget(name)
		defer waiting()()
		if _, err := s.Get(ctx, Source{Image: name}); err != nil {
			return s.explain(name, err)
		}
	case err != nil:
		return s.engine.Failed("inspecting image "+name, err)
	case found.Config != nil && found.Config.Labels[labelSnapshotBytes] != "": // by its tag or its id, under a wide pattern
		return &jobs.FieldError{Field: "image", Reason: "is a snapshot, from which only its tenant can create a session"}
	default:
		_ = s.engine.ImageTag(ctx, s.mark(name), s.mark(name)) // it fails for an image that is not ours
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checked[name] = time.Now()
	return nil
}

// explain adds a rate limit to the reason why a wait ended.
func (s *Store) explain(name string, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if note := s.notes[name]; note.State == imageinfo.RateLimited {
		return fmt.Errorf("%w; the registry said: %s", err, note.Error)
	}
	return err
}

// bring pulls an image, and makes room for it unless a definition names it.
func (s *Store) bring(ctx context.Context, name string) (err error) {
	canonical := imageinfo.Canonical(name)
	defer func() { s.settle(canonical, err) }()
	if err := s.pullPatiently(ctx, name); err != nil {
		return fmt.Errorf("image %s is not on the engine and could not be pulled (check its name, `docker login` and the network): %w", name, err)
	}
	s.changed.Store(true)
	if _, defined := s.defined.Load(canonical); defined {
		return nil
	}
	if err := s.engine.ImageTag(ctx, canonical, s.mark(canonical)); err != nil {
		return s.engine.Failed("tagging image "+name, err)
	}
	if err := s.MakeRoom(ctx, 0); err != nil && ctx.Err() == nil {
		s.Logger.Warn("could not bring images within the disk limit", "error", err)
	}
	return nil
}

// forget drops what is remembered of an image, but not a fetch that is under way.
func (s *Store) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.checked, name)
	key := Source{Image: name}.key()
	if f := s.fetches[key]; f != nil {
		select {
		case <-f.done:
			delete(s.fetches, key)
		default:
		}
	}
}
