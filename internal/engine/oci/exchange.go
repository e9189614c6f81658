//go:build linux

package oci

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/changes"
)

// ExportLayer implements [engine.SnapshotStore].
func (s *imageStore) ExportLayer(ctx context.Context, tenant, id, layer string, to io.Writer) error {
	image, m, err := s.findSnapshot(tenant, id)
	if err != nil {
		return err
	}
	draft, err := s.store.Draft(image)
	if err != nil {
		return err
	}
	defer draft.Close()
	if m.HasLayer(layer) {
		return s.store.Send(ctx, layer, to)
	} else if layer != m.Base.LayerID() {
		return engine.ErrNoSnapshot
	}
	_, base := originOf(image)
	order := flattening{Folder: folder(draft.Folder())}
	order.Lower, err = s.store.Hold(base, draft.Folder())
	if err != nil {
		return err
	}
	return layers.FromShim(ctx, to, func(pipe *os.File) error {
		_, err := flatten(ctx, order, pipe)
		return err
	})
}

type flattening struct {
	Folder folder
	Lower  string
}

// flatten writes all of an image's files as one layer.
var flatten = shim.Register("flatten", func(_ context.Context, f flattening, to []*os.File) (struct{}, error) {
	return struct{}{}, inOwnMounts(func() error {
		if err := mountRoot(f.Folder, f.Lower); err != nil {
			return err
		}
		root := f.Folder.path("root")
		defer func() { _ = unix.Unmount(root, unix.MNT_DETACH) }()
		return changes.Pack(to[0], changes.Tree{Root: root, Skip: engine.EnginePaths(&supervisor.Config{})})
	})
})

// ImportSnapshot implements [engine.SnapshotStore].
func (s *imageStore) ImportSnapshot(ctx context.Context, m engine.Manifest, open engine.LayerSource) error {
	base, err := s.findBase(&m.Base)
	if err != nil {
		return err
	}
	return s.keep(ctx, &m, base, true, func(layer string, to io.Writer) error { return open.Copy(ctx, layer, to) })
}

// findBase returns an image with the same layers or, if the store lacks any, one whose only layer is all of them.
func (s *imageStore) findBase(wanted *engine.Base) (*layers.Image, error) {
	base := &layers.Image{ID: wanted.LayerID()}
	for _, id := range wanted.DiffIDs {
		base.Layers = append(base.Layers, strings.TrimPrefix(id, "sha256:"))
	}
	if !s.store.Has(base.Layers...) {
		base.Layers = []string{base.ID}
		return base, nil
	}
	all, err := s.store.List()
	for _, image := range all {
		if slices.Equal(image.Layers, base.Layers) {
			base.ID = image.ID
		}
	}
	return base, err
}
