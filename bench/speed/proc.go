//go:build linux

package main

import (
	"time"

	"github.com/prometheus/procfs"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

type process struct {
	name          string
	parent        int
	own, children time.Duration
}

// allProcesses leaves out those that end meanwhile.
func allProcesses() map[int]process {
	processes := map[int]process{}
	listed, _ := procfs.AllProcs()
	for _, proc := range listed {
		if stat, err := proc.Stat(); err == nil {
			processes[proc.PID] = process{stat.Comm, stat.PPID, time.Duration(stat.UTime+stat.STime) * tick, time.Duration(stat.CUTime+stat.CSTime) * tick}
		}
	}
	return processes
}

func peakBytes(pid int) (uint64, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return status.VmHWM, err
}
