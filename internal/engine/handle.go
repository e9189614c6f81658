package engine

import (
	"context"
	"io"
	"time"

	"github.com/sandq/sandq/limits"
)

// Handle is an engine's side of one running container, with its services and networks.
type Handle interface {
	ID() string
	// Image is the id of the container's image.
	Image() string
	// DiskSize is what a machine has written. It may take long.
	DiskSize(ctx context.Context) (limits.Bytes, error)
	// End waits briefly for the container to end, and says why it did. Memory counts only if it ran
	// out after the given time.
	End(ctx context.Context, since time.Time) End
	// Release closes the streams, and leaves the container to itself or to its next owner.
	Release()
	// Remove has its own deadline, and is safe to repeat. Once another owner has resumed the
	// container, it only releases it.
	Remove() error
}

// End is why a container ended.
type End int

// The ends.
const (
	// Unexplained covers a removal, a kill from outside, and an engine that does not say.
	Unexplained End = iota
	OutOfMemory
	// Crashed means that the supervisor exited with an error.
	Crashed
)

// Stream is the supervisor's stdin and stdout.
type Stream interface {
	io.ReadWriter
	// Abort closes the stream, which unblocks reads and writes.
	Abort()
	// Explain appends the end of the process's stderr to an error.
	Explain(err error) error
}

// Reattacher is a [Handle] whose container can be given a new stream. Both methods fail with
// [ErrGone] only on the engine's definite word, and with [ErrFencedOff] if it has a later owner.
type Reattacher interface {
	// Protect makes the container resumable, and exempts it from reaping while it runs.
	Protect(ctx context.Context) error
	// Reattach starts the command where it can reach the supervisor and no job can reach it, and
	// returns its stream.
	Reattach(ctx context.Context, command []string) (Stream, error)
}

// Saver is the [Handle] of a [SnapshotStore]. Its methods are called one at a time.
type Saver interface {
	// Freeze and Thaw are safe to repeat.
	Freeze(ctx context.Context) error
	Thaw(ctx context.Context) error
	// Save needs a frozen container. It may call packed once it has read the files.
	Save(ctx context.Context, how Saving, packed func()) (Snapshot, error)
}

// LayerSaver is a [Handle] that can save files as the layer that its [Request] names.
type LayerSaver interface {
	HasLayer() bool
	// SaveLayer saves the tar archive that write produces, unless that fails.
	SaveLayer(ctx context.Context, write func(archive io.Writer) error) error
}

// Namer is a [Handle] whose container can show its session's name to people who list containers.
type Namer interface {
	NameAfter(ctx context.Context, session string) error
}
