//go:build linux

package main

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// In a session, a step's processes must be told from those of other steps. So each step has a mark:
// a unique value of a hard rlimit that the kernel does not enforce, lower than all earlier marks.
// It survives fork, setsid and exec, and cannot be raised again.
const (
	markLimit = unix.RLIMIT_RSS // gVisor refuses to set RLIMIT_LOCKS, the other such limit
	firstMark = 1 << 60
)

// mark gives a process a new mark. Pid 0 marks the supervisor itself, so that its next child
// inherits the mark.
func (c *children) mark(pid int) (uint64, error) {
	c.lastMark--
	set := func() error { return unix.Prlimit(pid, markLimit, &unix.Rlimit{Cur: c.lastMark, Max: c.lastMark}, nil) }
	err := set()
	if errors.Is(err, unix.EPERM) && unix.Geteuid() == 0 { // a machine's interpreter
		err = c.asOwnerOf(pid, set)
	}
	return c.lastMark, err
}

// hasMark reports whether a process has the mark. A process that lowered the limit below all marks,
// to hide, matches every one.
func (c *children) hasMark(pid int, mark uint64) bool {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, markLimit, nil, &limit)
	if errors.Is(err, unix.EPERM) { // it has become another user
		_, row, _ := bytes.Cut(readShort(c.proc, strconv.Itoa(pid)+"/limits"), []byte("Max resident set"))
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
	pids, err := listNumbers(st.children.proc)
	if err != nil {
		panic(during("listing processes", err)) // without the list, we cannot know that the job's processes have ended
	}
	return slices.DeleteFunc(pids, func(pid int) bool {
		return pid == 1 || st.zygote.is(pid) || (st.spec.Retain && !st.children.hasMark(pid, st.mark))
	})
}

// killProcesses kills the step's processes except spared, and reports whether there were any. A
// killed process cannot fork, so it stops after a pass that finds no new one.
func (st *step) killProcesses(spared int) bool {
	const mostPasses = 100 // the caller tries again, after the loop has had a turn
	killed := map[int]bool{spared: true}
	for range mostPasses {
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
