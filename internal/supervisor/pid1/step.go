//go:build linux

package main

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// step is one request of the worker's, from Prepare to Done.
type step struct {
	*supervisor
	id   uint32
	spec wire.Spec
	task *task
	// account is the user that the program runs as; folders creates the step's files as owned by that user.
	account *account
	folders folders

	upload upload
	// filesBegun counts the uploads, of which the source is the first.
	filesBegun int
	stdinSize  int64
	// harness is the source as it came from the worker, if the zygote may load it. The copy in the
	// job's folder is not trusted with that.
	harness    []byte
	unprepared error
	// blamed is the job's field that caused unprepared, if any.
	blamed  string
	running bool

	// What the worker has asked since Run.
	stopped, abandoned bool
	// inputUnanswered is true from an Input frame until its InputTaken.
	inputUnanswered bool

	pipes
	// relayed counts the bytes of output.
	relayed int
	// awaitedWorker is how long its output was not read, because the worker was behind.
	awaitedWorker time.Duration
	// request is the file that describes the step to a Python process.
	request int

	process *process
	mark    uint64
	// bystanders are the session's other processes when the program began.
	bystanders bystanders
	ending     wire.Ending
	// startErr is why the program could not be executed.
	startErr error
}

func newStep(s *supervisor, id uint32) *step {
	return &step{supervisor: s, id: id, folders: s.folders, upload: upload{fd: none}, pipes: noPipes(), request: none}
}

// run is the step's task.
func (st *step) run(t *task) {
	st.task = t
	oomKills, orphansCPU := st.counters.oomKills(), st.children.orphansCPU
	forked := false
	if st.spec.Mode != wire.Transfer && st.unprepared == nil {
		st.note("making the program's streams", st.openStreams())
		st.blame("cwd", enterable(st.spec.Dir))
	}
	switch {
	case st.unprepared != nil:
		st.ending = wire.Ending{Cause: wire.NotPrepared, Detail: st.unprepared.Error(), Field: st.blamed}
	case st.spec.Mode == wire.Cell:
		st.runCell()
	case st.spec.Mode == wire.Python:
		forked = st.runForked()
		if !forked {
			st.runCommand(st.realInterpreter())
		}
	case st.spec.Mode == wire.Exec:
		st.runCommand(st.spec.Env)
	}

	ending := &st.ending
	if !st.spec.Retain {
		st.zygote.dismissChild(t)
		st.killAndWait()
		ending.CPU += st.children.orphansCPU - orphansCPU
	} else if st.process != nil && !ending.InterpreterAlive && (ending.Cause != wire.Exited || st.spec.Sweep) {
		st.killAndWait()
	}
	st.closeStreams()
	if ending.Code != 0 || ending.Signal != 0 || ending.Cause != wire.Exited {
		ending.OutOfMemory = st.counters.oomKills() > oomKills && st.wasTheVictim()
	}
	ending.Detail = ending.Detail[:min(len(ending.Detail), longestReason)]
	st.stream.send(wire.Exit, st.id, wire.Encode(ending))
	if ending.OutOfMemory { // send the verdict now, in case the supervisor is OOM-killed next
		st.stream.flushSoon()
		t.wait(atOnce)
	}
	st.finish(forked)
}

// finish collects the step's files, scrubs if asked, and sends Done.
func (st *step) finish(forked bool) {
	cleanup := st.collect()
	if st.spec.Scrub && !st.spec.Retain {
		if !forked && st.zygote.changed() {
			st.zygote.end(st.task)
		}
		st.dropInterpreters(true)
		st.tunnels.resetAll()
		cleanup.Clean = st.scrubber.scrub(st.task)
	}
	if !cleanup.Clean {
		st.dropBacklog(st.id)
	}
	if st.spec.Mode == wire.Python && (cleanup.Clean || st.spec.Retain) {
		st.zygote.forkAhead()
	}
	st.current = nil
	st.stream.send(wire.Done, st.id, wire.Encode(&cleanup))
	if !st.inSeries(st.id) {
		st.stream.flushSoon()
	}
}

// runCommand executes the step's Argv.
func (st *step) runCommand(env []string) {
	st.zygote.dismissChild(st.task)
	if st.execute(command{argv: st.spec.Argv, env: env, dir: st.spec.Dir, files: st.theirs[:]}) {
		st.watch(st.programEnded)
		st.endProgram()
	}
}

// execute starts the step's process, or notes why it cannot.
func (st *step) execute(cmd command) bool {
	if st.stopped {
		st.ending.Cause = wire.Stopped
		return false
	}
	err := st.takeMark(0)
	if err != nil {
		st.fault(err)
		return false
	}
	began := time.Now()
	cmd.account = st.account
	st.process, err = st.children.start(cmd)
	st.ending.Wall, st.startErr = time.Since(began), err
	switch {
	case err == nil:
		return true
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM):
		st.ending.Cause, st.ending.Detail = wire.NotPrepared, "earlier jobs' processes have used up the budget"
	case errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE):
		st.fault(err)
	default:
		reason := err.Error()
		st.ending.Cause, st.ending.Detail = wire.NotFound, cmd.argv[0]+": "+strings.ToUpper(reason[:1])+reason[1:]
	}
	return false
}

func (st *step) takeMark(pid int) (err error) {
	if st.spec.Retain {
		st.mark, err = st.children.mark(pid)
	}
	return during("marking a step's processes", err)
}

func (st *step) fault(err error) { st.ending.Cause, st.ending.Detail = wire.Fault, err.Error() }

func (st *step) programEnded() bool { return st.process.ended }

// watch serves the program's streams until it is done, is stopped or reaches its run limit, and
// records which.
func (st *step) watch(done func() bool, also ...unix.PollFd) {
	began, clock := time.Now(), newRunClock(st)
	st.bystanders = st.listBystanders()
	for st.ending.Cause == wire.Exited && !done() {
		switch {
		case st.stopped:
			st.ending.Cause = wire.Stopped
		case clock.usedUp(time.Now()):
			st.ending.Cause = wire.RunLimitReached
		default:
			st.serve(clock.due, also...)
		}
	}
	st.ending.Wall += time.Since(began)
	st.ending.Delayed = clock.delayed
}

// endProgram kills the program if it is still running, and notes how it ended.
func (st *step) endProgram() {
	p := st.process
	if p.alive() {
		p.signal(unix.SIGKILL)
		st.killProcesses(0) // one of them may be tracing it, which would keep us from reaping it
		st.task.until(st.programEnded)
	}
	st.ending.CPU, st.ending.PeakBytes = cpuTime(&p.usage), p.usage.Maxrss<<10
	if p.status.Signaled() {
		st.ending.Signal = int(p.status.Signal())
	} else {
		st.ending.Code = p.status.ExitStatus()
	}
}
