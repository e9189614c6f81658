package pool

import (
	"log/slog"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// Config describes a pool.
type Config struct {
	// Sandboxes are the definitions to serve; none means the default one.
	Sandboxes []sandbox.Definition
	// Lazy opens each sandbox when it is first used, not in New.
	Lazy bool
	// Concurrency is the number of slots; zero means one for each CPU.
	Concurrency int
	// MemoryAllowance caps the sum of all containers' memory budgets, including idle ones and
	// spares. An idle session counts only for the memory that it uses. Zero means each engine's
	// total memory.
	MemoryAllowance limits.Bytes
	// Spares pre-starts containers as soon as a sandbox opens. Without it, a sandbox gets spares
	// only once a second job has needed a new container.
	Spares bool
	// SessionGrace lets leased sessions outlive the pool, so that another pool on the same engine
	// can [Pool.Resume] them. Their containers wait until so long after their leases end. Zero ends
	// them with the pool.
	SessionGrace time.Duration
	// Host says who owns the containers and where progress is shown.
	Host sandbox.Host
	// Logger never receives a job's code or output; nil discards.
	Logger *slog.Logger

	// peers is nil outside a fleet; see [Pool.SetPeers].
	peers Peers
}

// Options adjust one job's run.
type Options struct {
	// Waited is how much of the job's timeout was spent before it reached the pool, as in a queue.
	Waited time.Duration
	// OnStart is called once a container is ready, just before the program
	// first starts. An error ends the job, unrun, with status error.
	OnStart func() error
	// OnPull is called if the job must wait for its image to be pulled; it holds no slot meanwhile.
	// The returned function is called when the wait ends.
	OnPull func() (done func())
	// OnOutput receives output as it comes, up to the job's cap for all of its
	// test cases together. It may keep the chunk, and must not block.
	OnOutput func(jobs.Chunk)
	// Placement is set by a queue that routes sessions between pools, together with OnReturn.
	Placement *sessions.Placement
	// OnReturn gives the job back to that queue, if the pool does not have the session that the
	// queue expects, or has no room for a new one. The job then ends, unrun, with status error.
	OnReturn func(noRoom bool)
	// LeaveRoom keeps a new leased session from taking the last of the room, if its tenant holds most of it.
	LeaveRoom bool
}
