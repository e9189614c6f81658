//go:build linux

package oci

import (
	"context"
	"io"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/bytecode"
	"github.com/sandq/sandq/internal/engine/oci/layers"
)

// savedFiles is the part of a handle that saves a compiler's files as a layer.
type savedFiles struct {
	images  *imageStore
	request engine.Request
	// base is the image that the container was started from.
	base *layers.Image
}

func (f *savedFiles) layerKey() string { return f.images.spec.LayerKey(f.base.ID, f.request) }

func (f *savedFiles) HasLayer() bool { return f.base.Derived == f.layerKey() }

func (f *savedFiles) SaveLayer(ctx context.Context, write func(archive io.Writer) error) error {
	return f.images.store.Derive(ctx, f.base, f.layerKey(), write)
}

func (s *imageStore) bytecodeBase(image *layers.Image) bytecode.Base {
	key := "bytecode of " + image.ID
	return bytecode.Base{
		ID: image.ID, Name: image.Name,
		Find: func(context.Context) string {
			if _, err := s.store.Derived(key); err != nil {
				return image.ID
			}
			return key
		},
		Start: func(ctx context.Context, r engine.Request, id string) (*engine.Container, error) {
			if id == image.ID {
				return s.start(ctx, r, image)
			}
			compiled, err := s.store.Derived(key)
			if err != nil {
				return nil, err
			}
			return s.start(ctx, r, compiled)
		},
		Save: func(ctx context.Context, write func(io.Writer) error) error {
			return s.store.Derive(ctx, image, key, write)
		},
	}
}
