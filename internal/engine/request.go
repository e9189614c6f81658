package engine

import (
	"io"
	"log/slog"

	"github.com/sandq/sandq/limits"
)

// Host describes the process that owns containers.
type Host struct {
	// Instance is the deployment's name; empty means "default".
	Instance string
	// Deployment identifies the Redis behind the instance, so that two
	// deployments on one engine never touch each other's containers. It is
	// empty for an embedded pool.
	Deployment string
	// Worker identifies this process.
	Worker string
	// Engine is that of the sandboxes that name none; empty means $SANDQ_ENGINE, or else Docker.
	Engine string
	// EngineDir is where the oci engine keeps images and containers; empty means $SANDQ_ENGINE_DIR, or
	// else a folder of this user's. Two folders are two engines.
	EngineDir string
	// SharedImages is another EngineDir of this user's, whose images are used too. It is only read.
	SharedImages string
	// Runtime and Cgroups are those of the oci sandboxes that set none; empty means $SANDQ_RUNTIME
	// and $SANDQ_CGROUPS.
	Runtime, Cgroups string
	// ImageDisk caps the disk space of snapshots and of images pulled for jobs. Above it, the least
	// recently used images are evicted. Zero means no cap.
	ImageDisk limits.Bytes
	// Progress receives the output of pulls and builds; nil discards it.
	Progress io.Writer
	// Logger may be nil.
	Logger *slog.Logger
}

// Request says which container is wanted.
type Request struct {
	// Budget is complete: a zero CPU means no cap, and nothing else is zero.
	Budget limits.Budget
	// Image is one of allowed_images, or empty for the sandbox's own.
	Image string
	// Tenant and ScopeKey pick the workspace's subfolder. ScopeKey is empty in
	// execution scope.
	Tenant, ScopeKey string
	// Compiler asks for a bare container: no network, services, workspace or
	// variables from the host.
	Compiler bool
	// Layer, for a compiler, names files to have on top of the image, if they have been saved.
	Layer string
	// Environment holds NAME=value pairs, each followed by a NUL. It is a string so that Request is
	// comparable.
	Environment string
	// Snapshot is the id of one of the tenant's snapshots, to start from instead of the image.
	Snapshot string
	// NoRoute asks for a container that goes out only through the proxy, though its sandbox is unrestricted.
	NoRoute bool `json:",omitzero"`
	// Pod is set for the machines of a session that brings services.
	Pod Pod `json:",omitzero"`
}
