package oci

import (
	"context"
	"io"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
)

// Import adds an archive's images to the host's engine, and returns their names. It needs no runtime.
func Import(ctx context.Context, host engine.Host, archive io.Reader, tag string) ([]string, error) {
	store, err := openLayers(host)
	if err != nil {
		return nil, err
	}
	return store.Import(ctx, archive, tag)
}

func openLayers(host engine.Host) (*layers.Store, error) {
	return layers.Open(layers.Options{
		Dir: host.EngineDir, Shared: host.SharedImages, Instance: host.Instance, DiskLimit: host.ImageDisk,
		Logger: host.Logger, Progress: host.Progress,
	})
}
