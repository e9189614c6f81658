package docker

import (
	"context"
	"io"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/bytecode"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/text"
)

// bytecodeBase keeps an image's variant with .pyc files under a tag that is derived from its id.
func (s *Sandbox) bytecodeBase(image *images.Image) bytecode.Base {
	tag := "sandq-bytecode:" + text.Digest(image.ID)[:20]
	return bytecode.Base{
		ID: image.ID, Name: image.Name,
		Find: func(ctx context.Context) string {
			if found, err := s.engine.ImageInspect(ctx, tag); err == nil {
				return found.ID
			}
			return image.ID
		},
		Start: func(ctx context.Context, r engine.Request, id string) (*engine.Container, error) {
			return s.startFrom(ctx, r, image, id, layer{})
		},
		Save: func(ctx context.Context, write func(io.Writer) error) error {
			return s.derive(ctx, image, tag, ".pyc files", write)
		},
	}
}

func (s *Sandbox) prepareBytecode(ctx context.Context, image *images.Image) {
	if found, err := s.engine.ImageInspect(ctx, image.ID); err == nil && found.Config != nil {
		s.bytecode.Prepare(ctx, s.bytecodeBase(image), found.Config.Env)
	}
}
