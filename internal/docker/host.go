package docker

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
	// ImageDisk bounds the images that were pulled for jobs, together with
	// snapshots. Past it, the least recently used go. Zero means no bound.
	ImageDisk limits.Bytes
	// Progress receives the output of pulls and builds; nil discards it.
	Progress io.Writer
	// Logger may be nil.
	Logger *slog.Logger
}
