package supervisor

import (
	"io"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Folders inside a container.
const (
	HomeFolder = wire.HomeFolder
	Workspace  = wire.Workspace
	// hiddenFolder holds a step's source and artifacts when its folder belongs to the user.
	hiddenFolder = "/tmp/.sandq"
)

// Mode says how a step's program is started.
type Mode = wire.Mode

// The modes.
const (
	// Exec executes Argv.
	Exec = wire.Exec
	// Python has the effect of Exec, where Argv is "python3 {file}", by
	// forking a running interpreter if it can.
	Python = wire.Python
	// Cell runs Source in the container's long-lived interpreter.
	Cell = wire.Cell
	// Transfer runs nothing: it only writes Files and collects.
	Transfer = wire.Transfer
)

// Step is one process to run in a container: a program, a compiler or a test case.
type Step struct {
	Mode Mode
	// Context names the interpreter of a Cell.
	Context string
	// Argv may hold "{file}", the path of the saved Source, and "{dir}", its folder.
	Argv []string
	// Args follow Argv, with no placeholders expanded.
	Args []string
	// User is whom a machine runs the step as: USER or USER:GROUP, by name or number. Empty is the image's.
	User string
	// Folder, if set, is an absolute path that exists. It takes the place of the step's usual folder.
	Folder string
	// Dir is where the program starts: absolute, or relative to the step's folder.
	Dir string
	// Source, unless SourceName is empty, is saved under that name: in the job's folder if only
	// this step uses that, otherwise in a hidden folder.
	Source     []byte
	SourceName string
	// Harness says that the Source of a Python step is a constant module of ours, never a user's text,
	// whose only effect as a script is to call its main(). In a container that is reused, the zygote
	// then loads it once, and each step only calls main. It may import only the standard library as it
	// loads, and must not then use the standard streams, threads or random.
	Harness bool
	// Artifacts are a compiler's output, saved where Source would be. The supervisor may cache them
	// across scrubs, so never modify their Data.
	Artifacts []File
	// Files are written into the folder where the step starts.
	Files []File
	Env   []string // NAME=value
	Stdin []byte
	// Input, if set, takes the place of Stdin and is read while the program
	// runs. A Read may still be waiting when the step has ended.
	Input io.Reader
	// OwnFolder starts the step in an empty folder and ends its processes with
	// it, even in a container that keeps files or has a workspace.
	OwnFolder bool
	// Retain leaves the step's background processes running: it belongs to a
	// session or an invocation.
	Retain bool
	// Scrub asks that the container be restored to its initial state after the step; see Exit.Clean.
	Scrub bool

	// RunLimit, if positive, limits the step's time, not counting time spent waiting for a CPU.
	RunLimit time.Duration
	// Collect lists globs of regular files to return, up to CollectLimit.
	Collect      []string
	CollectLimit limits.Bytes

	// Output receives stdout and stderr as they come, and must not keep data.
	// Returning false stops the step. Live asks for it without delay.
	Output func(stream limits.Stream, data []byte) (more bool)
	Live   bool
	// MergeOutput sends stderr into stdout, in order.
	MergeOutput bool
}

// File is a file that goes into or comes out of the job's folder.
type File struct {
	Path       string
	Data       []byte
	Executable bool
}

// Cause says what ended a step.
type Cause = wire.Cause

// The causes.
const (
	// Exited means that the program ended by itself, or by a signal that was not a stop or a limit of ours.
	Exited = wire.Exited
	// Stopped means that the context ended or Output returned false.
	Stopped = wire.Stopped
	// RunLimitReached means that Step.RunLimit was used up.
	RunLimitReached = wire.RunLimitReached
	// NotFound means that Argv[0] could not be executed; see Exit.Detail.
	NotFound = wire.NotFound
	// NotPrepared means that the step's files could not be written; see Exit.Detail.
	NotPrepared = wire.NotPrepared
)

// Exit is how a step ended.
type Exit struct {
	Cause  Cause
	Detail string
	// Field is "user" or "cwd" if the step was not prepared because of that.
	Field string
	// Code is the exit code, unless Signal is set.
	Code   int
	Signal int
	// OutOfMemory reports that the step did not succeed, and that the kernel killed a process of its own
	// for memory. In a session, a kill that may have hit another step's process does not count.
	OutOfMemory bool
	Wall, CPU   time.Duration
	// Delayed is the part of Wall that an idle host would not have needed, such as waits for a CPU.
	Delayed time.Duration
	MaxRSS  limits.Bytes

	// Files are the collected files; LeftOut says why some are missing, if any are.
	Files   []File
	LeftOut string

	// Value and Figures come from a Cell. StateLost reports that the variables
	// of earlier cells are gone.
	Value     *string
	Figures   [][]byte
	StateLost bool
	jobs.CellOutput

	// Clean reports that the container was scrubbed and then verified.
	Clean bool
}
