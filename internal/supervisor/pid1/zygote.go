//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// These mirror python/_sandq.
const (
	orderFork      = "F"
	orderLoad      = "L"
	exitBadPreload = 3
)

const (
	// longestZygoteStart allows for a large preload on a busy machine.
	longestZygoteStart = 2 * time.Minute
	maxFailedStarts    = 3
	longestReason      = 1000
	// maxHarnesses bounds what the zygote keeps. Any further one is compiled for each step.
	maxHarnesses = 4
)

// zygote is a Python process that does nothing but fork a child ahead of each
// Python step. It never sees a job's bytes, so no child inherits them. A job can
// kill it, and then the next Python step gets another; it cannot read it.
type zygote struct {
	children *children
	config   *wire.Config
	// The zygote and its child share the end called theirs. Exactly one pair is always open, so
	// that a scrub's socket count stays constant.
	socket, theirs int
	// endings is a shared page into which the kernel writes the child's status and usage as the
	// zygote reaps it. They are thus known even if the zygote is killed before it can report.
	endings int

	process        *process
	ready, forking bool
	// child is waiting for a step, or running one; taken is true while a step has the zygote.
	child *process
	taken bool
	// harnesses are the sources that it has been told to load.
	harnesses [][]byte
	// lastHarness is the one that the worker sent last, for a step whose harness is a kept file.
	lastHarness []byte
	// settings are the zygote's rlimits and scheduling when it started; see changed.
	settings settings

	failedStarts int
	abilities    wire.Abilities
	// badPreload is a failure to import the preloaded modules. It is a configuration error, so it
	// is fatal instead of falling back to a fresh python3.
	badPreload error
}

func newZygote(children *children, config *wire.Config) (z *zygote, err error) {
	z = &zygote{children: children, config: config}
	z.abilities.NoFork = "no step has needed Python yet"
	if config.Machine { // a fork would have the wrong user, and miss what root has since installed
		z.failedStarts, z.abilities.NoFork = maxFailedStarts, "a machine runs its own python3"
	}
	z.socket, z.theirs, err = socketPair()
	if err == nil {
		z.endings, err = memoryFile("endings", make([]byte, unsafe.Sizeof(childEnding{})))
	}
	return z, during("making the zygote's channels", err)
}

type childEnding struct {
	status unix.WaitStatus
	usage  unix.Rusage
}

func (z *zygote) is(pid int) bool { return z.process.alive() && z.process.pid == pid }

// start launches the zygote if none is running, and returns once it is ready or has failed.
func (z *zygote) start(t *task, unwanted func() bool) {
	if z.process.alive() || z.failedStarts == maxFailedStarts {
		return
	}
	first := z.abilities.Python == ""
	err := z.launch(t, unwanted)
	if err == nil {
		z.failedStarts, z.abilities.NoFork = 0, ""
		return
	}
	z.end(t)
	if unwanted() {
		return
	}
	z.abilities.NoFork = err.Error()
	z.failedStarts++
	if first {
		z.failedStarts = maxFailedStarts
		if z.process != nil && z.process.status.ExitStatus() == exitBadPreload {
			z.badPreload = during("preload", err)
		}
	}
}

func (z *zygote) launch(t *task, unwanted func() bool) error {
	release(&z.socket, &z.theirs) // a child of the last zygote may still be listening
	var socketErr error
	z.socket, z.theirs, socketErr = socketPair()
	// Python checks the type of each standard stream at start-up, so these must be of the same
	// types as a step's.
	stdin, stdinErr := memoryFile("stdin", nil)
	log, output, err := outputPipe()
	defer release(&stdin, &log, &output)
	err = errors.Join(socketErr, stdinErr, err)
	if err == nil && z.children.lastMark != firstMark {
		_, err = z.children.mark(0) // or it would inherit the last step's mark
	}
	if err != nil {
		return err
	}
	z.process, err = z.children.start(command{
		argv: []string{"python3", "main.py"}, dir: wire.OwnFolder,
		files: []int{stdin, output, output, z.theirs, z.endings},
	})
	if errors.Is(err, unix.ENOENT) {
		return errors.New("the image has no python3")
	} else if err != nil {
		return during("python3", err)
	}
	z.process.killIfStopped = true
	filter := filterBytes(assemble(rulesToProtect(z.process.pid)))
	if err := z.tell(marshal(z.process.pid, z.config.Preload, z.config.SpareMemory, filter)); err != nil {
		return err
	}

	var said []byte
	for deadline := time.Now().Add(longestZygoteStart); !z.ready; t.wait(deadline, readable(log)) {
		n, _ := unix.Read(log, scratch[:])
		said = append(said, scratch[:max(0, n)]...)
		said = bytes.Clone(said[max(0, len(said)-longestReason):])
		switch {
		case z.process.ended && n <= 0:
			return errors.New("the zygote could not start: " + lastWords(said, z.process.status))
		case unwanted() || time.Now().After(deadline):
			return errors.New("the zygote took too long to start")
		}
	}
	z.settings = settingsOf(z.process.pid)
	return nil
}

// lastWords is the last line that a process wrote, or else how it ended.
func lastWords(said []byte, status unix.WaitStatus) string {
	said = bytes.TrimSpace(said)
	switch {
	case status.Signaled():
		return "python3 got " + unix.SignalName(status.Signal())
	case len(said) == 0:
		return "python3 exited with code " + strconv.Itoa(status.ExitStatus())
	}
	return string(said[bytes.LastIndexByte(said, '\n')+1:])
}

func (z *zygote) tell(message []byte) error {
	return unix.Send(z.socket, message, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// readMessages reads the zygote's messages: first its version, then for each child a pid and, when
// that has ended, one byte.
func (z *zygote) readMessages() {
	for message := receive(z.socket); len(message) > 0; message = receive(z.socket) {
		switch {
		case !z.ready:
			z.ready = true
			z.abilities.Python, z.abilities.LacksBytecode = strings.CutSuffix(string(message), " uncompiled")
		case len(message) == 4 && z.forking:
			z.child, z.forking = z.children.watch(int(binary.NativeEndian.Uint32(message))), false
		default:
			z.readEnding()
		}
	}
	if z.process.alive() {
		return
	}
	// The zygote has died. Its child is now ours to reap, unless the zygote had just reaped it.
	if z.child.alive() && unix.Kill(z.child.pid, 0) != nil {
		z.readEnding()
	}
	if !z.taken {
		z.child.signal(unix.SIGKILL)
	}
	z.ready, z.forking = false, false
	z.child, z.harnesses = nil, nil
}

func (z *zygote) readEnding() {
	if z.child.alive() {
		var ending childEnding
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&ending)), unsafe.Sizeof(ending)), reread(z.endings))
		z.children.noteEnd(z.child, ending.status, &ending.usage)
	}
}

// forkAhead asks the zygote to fork a child for the next step, unless there is one.
func (z *zygote) forkAhead() {
	if z.ready && !z.forking && !z.child.alive() {
		z.forking = z.tell([]byte(orderFork)) == nil
	}
}

// load has the zygote load a harness, if there is one and it has not yet.
func (z *zygote) load(t *task, harness []byte) {
	if len(harness) == 0 || z.nameOf(harness) != "" || len(z.harnesses) == maxHarnesses {
		return
	}
	z.dismissChild(t) // it was forked too early, and would read the order
	if !z.ready {
		return
	}
	z.harnesses = append(z.harnesses, harness)
	if z.tell([]byte(orderLoad+z.nameOf(harness))) != nil || z.tell(harness) != nil {
		z.end(t)
	}
}

// nameOf is how the zygote knows a harness. It is empty for one that was not loaded.
func (z *zygote) nameOf(harness []byte) string {
	index := slices.IndexFunc(z.harnesses, func(loaded []byte) bool { return bytes.Equal(loaded, harness) })
	if index < 0 {
		return ""
	}
	return strconv.Itoa(index)
}

// take returns a child that waits for its step, or nil. The step must then call giveBack.
func (z *zygote) take(t *task, harness []byte, unwanted func() bool) *process {
	for range 2 { // the last step may have killed or stopped the zygote, which shows only now
		z.start(t, unwanted)
		z.load(t, harness)
		z.forkAhead()
		t.until(func() bool { return !z.forking })
		if z.child.alive() {
			z.taken = true
			return z.child
		}
	}
	return nil
}

func (z *zygote) giveBack() { z.taken = false }

// dismissChild kills the idle pre-forked child: a step that does not use it could tamper with it,
// and may need its place in the pids limit.
func (z *zygote) dismissChild(t *task) {
	t.until(func() bool { return !z.forking })
	if child := z.child; child.alive() {
		child.signal(unix.SIGKILL)
		t.until(func() bool { return child.ended })
	}
}

// end kills the zygote. A child that a step has taken lives on.
func (z *zygote) end(t *task) {
	z.process.signal(unix.SIGKILL)
	t.until(func() bool { return !z.process.alive() })
}

// changed reports whether a job has altered settings that the zygote's children would inherit. A
// seccomp filter prevents that only for jobs that the zygote forked.
func (z *zygote) changed() bool { return z.process.alive() && settingsOf(z.process.pid) != z.settings }

// settings are what one process can change in another of the same user.
type settings struct {
	limits              [16]unix.Rlimit
	cpus                unix.CPUSet
	scheduling          unix.SchedAttr
	priority, ioUrgency int
}

func settingsOf(pid int) (s settings) {
	for resource := range s.limits {
		_ = unix.Prlimit(pid, resource, nil, &s.limits[resource])
	}
	_ = unix.SchedGetaffinity(pid, &s.cpus)
	if scheduling, err := unix.SchedGetAttr(pid, 0); err == nil {
		s.scheduling = *scheduling
	}
	s.priority, _ = unix.Getpriority(unix.PRIO_PROCESS, pid)
	const ofProcess = 1
	urgency, _, _ := unix.Syscall(unix.SYS_IOPRIO_GET, ofProcess, uintptr(pid), 0)
	s.ioUrgency = int(urgency)
	return s
}
