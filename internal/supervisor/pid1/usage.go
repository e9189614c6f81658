//go:build linux

package main

import (
	"bytes"
	"maps"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// The container's counters cover all its processes. In a session, some of those belong to earlier
// steps or to calls, and a step must not be charged with what they do.

// processStat is part of /proc/PID/stat. It is zero for a process that has gone.
type processStat struct {
	// cpu includes the children that it has reaped.
	cpu time.Duration
	// reapedFaults counts the page faults of those children, so it grows with each one.
	reapedFaults int64
	dying        bool
	// onlyForked means that it has not called exec.
	onlyForked bool
}

func parseProcessStat(text []byte) processStat {
	// Places after the name, which may hold any character.
	const flags, childrenFaults, firstTime, lastTime, pendingSignals = 6, 8, 11, 14, 28
	const exitingOrSignalled, forkedWithoutExec, clockTick = 0x404, 0x40, 10 * time.Millisecond
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) <= pendingSignals {
		return processStat{}
	}
	number := func(place int) int64 { return numberAfter(fields[place], "") }
	stat := processStat{reapedFaults: number(childrenFaults), onlyForked: number(flags)&forkedWithoutExec != 0}
	stat.dying = number(flags)&exitingOrSignalled != 0 || number(pendingSignals)&(1<<(unix.SIGKILL-1)) != 0
	for place := firstTime; place <= lastTime; place++ {
		stat.cpu += time.Duration(number(place)) * clockTick
	}
	return stat
}

func (c *children) stat(pid int) processStat {
	return parseProcessStat(readShort(c.proc, strconv.Itoa(pid)+"/stat"))
}

// cpuUsed grows by the CPU time of the step's processes. In a session, it falls when one that has no
// parent in the step ends.
func (st *step) cpuUsed() (total time.Duration) {
	switch {
	case !st.counters.countCPU():
	case st.counters.cpu == none && !st.spec.Retain:
		total = st.children.orphansCPU
		fallthrough
	case st.spec.Retain:
		for _, pid := range st.processes() {
			total += st.children.stat(pid).cpu
		}
	default: // the container's counter also has the processes that nobody reaps
		var own unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &own)
		total = st.counters.cpuUsed() - time.Duration(own.Nano())
	}
	return total
}

// bystanders describes the processes beside a step, in a way that changes whenever one of them ends.
type bystanders struct {
	lastMark uint64
	// reapedFaults has each one that is not dying, by pid.
	reapedFaults map[int]int64
}

func (st *step) listBystanders() bystanders {
	if !st.spec.Retain {
		return bystanders{}
	}
	b := bystanders{st.children.lastMark, map[int]int64{}}
	for _, pid := range st.jobsProcesses() {
		if st.owns(pid) {
			continue
		}
		if stat := st.children.stat(pid); !stat.dying {
			b.reapedFaults[pid] = stat.reapedFaults
		}
	}
	return b
}

// wasTheVictim reports whether a kill for memory during the step hit one of its own processes. The
// kernel does not say whom it killed. So either the program ended as a victim or its shell does, or
// no other process can have been the one.
func (st *step) wasTheVictim() bool {
	const killed, shellsCode = int(unix.SIGKILL), 128 + int(unix.SIGKILL)
	if st.ending.Cause == wire.Exited && (st.ending.Signal == killed || st.ending.Code == shellsCode) {
		return true
	}
	before, now := st.bystanders, st.listBystanders()
	return now.lastMark == before.lastMark && maps.Equal(now.reapedFaults, before.reapedFaults)
}
