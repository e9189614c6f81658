// Package engine is what sandq asks of a container engine, and all that is the same on every engine:
// the connection to a container's supervisor, attaching to it again, and the watch on its usage.
//
// An [Engine] starts the containers of one [Spec]. For each it makes a [Handle], and [Connect] turns
// that into a [Container]. What only some engines can do is in optional interfaces, which callers
// find by a type assertion. Package enginetest defines what an engine must do.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/limits"
)

// Engine starts the containers of one [Spec]. It is safe for concurrent use.
type Engine interface {
	Info() Info
	// Ping reports whether the engine answers.
	Ping(ctx context.Context) error
	// Enforceable fails if the engine cannot enforce the spec.
	Enforceable() error
	// Prepare opens the workspace and gets the images, and returns the id of the sandbox's own.
	// hostVariables are NAME=value pairs for jobs. policy is for [Spec.ProxyEnv] and [Parts].
	Prepare(ctx context.Context, hostVariables []string, policy *egress.Policy) (imageID string, err error)
	// Footprint is the memory that the request's containers may use together.
	Footprint(r Request) limits.Bytes
	// Start returns a container that is ready to run steps, its services ready too. If it fails, or ctx
	// ends first, nothing is left.
	Start(ctx context.Context, r Request) (*Container, error)
	// Reap removes what dead workers left, and returns the number of objects removed. It never
	// removes a running container that another worker may resume.
	Reap(ctx context.Context, alive func(worker string) bool) (int, error)
	// Close ends pulls in progress and disconnects.
	Close() error
}

// Resumer is an engine whose containers another process can take over; see [Container.Keep].
type Resumer interface {
	// Resume makes this process the container's owner, and fences off the former one. It fails with
	// [ErrFencedOff] if the container has had an owner with a higher number; zero means the next.
	Resume(ctx context.Context, containerID string, owner int64) (*Container, Request, error)
}

// ImageStore is an engine that pulls and builds images on request.
type ImageStore interface {
	// MissingImages lists the images that Prepare would pull and the folders that it would build.
	MissingImages(ctx context.Context) ([]string, error)
	// Build pulls or builds the spec's images, and returns their names.
	Build(ctx context.Context, rebuild bool) (names []string, err error)
	// UseImage gets a job's image, and keeps it until release. It calls waiting before a pull.
	UseImage(ctx context.Context, name string, waiting func() (done func())) (release func(), err error)
	// Images starts to pull the named images, and lists all that the engine has or is pulling.
	// Tenants take turns at these pulls.
	Images(ctx context.Context, tenant string, pull []string) ([]imageinfo.ImageStatus, error)
}

// SnapshotStore is an engine that keeps snapshots, and exchanges them with others. Its handles are [Saver]s.
// Package sandbox explains each method.
type SnapshotStore interface {
	EngineKey() string
	SaveContainer(ctx context.Context, containerID string, owner int64, how Saving) (Snapshot, error)
	CopySnapshot(ctx context.Context, from Request, how Saving) (Snapshot, error)
	// Origin describes the snapshot or the image that a request would start from.
	Origin(ctx context.Context, of Request) (Origin, error)
	Manifests(ctx context.Context) ([]Manifest, error)
	Manifest(ctx context.Context, tenant, id string) (Manifest, error)
	ExportLayer(ctx context.Context, tenant, id, layer string, to io.Writer) error
	// ImportSnapshot takes a valid manifest.
	ImportSnapshot(ctx context.Context, manifest Manifest, open LayerSource) error
	DeleteSnapshot(ctx context.Context, tenant, id string) error
	ExpireSnapshots(ctx context.Context) error
}

// Inspector is an engine that shows operators its containers.
type Inspector interface {
	Containers(ctx context.Context, all bool) ([]ContainerInfo, error)
	DescribeContainer(ctx context.Context, name string) (ContainerInfo, error)
	Logs(ctx context.Context, name string, lines int, to io.Writer) error
	RemoveContainer(ctx context.Context, name string) error
	// Try starts and removes one container, to show that the engine runs it as asked.
	Try(ctx context.Context) error
}

var (
	// ErrNoContainer means that the instance has no container of that name on the engine.
	ErrNoContainer = errors.New("no such container")
	// ErrNotResumable means that a container has gone, or was made with other settings.
	ErrNotResumable = errors.New("the container cannot be resumed")
	// ErrOtherSettings is the latter. The container is left as it is.
	ErrOtherSettings = fmt.Errorf("%w: the sandbox's settings have changed", ErrNotResumable)
	// ErrNoSnapshot means that the tenant has no snapshot of that id, or that it has expired.
	ErrNoSnapshot = errors.New("no such snapshot")
	// ErrNoBase means that an engine can get the image under a snapshot's layers neither by name nor from its source.
	ErrNoBase = errors.New("the engine lacks the snapshot's image")
	// ErrDiskFull means that the host's ImageDisk would be passed even with every idle image removed.
	ErrDiskFull = errors.New("the disk limit for images is reached")
	// ErrUnsupported means that the engine lacks an optional part.
	ErrUnsupported = errors.New("the sandbox's engine cannot do that")
)

// Info describes an engine.
type Info struct {
	// Product is, for example, "Docker" or "Podman".
	Product       string
	Rootless      bool
	ID, Version   string
	Address       string
	CgroupVersion string
	CPUs          int
	Memory        limits.Bytes
}

// ContainerInfo describes a container on an engine.
type ContainerInfo struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Image string `json:"image"`
	State string `json:"state"`
	// Role is "sandbox", "compiler", "service", "stream" or "files". It and the next three
	// are empty for a container that sandq did not start.
	Role     string    `json:"role"`
	Instance string    `json:"instance"`
	Worker   string    `json:"worker"`
	Sandbox  string    `json:"sandbox"`
	Created  time.Time `json:"created"`
	// CPU is the number of cores in use.
	CPU         float64      `json:"cpu"`
	Memory      limits.Bytes `json:"memory_bytes"`
	MemoryLimit limits.Bytes `json:"memory_limit_bytes"`
}
