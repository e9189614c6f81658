package sandbox

import (
	"context"
	"io"

	"github.com/sandq/sandq/internal/engine"
)

type (
	// Saving says how to keep a snapshot: its ID, Kind, Tenant, Lifetime, Config and Note.
	Saving = engine.Saving
	// SnapshotKind says what a snapshot is kept for.
	SnapshotKind = engine.SnapshotKind
	// ImageConfig is an image's Env, User, WorkingDir, Entrypoint and Cmd.
	ImageConfig = engine.ImageConfig
	// Manifest describes a snapshot in terms that hold on any engine. It travels as JSON.
	Manifest = engine.Manifest
	// LayerSource gives the stream of a layer that an engine lacks.
	LayerSource = engine.LayerSource
)

// The kinds of snapshots: a user's, a session's saved files, and a built image or a step towards one.
const (
	KindSnapshot = engine.KindSnapshot
	KindSession  = engine.KindSession
	KindImage    = engine.KindImage
)

// ErrNoBase means that an engine cannot get the image that a snapshot's layers lie on.
var ErrNoBase = engine.ErrNoBase

// SaveContainer saves the files of a kept container that this process does not hold, whatever its settings
// and its supervisor's release. It fences off the former owner, and fails as [Sandbox.Resume] does, but never
// with [ErrOtherSettings]. It leaves the container frozen, for [Sandbox.RemoveContainer].
func (s *Sandbox) SaveContainer(ctx context.Context, containerID string, owner int64, how Saving) (Snapshot, error) {
	library, err := part[engine.Library](s)
	if err != nil {
		return Snapshot{}, err
	}
	return library.SaveContainer(ctx, containerID, owner, how)
}

// CopySnapshot keeps the files that a request would start from, a snapshot's or an image's, under another
// id, config or lifetime. It copies no file.
func (s *Sandbox) CopySnapshot(ctx context.Context, from Request, how Saving) (Snapshot, error) {
	library, err := part[engine.Library](s)
	if err != nil {
		return Snapshot{}, err
	}
	return library.CopySnapshot(ctx, from, how)
}

// ImageConfig is the config of the snapshot or image that a request would start from.
func (s *Sandbox) ImageConfig(ctx context.Context, of Request) (ImageConfig, error) {
	library, err := part[engine.Library](s)
	if err != nil {
		return ImageConfig{}, err
	}
	return library.ImageConfig(ctx, of)
}

// Manifests lists the snapshots that this sandbox can start from, of every tenant and kind.
func (s *Sandbox) Manifests(ctx context.Context) ([]Manifest, error) {
	library, err := part[engine.Library](s)
	if err != nil {
		return nil, err
	}
	return library.Manifests(ctx)
}

// Manifest describes one of a tenant's snapshots, for another engine's [Sandbox.ImportSnapshot].
func (s *Sandbox) Manifest(ctx context.Context, tenant, id string) (Manifest, error) {
	library, err := part[engine.Library](s)
	if err != nil {
		return Manifest{}, err
	}
	return library.Manifest(ctx, tenant, id)
}

// ExportLayer writes a layer of a snapshot that another engine's [Sandbox.ImportSnapshot] asked for. The
// stream's length is not known beforehand.
func (s *Sandbox) ExportLayer(ctx context.Context, tenant, id, layer string, to io.Writer) error {
	library, err := part[engine.Library](s)
	if err != nil {
		return err
	}
	return library.ExportLayer(ctx, tenant, id, layer, to)
}

// ImportSnapshot gives this engine another's snapshot, under the same id. It opens only the layers that it
// lacks. It trusts neither the manifest nor the streams, and leaves nothing if it fails.
func (s *Sandbox) ImportSnapshot(ctx context.Context, manifest Manifest, open LayerSource) error {
	library, err := part[engine.Library](s)
	if err != nil {
		return err
	}
	return library.ImportSnapshot(ctx, manifest, open)
}

// FormerEngineKey is what earlier releases took for [Sandbox.EngineKey], and so what their sessions' records
// and their snapshots' ids have. Cloned hosts share it.
func (s *Sandbox) FormerEngineKey() string {
	if former, ok := s.engine.(interface{ FormerEngineKey() string }); ok {
		return former.FormerEngineKey()
	}
	return s.EngineKey()
}
