package images

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

// markRepository holds a marker tag for each image that an instance pulled for its jobs. The tag
// says that the image may be evicted, and the time of its last tagging is the image's last use. The
// engine keeps both across restarts.
const markRepository = "sandq-pulled"

// useResolution is how often, at most, an image's last use is recorded, so that small jobs do not
// each cost a tagging.
const useResolution = time.Second

func (s *Store) markPrefix() string { return markRepository + ":" + text.Digest(s.Instance)[:8] + "-" }

func (s *Store) mark(name string) string { return s.markPrefix() + text.Digest(name)[:20] }

// Use gets a job's image, and protects it from eviction until release is called. If it has to be
// pulled, Use calls waiting before the pull and done after it.
func (s *Store) Use(ctx context.Context, name string, waiting func() (done func())) (release func(), err error) {
	spelled, name := name, imageinfo.Canonical(name)
	if len(TagsIn([]string{name}, snapshotRepository, BaseRepository, LayersRepository)) > 0 {
		return nil, errSnapshot() // and no registry is asked for it
	}
	release = s.Hold(name)
	if checked, _ := s.checked.Get(name); time.Since(checked) < useResolution {
		return release, nil
	}
	err = s.ensure(ctx, spelled, name, waiting)
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// ensure pulls the image if it is missing, and records its use. It inspects the name as the job
// spelled it, since that may be an image's id.
func (s *Store) ensure(ctx context.Context, spelled, name string, waiting func() (done func())) error {
	switch found, err := s.engine.ImageInspect(ctx, spelled); {
	case errdefs.IsNotFound(err):
		s.forget(name)
		defer waiting()()
		if _, err := s.Get(ctx, engine.ImageSource{Image: name}); err != nil {
			return err
		}
	case err != nil:
		return s.engine.Failed("inspecting image "+name, err)
	// A broad allowed_images pattern can match a snapshot's tag or id.
	case found.Config != nil && found.Config.Labels[labelSnapshotBytes] != "":
		return errSnapshot()
	default:
		s.recordUse(ctx, name)
	}
	s.checked.Add(name, time.Now())
	return nil
}

func errSnapshot() error {
	return &jobs.FieldError{Field: "image", Reason: "is a snapshot, from which only its tenant can create a session"}
}

// recordUse fails harmlessly for an image that we did not pull, since that has no mark.
func (s *Store) recordUse(ctx context.Context, name string) {
	tag := s.mark(name)
	// That store dates only a new tag. The mark itself must stay, even if this process dies here.
	if s.engine.ContainerdStore() {
		tag += "-used"
		_, _ = s.engine.ImageRemove(ctx, tag, image.RemoveOptions{})
	}
	_ = s.engine.ImageTag(ctx, s.mark(name), tag)
}

// pullAndTrim pulls an image. Unless a definition names it, it is then marked as evictable, and
// others are evicted to stay within the disk limit.
func (s *Store) pullAndTrim(ctx context.Context, name string) error {
	canonical := imageinfo.Canonical(name)
	if err := s.pull(ctx, name); err != nil {
		return fmt.Errorf("image %s is not on the engine and could not be pulled (%s): %w",
			name, pullAdvice(name, err), err)
	}
	s.changed.Store(true)
	if s.IsDefined(name) {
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

// otherPlatform matches Docker's and Podman's words for an image that lacks the engine's architecture.
var otherPlatform = regexp.MustCompile(
	`no matching manifest for|no match for platform|no image found in .* for architecture`)

func pullAdvice(name string, err error) string {
	if otherPlatform.MatchString(err.Error()) {
		return "it is not made for this engine's architecture: use an engine that it is made for or, to emulate it, " +
			"first run `docker pull --platform linux/amd64 " + name + "`, with the platform that it has"
	}
	return "check its name, `docker login` and the network"
}

// forget drops an image from the caches, but keeps a fetch that is in progress.
func (s *Store) forget(name string) {
	s.checked.Remove(name)
	s.Forget(name)
}
