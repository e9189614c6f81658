//go:build linux

package main

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// These mirror python/_sandq/child.py and printing.py.
const (
	// The message sent with a step's descriptors says what the last one is: the source, a request
	// or a socket for cells. The name of a loaded harness may follow.
	givesSource, givesRequest, givesCells = "S", "R", "C"
	largestBareSource                     = 64 << 10
	// A program buffers its output only after this many writes, and flushSignal makes it flush and die.
	writesBeforeBuffering = 200
	flushSignal           = unix.Signal(63)
)

// runForked runs a Python step in the zygote's child. It returns false, with none of the program
// run, if the step needs a fresh python3 instead: because the child declined it, or the child or
// the zygote failed.
func (st *step) runForked() bool {
	defer st.zygote.giveBack()
	defer release(&st.request)
	child := st.zygote.take(st.task, st.harness, func() bool { return st.stopped })
	if child == nil {
		return false
	}
	message, err := st.openRequest()
	if err != nil || st.handOver(child, message+st.zygote.nameOf(st.harness), st.request) != nil {
		child.signal(unix.SIGKILL)
		st.task.until(func() bool { return child.ended })
		return false
	}
	st.watch(st.programEnded)
	if child.alive() && st.relayed+pending(st.ours[1]) >= writesBeforeBuffering {
		st.awaitFlush()
	}
	st.endProgram()
	if st.ending.Cause == wire.Exited && !st.programBegan() {
		st.process, st.ending = nil, wire.Ending{}
		return false
	}
	return true
}

// programBegan reports whether the job's code has started. Python signals that by moving the
// request file's offset, which we share.
func (st *step) programBegan() bool {
	position, _ := unix.Seek(st.request, 0, unix.SEEK_CUR)
	return position != 0
}

func (st *step) handOver(child *process, message string, last int) error {
	if err := st.takeMark(child.pid); err != nil {
		return err
	}
	if st.spec.Retain { // a background process may have stopped it
		child.signal(unix.SIGCONT)
	}
	err := sendFiles(st.zygote.socket, message, st.theirs[0], st.theirs[1], st.theirs[2], last)
	if err == nil {
		st.process = child
	}
	return err
}

// openRequest opens the file that describes the step to the child. In the commonest case that is
// just the source, which saves the child much work.
func (st *step) openRequest() (message string, err error) {
	spec := &st.spec
	unbuffered := spec.LiveInput || spec.LiveOutput || spec.MergeOutput
	inUsualPlace := spec.Source == wire.JobFolder+"/main.py" && spec.Dir == wire.JobFolder
	noSettings := len(spec.Argv) == 2 && len(spec.Env) == 0 && !spec.Cluttered && !unbuffered
	loaded := st.zygote.nameOf(st.harness) != "" // the child then reads no source
	small := st.upload.Path == spec.Source && (loaded || st.upload.Size <= largestBareSource)
	if spec.Mode == wire.Python && inUsualPlace && noSettings && small {
		st.request, err = openFile(unix.AT_FDCWD, shorten(spec.Source))
		return givesSource, err
	}
	request := marshal(spec.Dir, spec.Source, spec.Argv, spec.Env, spec.Cluttered, spec.LiveInput, unbuffered)
	st.request, err = memoryFile("request", request)
	return givesRequest, err
}

// awaitFlush lets a program that is about to be killed flush its buffered output. It gives up on
// one that keeps using CPU, which is in a call that does not handle signals.
func (st *step) awaitFlush() {
	const maxWait, maxCPU, pause = time.Second, 50 * time.Millisecond, 10 * time.Millisecond
	st.process.signal(flushSignal)
	began, cpu := time.Now(), st.cpuUsed()
	for st.process.alive() && time.Since(began) < maxWait && st.cpuUsed()-cpu < maxCPU {
		st.serve(time.Now().Add(pause))
	}
}

// pending is the number of bytes in a pipe.
func pending(pipe int) int {
	n, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	return int(n)
}

// realInterpreter is the environment with which "python3 SOURCE" finds the same modules as a forked child.
func (st *step) realInterpreter() []string {
	if len(st.spec.Argv) < 2 || st.spec.Argv[1] != st.spec.Source {
		return st.spec.Env
	}
	// The source is outside the step's folder, so Python would not put that on sys.path.
	searchPath := st.spec.Dir
	if more := variable(slices.Concat(unix.Environ(), st.spec.Env), "PYTHONPATH"); more != "" {
		searchPath += ":" + more
	}
	return append(st.spec.Env, "PYTHONPATH="+searchPath)
}
