package wire

import "time"

// The bounds of calls.
const (
	// MaxData bounds the input that one call brings.
	MaxData = 512 << 10
	// MaxOutput bounds the part of a file that one call takes. It can be larger, since the supervisor
	// does not hold it.
	MaxOutput = 1 << 20
	// LargestAnswer bounds the frames that answer one call, together.
	LargestAnswer = MaxOutput + MaxData
	// MaxCalls is how many may await their answers.
	MaxCalls = 512
	// LongestWait bounds a request's Wait.
	LongestWait = 15 * time.Second
	// Hold is how long after its start, or a read, a process with a full output buffer blocks for
	// its reader. After that, the oldest output is overwritten.
	Hold = 5 * time.Second
	// FollowerHold takes its place after a call that Follows, so that an outage loses no output.
	FollowerHold = 90 * time.Second
	// TransferIdle is how long a transfer is kept after the last call about it.
	TransferIdle = 2 * time.Minute
)

// Op says what a call does.
type Op int

// The operations. All but the first three and the last three are about the process that the request names.
const (
	OpStart Op = iota
	OpList
	// OpMeasure asks what the container uses.
	OpMeasure
	// OpAwait waits for the end of the process.
	OpAwait
	// OpRead waits for output at Offset, and lets earlier output be overwritten.
	OpRead
	// OpHold renews the [Hold]. Unless it Follows, it ends the [FollowerHold].
	OpHold
	OpWrite
	OpSignal
	OpResize
	// OpKill ends the process and its descendants.
	OpKill
	// OpTransfer starts the file tool, if the request has an Argv. It passes the call's input to
	// the tool and, once the input has ended, returns the tool's output, which can be read only
	// once.
	OpTransfer
	// OpPorts asks for a Ports frame: the listening TCP ports, in two bytes each.
	OpPorts
	// OpStopWriters kills the processes that write Offset bytes to a disk within half a second, but not
	// those of the running step. Zero means every process.
	OpStopWriters
	// OpMeasureSlack asks how much more than their lengths a machine's changed files take, as DiskBytes.
	OpMeasureSlack
)

// Request is the payload of Call.
type Request struct {
	Op Op
	// Process is an id, or a pid in decimal.
	Process   string
	Argv, Env []string
	// Dir may be relative to the container's Folder.
	Dir, User string
	// OpenInput gives a new process a stdin to write to. EndInput closes that after the call's input.
	OpenInput, EndInput bool
	MergeOutput         bool
	// Follows says that the caller means to read all of the process's output.
	Follows bool
	// Privileged lets a machine's file tool pass over permissions. What it makes is still the user's.
	Privileged bool
	Terminal   Size
	Signal     int
	// Timeout, if positive, bounds a new process's life. Wait bounds the call.
	Timeout, Wait time.Duration
	Offset        int64
	// Size is how much input follows at once, in CallData frames.
	Size int64
}

func (m *Request) fields(c *codec) {
	choice(c, &m.Op, OpMeasureSlack)
	c.texts(&m.Process, &m.Dir, &m.User)
	c.lists(&m.Argv, &m.Env)
	c.flags(&m.OpenInput, &m.EndInput, &m.MergeOutput, &m.Follows, &m.Privileged)
	m.Terminal.fields(c)
	choice(c, &m.Signal, 64)
	number(c, &m.Timeout)
	number(c, &m.Wait)
	number(c, &m.Offset)
	number(c, &m.Size)
}

// Refusal says why a call did nothing.
type Refusal int

// The refusals.
const (
	NoRefusal Refusal = iota
	NoProcess
	// Ended means that the process has ended, or its stdin is closed.
	Ended
	// Taken means that a running process has the id.
	Taken
	// Busy means that the container has no room for another process.
	Busy
	// InputFull means that the call's input did not fit, and may be sent again.
	InputFull
	// Invalid means that the request is wrong; Outcome.Field says where.
	Invalid
	// NoSpace is the worker's refusal of what would take a machine past its disk budget.
	NoSpace
)

// Outcome is the payload of Answer.
type Outcome struct {
	Refusal       Refusal
	Field, Detail string
	// Errno is why a process could not start, if the kernel said.
	Errno int
	// Offset is that of the output that came with the answer. Done says that no more will follow.
	Offset int64
	Done   bool
	// The rest answer OpMeasure.
	MemoryBytes, DiskBytes                 int64
	CacheBytes, WrittenBytes, ScratchBytes int64
	CPU                                    time.Duration
}

func (m *Outcome) fields(c *codec) {
	choice(c, &m.Refusal, NoSpace)
	c.texts(&m.Field, &m.Detail)
	number(c, &m.Offset)
	c.flags(&m.Done)
	number(c, &m.Errno)
	number(c, &m.MemoryBytes)
	number(c, &m.DiskBytes)
	number(c, &m.CacheBytes)
	number(c, &m.WrittenBytes)
	number(c, &m.ScratchBytes)
	number(c, &m.CPU)
}

// ProcessState is the payload of State.
type ProcessState struct {
	ID, Dir, User string
	// Argv is cut short if it is long.
	Argv                            []string
	PID, Code, Signal               int
	Terminal                        bool
	Ended, TimedOut                 bool
	OutOfMemory, OutOfDisk          bool
	StartedMicroseconds, OutputSize int64
}

func (m *ProcessState) fields(c *codec) {
	c.texts(&m.ID, &m.Dir, &m.User)
	c.lists(&m.Argv)
	number(c, &m.PID)
	choice(c, &m.Code, 255)
	choice(c, &m.Signal, 127)
	c.flags(&m.Terminal, &m.Ended, &m.TimedOut, &m.OutOfMemory, &m.OutOfDisk)
	number(c, &m.StartedMicroseconds)
	number(c, &m.OutputSize)
}
