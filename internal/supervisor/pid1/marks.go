//go:build linux

package main

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// In a session, a step's processes must be told from those of other steps. So each step has a mark:
// a unique value of a hard rlimit that the kernel does not enforce, lower than all earlier marks.
// It survives fork, setsid and exec, and cannot be raised again. A job's own change of that limit
// succeeds and does nothing; see rulesToKeepMarks.
const firstMark = 1 << 60

// markLimit is the rlimit that holds marks, and its row in /proc/PID/limits.
type markLimit struct {
	resource int
	row      string
}

// chooseMarkLimit prefers the limit that programs hardly ever set. gVisor refuses to set it.
func chooseMarkLimit() markLimit {
	var locks unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_LOCKS, &locks)
	if err == nil && locks.Max >= firstMark && unix.Setrlimit(unix.RLIMIT_LOCKS, &locks) == nil {
		return markLimit{unix.RLIMIT_LOCKS, "Max file locks"}
	}
	return markLimit{unix.RLIMIT_RSS, "Max resident set"}
}

// mark gives a process a new mark. Pid 0 marks the supervisor itself, so that its next child
// inherits the mark.
func (c *children) mark(pid int) (uint64, error) {
	c.lastMark--
	set := func() error {
		limit := unix.Rlimit{Cur: c.lastMark, Max: c.lastMark}
		_, _, errno := unix.RawSyscall6(unix.SYS_PRLIMIT64,
			uintptr(pid), uintptr(c.markLimit.resource), uintptr(unsafe.Pointer(&limit)), 0, wire.MarkKey, 0)
		if errno != 0 {
			return errno
		}
		return nil
	}
	err := set()
	if errors.Is(err, unix.EPERM) && unix.Geteuid() == 0 { // a machine's interpreter
		err = c.asOwnerOf(pid, set)
	}
	return c.lastMark, err
}

// hasMark reports whether a process has the mark. One that got round the filter, and lowered the
// limit below all marks to hide, matches every one.
func (c *children) hasMark(pid int, mark uint64) bool {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, c.markLimit.resource, nil, &limit)
	if errors.Is(err, unix.EPERM) { // it has become another user
		_, row, _ := bytes.Cut(readShort(c.proc, strconv.Itoa(pid)+"/limits"), []byte(c.markLimit.row))
		if fields := bytes.Fields(row); len(fields) > 1 {
			limit.Max, err = strconv.ParseUint(string(fields[1]), 10, 64)
		}
	}
	return err == nil && (limit.Max == mark || limit.Max < c.lastMark)
}

// processes lists the step's processes: in a session those with its mark, otherwise all but the
// supervisor and the zygote. None can hide by forking: each descends from a child of those two,
// which stays listed until it is reaped.
func (st *step) processes() []int {
	return slices.DeleteFunc(st.jobsProcesses(), func(pid int) bool { return !st.owns(pid) })
}

func (st *step) owns(pid int) bool { return !st.spec.Retain || st.children.hasMark(pid, st.mark) }

// jobsProcesses lists all processes but the supervisor and the zygote.
func (s *supervisor) jobsProcesses() []int {
	pids, err := listNumbers(s.children.proc)
	if err != nil { // without the list, we cannot know that a job's processes have ended
		panic(during("listing processes", err))
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return pid == 1 || s.zygote.is(pid) })
}

// killProcesses kills the step's processes except spared, and reports whether there were any. A
// killed process cannot fork, so it stops after a pass that finds no new one.
func (st *step) killProcesses(spared int) bool {
	const maxPasses = 100 // the caller tries again, after the loop has had a turn
	killed := map[int]bool{spared: true}
	for range maxPasses {
		before := len(killed)
		for _, pid := range st.processes() {
			if !killed[pid] {
				killed[pid] = true
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		if len(killed) == before {
			break
		}
	}
	return len(killed) > 1
}

// killAndWait kills the step's processes and waits until they are gone. In a session it gives up after a
// second, since their zombies may be waiting for another step's process to reap them.
func (st *step) killAndWait() {
	const patience, pause = time.Second, 2 * time.Millisecond
	for began := time.Now(); st.killProcesses(0); st.task.wait(time.Now().Add(pause)) {
		notify(st.children.asked)
		switch {
		case time.Since(began) < patience:
		case st.spec.Retain:
			return
		default: // kill(-1) beats any fork bomb, but kills the zygote too
			_ = unix.Kill(-1, unix.SIGKILL)
		}
	}
}
