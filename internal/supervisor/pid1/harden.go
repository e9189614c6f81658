//go:build linux

package main

import (
	"errors"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// harden puts the supervisor out of its jobs' reach, and sets the limits that they inherit.
func harden(config *wire.Config, marks markLimit) error {
	// The supervisor shares the jobs' environment, so override any GOGC or GOMEMLIMIT there. A low
	// percentage keeps the heap small.
	debug.SetGCPercent(15)
	debug.SetMemoryLimit(1 << 62)
	calmRuntime()
	threads, err := startThreads()
	if err != nil {
		return during("starting threads", err)
	}
	if config.Machine && engineFilters() {
		err = during("outranking jobs", outrankJobs())
	} else {
		err = during("filtering system calls", installFilter(assemble(rulesFor(config, threads, marks))))
	}
	return errors.Join(
		err,
		during("dropping signal handlers", dropHandlers()),
		// A process that is not dumpable cannot be read or traced, even by its own user.
		during("becoming unreadable", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)),
		during("setting limits", setLimits(config)),
	)
}

// dropHandlers undoes Go's signal handlers: the kernel gives PID 1 no signal
// from inside its container unless it has a handler for it. The runtime then
// preempts goroutines only at calls, which is enough.
func dropHandlers() error {
	var byDefault [4]uint64 // the kernel's struct sigaction
	for signal := unix.Signal(1); signal <= 64; signal++ {
		if signal == unix.SIGKILL || signal == unix.SIGSTOP {
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION,
			uintptr(signal), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
		if errno != 0 {
			return errno
		}
	}
	return nil
}

func setLimits(config *wire.Config) error {
	const maxOpenFiles = 1 << 20 // some engines allow a billion, and some programs close each in turn
	var stack, files unix.Rlimit
	err := errors.Join(unix.Getrlimit(unix.RLIMIT_STACK, &stack), unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	if err != nil {
		return err
	}
	if config.StackBytes > 0 { // the hard limit stays, since many programs begin by raising their own
		stack.Cur = min(uint64(config.StackBytes), stack.Max)
	}
	if config.OpenFiles > 0 {
		files.Cur = min(uint64(config.OpenFiles), files.Max)
		if !config.Machine { // a machine's servers may ask for more
			files.Max = files.Cur
		}
		files.Max = min(files.Max, maxOpenFiles)
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
			return err
		}
	}
	return unix.Setrlimit(unix.RLIMIT_STACK, &stack)
}
