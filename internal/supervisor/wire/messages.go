package wire

import "time"

// Folders inside a container. The mounts /tmp and /sandq belong to root, so
// that a job cannot change them; the first two folders are made afresh inside them.
const (
	JobFolder  = "/tmp/job"
	HomeFolder = "/sandq/home"
	Workspace  = "/workspace"
	// Volume is the read-only mount that holds OwnFolder, the supervisor's files.
	Volume    = "/.sandq"
	OwnFolder = Volume + "/current"
	Program   = OwnFolder + "/supervisor"
	// MachinePrograms holds the code of a machine's steps. It is root's, so no other user can swap what root will run.
	MachinePrograms = "/.sandq-programs"
)

// Threads is how many threads the supervisor has, from Ready on.
const Threads = 12

// Config describes the container to its supervisor.
type Config struct {
	// Mounts lists the writable mounts that the worker asked for, but the workspace.
	Mounts []string
	// Preload lists Python modules to import besides the usual ones.
	Preload []string
	// Reusable says that steps may ask for a scrub.
	Reusable bool
	// Zygote starts the Python zygote at once, rather than for the first step that needs it.
	Zygote bool
	// SpareMemory lets the zygote use a few more MiB to run faster.
	SpareMemory bool
	// OwnSeccomp says that the operator has chosen a seccomp profile, so Docker's default rules are
	// not added to the supervisor's own.
	OwnSeccomp bool
	// MilliCPUs is the container's cap; zero means none.
	MilliCPUs int64
	// StackBytes and OpenFiles are every step's limits; zero leaves the engine's.
	StackBytes, OpenFiles int64
	// WatchedMemory is the limit that the supervisor must enforce itself, for want of a cgroup; or zero.
	WatchedMemory int64
	// Folder is where a session's programs start.
	Folder string
	// Machine says that the supervisor is root, and starts each program as the user that it names.
	// The default is User, and Home, if set, is that user's home.
	Machine    bool
	User, Home string
	// ProxyVariables names those that lead jobs to the proxy. If there are any, the supervisor listens on ProxyPort.
	ProxyVariables []string
}

func (m *Config) fields(c *codec) {
	c.lists(&m.Mounts, &m.Preload, &m.ProxyVariables)
	c.flags(&m.Reusable, &m.Zygote, &m.SpareMemory, &m.OwnSeccomp, &m.Machine)
	c.texts(&m.Folder, &m.User, &m.Home)
	number(c, &m.MilliCPUs)
	number(c, &m.StackBytes)
	number(c, &m.OpenFiles)
	number(c, &m.WatchedMemory)
}

// Abilities says which optimizations and measurements work in a container. Each No field is the
// reason why one does not, or empty if it does.
type Abilities struct {
	// Python is the version of the zygote, if one has started.
	Python string
	// NoFork is why Python steps each start a real interpreter.
	NoFork string
	// NoReuse is why the container cannot be scrubbed for reuse.
	NoReuse string
	// NoLoadFreeClock is why run limits count time spent waiting for a CPU.
	NoLoadFreeClock string
	// NoOOMCounter is why a process killed for memory cannot be told from one killed otherwise.
	NoOOMCounter string
	// LacksBytecode reports that Python's standard library has no .pyc files.
	LacksBytecode bool
}

func (m *Abilities) fields(c *codec) {
	c.texts(&m.Python, &m.NoFork, &m.NoReuse, &m.NoLoadFreeClock, &m.NoOOMCounter)
	c.flags(&m.LacksBytecode)
}

// Remains is what a resuming worker must know of the state that the previous one left.
type Remains struct {
	// Interpreters names the contexts whose interpreters are alive.
	Interpreters []string
}

func (m *Remains) fields(c *codec) { c.lists(&m.Interpreters) }

// Mode says how a step's program is started.
type Mode int

// The modes; package supervisor describes them.
const (
	Exec Mode = iota
	Python
	Cell
	Transfer
)

// Spec is all of a step but its files and stdin.
type Spec struct {
	Mode Mode
	// Folder is made if need be, and is the root of Collect. Dir is where the program starts.
	Folder, Dir string
	// Source is the path of a Python step's or a cell's code.
	Source             string
	Argv, Env, Collect []string
	// Context names a cell's interpreter.
	Context string
	// User is empty for the default one.
	User string
	// Fresh empties Folder first, and Given says that it must exist already.
	Fresh, Given bool
	// Cluttered says that the folder or the home may hold Python modules.
	Cluttered bool
	// Retain leaves other steps' processes alone, and this one's too unless it is stopped or Sweep is set.
	Retain, Sweep bool
	Scrub         bool
	// LiveInput makes stdin a pipe, and LiveOutput sends output without delay.
	LiveInput, LiveOutput bool
	MergeOutput           bool
	// UsesKept keeps the files that an earlier step had cached; otherwise they are dropped.
	UsesKept bool
	// Harness lets the zygote load the Source, which is at most MaxHarness bytes. It is never set with Retain.
	Harness bool

	RunLimit                   time.Duration
	CollectBytes, CollectFiles int64
}

func (m *Spec) fields(c *codec) {
	choice(c, &m.Mode, Transfer)
	c.texts(&m.Folder, &m.Dir, &m.Source, &m.Context, &m.User)
	c.lists(&m.Argv, &m.Env, &m.Collect)
	c.flags(&m.Fresh, &m.Given, &m.Cluttered, &m.Retain, &m.Sweep, &m.Scrub,
		&m.LiveInput, &m.LiveOutput, &m.MergeOutput, &m.UsesKept, &m.Harness)
	new(Size).fields(c) // unused, but the supervisors of leased sessions may expect it
	number(c, &m.RunLimit)
	number(c, &m.CollectBytes)
	number(c, &m.CollectFiles)
}

// Size is a terminal's size.
type Size struct{ Rows, Columns int }

func (m *Size) fields(c *codec) {
	choice(c, &m.Rows, 1<<16-1)
	choice(c, &m.Columns, 1<<16-1)
}

// Origin says where a file's content comes from.
type Origin int

// The origins.
const (
	// Sent content follows in Data frames.
	Sent Origin = iota
	// SentToKeep content does too, and the supervisor keeps a copy that no job can reach.
	SentToKeep
	// Kept content is the copy that was kept for the same path.
	Kept
)

// FileHeader begins a file, in either direction.
type FileHeader struct {
	Path       string
	Size       int64
	Executable bool
	Origin     Origin
}

func (m *FileHeader) fields(c *codec) {
	c.texts(&m.Path)
	number(c, &m.Size)
	c.flags(&m.Executable)
	choice(c, &m.Origin, Kept)
}

// Stopping is the payload of Stop.
type Stopping struct {
	// Abandon also skips collecting the step's files.
	Abandon bool
}

func (m *Stopping) fields(c *codec) { c.flags(&m.Abandon) }

// Cause says what ended a step.
type Cause int

// The causes; package supervisor describes them.
const (
	Exited Cause = iota
	Stopped
	RunLimitReached
	NotFound
	NotPrepared
	// Fault means that the supervisor failed, so the step has no verdict.
	Fault
)

// Ending is the payload of Exit.
type Ending struct {
	Cause Cause
	// Field is "user" or "cwd", if that is why the step was not prepared.
	Detail, Field string
	Code, Signal  int
	Wall, CPU     time.Duration
	PeakBytes     int64
	OutOfMemory   bool
	// NewInterpreter says that an interpreter was started for this cell, and InterpreterAlive that
	// it survived the cell.
	NewInterpreter, InterpreterAlive bool
	// Delayed is the part of Wall that an idle host would not have needed.
	Delayed time.Duration
}

func (m *Ending) fields(c *codec) {
	choice(c, &m.Cause, Fault)
	c.texts(&m.Detail, &m.Field)
	choice(c, &m.Code, 255)
	choice(c, &m.Signal, 127)
	number(c, &m.Wall)
	number(c, &m.CPU)
	number(c, &m.PeakBytes)
	c.flags(&m.OutOfMemory, &m.NewInterpreter, &m.InterpreterAlive)
	number(c, &m.Delayed)
}

// Cleanup is the payload of Done.
type Cleanup struct {
	// TooLarge is the path of a file that did not fit in CollectBytes.
	TooLarge string
	// TooMany and Abandoned say why the collection ended early.
	TooMany, Abandoned bool
	Clean              bool
}

func (m *Cleanup) fields(c *codec) {
	c.texts(&m.TooLarge)
	c.flags(&m.TooMany, &m.Abandoned, &m.Clean)
}
