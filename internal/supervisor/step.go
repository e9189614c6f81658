package supervisor

import (
	"time"

	"github.com/sandq/sandq/limits"
)

// Folders inside a container. The mounts /tmp and /sandq belong to root, so
// that a job cannot change them; these are made afresh inside them.
const (
	jobFolder    = "/tmp/job"
	HomeFolder   = "/sandq/home"
	Workspace    = "/workspace"
	hiddenFolder = "/tmp/.sandq"
)

// Mode says how a step's program is started.
type Mode int

// The modes.
const (
	// Exec executes Argv.
	Exec Mode = iota
	// Python has the effect of Exec, where Argv is "python3 {file}", by
	// forking the running interpreter.
	Python
	// Cell runs Source in the container's long-lived interpreter.
	Cell
)

// Step is one process to run in a container: a program, a compiler or a test case.
type Step struct {
	Mode Mode
	// Argv may hold "{file}", the path of the saved Source, and "{dir}", its folder.
	Argv []string
	// Args follow Argv, and are only ever text.
	Args []string
	// Source, unless SourceName is empty, is saved under that name: in the
	// job's folder if that is the step's alone, otherwise out of its way.
	Source     []byte
	SourceName string
	// Artifacts are a compiler's output, saved where Source would be.
	Artifacts []File
	// Files are written into the folder where the step starts.
	Files []File
	Env   []string // NAME=value
	Stdin []byte
	// OwnFolder starts the step in an empty folder and ends its processes with
	// it, even in a container that keeps files or has a workspace.
	OwnFolder bool
	// Retain leaves the step's background processes running: it belongs to a
	// session or an invocation.
	Retain bool
	// Scrub asks that the container be left as new; see Exit.Clean.
	Scrub bool

	// RunLimit, if positive, bounds the step's time less its wait for a CPU.
	RunLimit time.Duration
	// Collect lists globs of regular files to return, up to CollectLimit.
	Collect      []string
	CollectLimit limits.Bytes

	// Output receives stdout and stderr as they come, and must not keep data.
	// Returning false stops the step. Live asks for it without delay.
	Output func(stream limits.Stream, data []byte) (more bool)
	Live   bool
}

// File is a file that goes into or comes out of the job's folder.
type File struct {
	Path       string
	Data       []byte
	Executable bool
}

// Cause says what ended a step.
type Cause int

// The causes.
const (
	// Exited means that the program ended by itself, or by a signal not ours.
	Exited Cause = iota
	// Stopped means that the context ended or Output returned false.
	Stopped
	// RunLimitReached means that Step.RunLimit was used up.
	RunLimitReached
	// NotFound means that Argv[0] could not be executed; see Exit.Detail.
	NotFound
	// NotPrepared means that the step's files could not be written; see Exit.Detail.
	NotPrepared
)

// Exit is how a step ended.
type Exit struct {
	Cause  Cause
	Detail string
	// Code is the exit code, unless Signal is set.
	Code   int
	Signal int
	// OutOfMemory reports that the kernel killed a process during the step.
	OutOfMemory bool
	Wall, CPU   time.Duration
	MaxRSS      limits.Bytes

	// Files are the collected files; LeftOut says why some are missing, if any are.
	Files   []File
	LeftOut string

	// Value and Figures come from a Cell. StateLost reports that the variables
	// of earlier cells are gone.
	Value     *string
	Figures   [][]byte
	StateLost bool

	// Clean reports that the container was scrubbed and then verified.
	Clean bool
}

// Config describes the container to its supervisor.
type Config struct {
	// Mounts lists every writable mount but the workspace.
	Mounts []string
	// Workspace makes steps start in the mounted workspace.
	Workspace bool
	// CPUs is the container's cap; zero means none.
	CPUs float64
	// Memory is the container's limit.
	Memory limits.Bytes
	// Preload lists modules to import besides the usual ones.
	Preload []string
}

// roomy reports whether the supervisor may spend a few MiB of the container's
// memory on speed: on huge pages, and on the modules that spawn commands.
func (c *Config) roomy() bool { return c.Memory >= 256*limits.MiB }
