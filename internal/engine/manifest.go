package engine

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandq/sandq/limits"
)

// SnapshotKind says what a snapshot is kept for.
type SnapshotKind string

// The kinds. Only the first is listed to users.
const (
	// KindSnapshot is one that a user took of a machine.
	KindSnapshot SnapshotKind = ""
	// KindSession is all the files of a session of any profile, to start it again from. The disk limit for
	// images never refuses one, and its files count against the disk budget of the container that gets them.
	KindSession SnapshotKind = "session"
	// KindImage is a built image, or a step towards one. Any of its tenant's sandboxes can start from it.
	KindImage SnapshotKind = "image"
)

// ErrNoBase means that an engine cannot get the image that a snapshot's layers lie on.
var ErrNoBase = errors.New("the engine lacks the snapshot's image")

// Saving says how to keep a snapshot.
type Saving struct {
	// ID has up to 80 of a-z, 0-9 and "-"; empty means a new one. It replaces the tenant's snapshot of that id.
	ID       string
	Kind     SnapshotKind
	Tenant   string
	Lifetime time.Duration
	// Config is nil to keep that of the source.
	Config *ImageConfig
	// Note is the caller's own, of up to 64 KiB.
	Note string
}

// ImageConfig is how an image wants its programs started.
type ImageConfig struct {
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}

// Manifest describes a snapshot in terms that hold on any engine. It travels as JSON.
type Manifest struct {
	Format   int          `json:"v"`
	Tenant   string       `json:"tenant"`
	Kind     SnapshotKind `json:"kind,omitempty"`
	Snapshot Snapshot     `json:"snapshot"`
	// Source is the request of the container that it was taken from.
	Source Request     `json:"source"`
	Config ImageConfig `json:"config"`
	Note   string      `json:"note,omitempty"`
	Base   Base        `json:"base"`
	// Layers lie on the base, the lowest first.
	Layers []Layer `json:"layers"`
}

// Base identifies an image by its content, since engines give one image different ids.
type Base struct {
	// Name is where it may be pulled from.
	Name         string   `json:"name"`
	Architecture string   `json:"architecture"`
	DiffIDs      []string `json:"diff_ids"`
}

// Layer is a set of changes to files. It has the same id on every engine.
type Layer struct {
	ID    string       `json:"id"`
	Bytes limits.Bytes `json:"bytes"`
}

// LayerSource gives the stream of a layer that an engine lacks. It is called for one layer at a time.
type LayerSource func(ctx context.Context, layer string) (io.ReadCloser, error)

// Library is an engine whose snapshots can be moved; package sandbox explains each method.
type Library interface {
	SaveContainer(ctx context.Context, containerID string, owner int64, how Saving) (Snapshot, error)
	CopySnapshot(ctx context.Context, from Request, how Saving) (Snapshot, error)
	ImageConfig(ctx context.Context, of Request) (ImageConfig, error)
	Manifests(ctx context.Context) ([]Manifest, error)
	Manifest(ctx context.Context, tenant, id string) (Manifest, error)
	ExportLayer(ctx context.Context, tenant, id, layer string, to io.Writer) error
	ImportSnapshot(ctx context.Context, manifest Manifest, open LayerSource) error
}

// Saver is the [Handle] of a [Library].
type Saver interface {
	Save(ctx context.Context, how Saving) (Snapshot, error)
	Freeze(ctx context.Context) error
	Thaw(ctx context.Context) error
}

// Save keeps the container's files as a snapshot, exactly or not at all. Its processes are frozen
// meanwhile; if [Container.Freeze] came first, they stay so. If ctx ends first, nothing is left.
func (c *Container) Save(ctx context.Context, how Saving) (Snapshot, error) {
	saver, ok := c.parts.Handle.(Saver)
	if !ok {
		return Snapshot{}, ErrUnsupported
	}
	return saver.Save(ctx, how)
}

// Freeze stops every process until [Container.Thaw], or until a worker resumes the container. The
// supervisor stops too, so call [Container.Keep] first: it, steps and calls would wait. Remove works.
func (c *Container) Freeze(ctx context.Context) error {
	saver, ok := c.parts.Handle.(Saver)
	if !ok {
		return ErrUnsupported
	}
	return saver.Freeze(ctx)
}

// Thaw undoes [Container.Freeze]. Both are safe to repeat.
func (c *Container) Thaw(ctx context.Context) error {
	saver, ok := c.parts.Handle.(Saver)
	if !ok {
		return ErrUnsupported
	}
	return saver.Thaw(ctx)
}
