package docker

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"

	"github.com/sandq/sandq/internal/engine/docker/images"
)

// layer is a set of extra files on top of a request's image, such as a compiler's caches. It is
// committed as a derived image, so it is never seen half written.
type layer struct {
	tag     string
	present bool
}

// startLayered starts a bare container, with the request's layer if the engine has that.
func (s *Sandbox) startLayered(ctx context.Context, r engine.Request, image *images.Image) (*engine.Container, error) {
	wanted := layer{tag: "sandq-warm:" + s.spec.LayerKey(image.ID, r)[:20]}
	id := image.ID
	if found, err := s.engine.ImageInspect(ctx, wanted.tag); err == nil {
		id, wanted.present = found.ID, true
	}
	return s.startFrom(ctx, r, image, id, wanted)
}

func (h *handle) HasLayer() bool { return h.layer.present }

func (h *handle) SaveLayer(ctx context.Context, write func(archive io.Writer) error) error {
	return h.topology.derive(ctx, &h.handover.Image, h.layer.tag, "a warm compiler", write)
}

// derive tags an image that has the files of a tar archive on top of another. They come as an archive
// since a runtime such as gVisor hides changes to a container's root from the engine's commit.
func (s *Sandbox) derive(
	ctx context.Context, base *images.Image, tag, what string, write func(archive io.Writer) error,
) error {
	return s.withStaging(ctx, base, nil, func(_ context.Context, staging string) error {
		archive, writer := io.Pipe()
		copied := make(chan error, 1)
		go func() {
			err := s.engine.CopyToContainer(ctx, staging, "/", archive, container.CopyToContainerOptions{})
			_ = archive.Close()
			copied <- s.engine.Failed("copying files", err)
		}()
		err := write(writer)
		_ = writer.Close()
		if err := errors.Join(err, <-copied); err != nil {
			return err
		}
		_, err = s.engine.ContainerCommit(ctx, staging, container.CommitOptions{
			Reference: tag, Comment: base.Name + " with " + what,
		})
		return s.engine.Failed("saving an image", err)
	})
}
