package sandbox

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
)

type (
	// Snapshot is the files of a container at one moment, kept on an engine.
	Snapshot = engine.Snapshot
	// Saving says how to keep a snapshot: its ID, Kind, Tenant, Lifetime, Config and Note.
	Saving = engine.Saving
	// SnapshotKind says what a snapshot is kept for.
	SnapshotKind = engine.SnapshotKind
	// ImageConfig is how an image wants its programs started: its Env, User, WorkingDir and so on.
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

// The states of a snapshot.
const (
	SnapshotSaving = engine.SnapshotSaving
	SnapshotReady  = engine.SnapshotReady
)

var (
	// ErrNoSnapshot means that the tenant has no snapshot of that id, or that it has expired.
	ErrNoSnapshot = engine.ErrNoSnapshot
	// ErrDiskFull means that a snapshot does not fit in the host's ImageDisk.
	ErrDiskFull = engine.ErrDiskFull
	// ErrNoBase means that an engine can get the image under a snapshot's layers neither by name nor from its source.
	ErrNoBase = engine.ErrNoBase
)

// SnapshotID makes an id for a [Saving] from a random token.
func (s *Sandbox) SnapshotID(token string) string { return engine.SnapshotID(s.EngineKey(), token) }

// Snapshots lists those that a tenant took of this sandbox's sessions, the newest first.
func (s *Sandbox) Snapshots(ctx context.Context, tenant string) (snapshots []Snapshot, _ error) {
	all, err := s.Manifests(ctx)
	for i := range all {
		if all[i].Tenant == tenant && all[i].Kind == KindSnapshot {
			snapshots = append(snapshots, all[i].Describe())
		}
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return b.Created.Compare(a.Created) })
	return snapshots, err
}

// Snapshot finds one of a tenant's, of any kind.
func (s *Sandbox) Snapshot(ctx context.Context, tenant, id string) (Snapshot, error) {
	manifest, err := s.Manifest(ctx, tenant, id)
	if err != nil {
		return Snapshot{}, err
	}
	return manifest.Describe(), nil
}

// SaveContainer saves the files of a kept container that this process does not hold, whatever its settings
// and its supervisor's release. It fences off the former owner, and fails as [Sandbox.Resume] does, but never
// with [ErrOtherSettings]. It leaves the container frozen, for [Sandbox.RemoveContainer].
func (s *Sandbox) SaveContainer(ctx context.Context, containerID string, owner int64, how Saving) (Snapshot, error) {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return Snapshot{}, err
	}
	return store.SaveContainer(ctx, containerID, owner, how)
}

// CopySnapshot keeps the files that a request would start from, a snapshot's or an image's, under another
// id, config or lifetime. It copies no file.
func (s *Sandbox) CopySnapshot(ctx context.Context, from Request, how Saving) (Snapshot, error) {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return Snapshot{}, err
	}
	return store.CopySnapshot(ctx, from, how)
}

// ImageConfig describes the snapshot or the image that a request would start from. Its ID is the same on every engine.
func (s *Sandbox) ImageConfig(ctx context.Context, of Request) (imageinfo.Description, error) {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return imageinfo.Description{}, err
	}
	origin, err := store.Origin(ctx, of)
	id := text.Digest(origin.Chain(), origin.RunConfig())
	return imageinfo.Description{ID: id, Architecture: origin.Base.Architecture, Config: origin.Config}, err
}

// Manifests lists the snapshots that this sandbox can start from, of every tenant and kind.
func (s *Sandbox) Manifests(ctx context.Context) ([]Manifest, error) {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return nil, err
	}
	return store.Manifests(ctx)
}

// Manifest describes one of a tenant's snapshots, for another engine's [Sandbox.ImportSnapshot].
func (s *Sandbox) Manifest(ctx context.Context, tenant, id string) (Manifest, error) {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return Manifest{}, err
	}
	return store.Manifest(ctx, tenant, id)
}

// ExportLayer writes a layer of a snapshot that another engine's [Sandbox.ImportSnapshot] asked for. The
// stream's length is not known beforehand.
func (s *Sandbox) ExportLayer(ctx context.Context, tenant, id, layer string, to io.Writer) error {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return err
	}
	return store.ExportLayer(ctx, tenant, id, layer, to)
}

// ImportSnapshot gives this engine another's snapshot, under the same id. It opens only the layers that it
// lacks. It trusts neither the manifest nor the streams, and leaves nothing if it fails.
func (s *Sandbox) ImportSnapshot(ctx context.Context, manifest Manifest, open LayerSource) error {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return err
	}
	if err := manifest.Validate(); err != nil {
		return err
	}
	if spec := s.def.spec(); !spec.Shows(&manifest) {
		return fmt.Errorf("%w: it has expired, or is another sandbox's", ErrNoSnapshot)
	}
	// A registry is the cheaper source of the image. Failing that, its files come as one more layer.
	name := manifest.Base.Name
	madeLocally := name == "" || strings.HasPrefix(name, "sandq-")
	if !madeLocally && name != s.def.Image && s.policy.AllowsImage(name) {
		if release, err := s.UseImage(ctx, name, func() func() { return func() {} }); err == nil {
			defer release()
		}
	}
	return store.ImportSnapshot(ctx, manifest, open)
}

// DeleteSnapshot removes one of a tenant's, of any kind. Sessions that started from it go on.
func (s *Sandbox) DeleteSnapshot(ctx context.Context, tenant, id string) error {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return err
	}
	return store.DeleteSnapshot(ctx, tenant, id)
}

// ExpireSnapshots removes the engine's expired and deleted snapshots, to free their disk space.
func (s *Sandbox) ExpireSnapshots(ctx context.Context) error {
	store, err := part[engine.SnapshotStore](s)
	if err != nil {
		return err
	}
	return store.ExpireSnapshots(ctx)
}

// EngineKey identifies the engine. It begins the ids of the snapshots that are taken there.
func (s *Sandbox) EngineKey() string {
	if store, ok := s.engine.(engine.SnapshotStore); ok {
		return store.EngineKey()
	}
	return ""
}

// FormerEngineKey is what earlier releases took for [Sandbox.EngineKey], and so what their sessions' records
// and their snapshots' ids have. Cloned hosts share it.
func (s *Sandbox) FormerEngineKey() string {
	if former, ok := s.engine.(interface{ FormerEngineKey() string }); ok {
		return former.FormerEngineKey()
	}
	return s.EngineKey()
}
