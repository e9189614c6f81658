//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

type process struct {
	name          string
	parent        string
	own, children time.Duration
}

// readProcess returns zero for a process that has ended.
func readProcess(pid int) process {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), "(")
	name, rest, _ := strings.Cut(rest, ") ")
	var ticks [4]time.Duration // user and system time, then the same of reaped children
	parent := ""
	if fields := strings.Fields(rest); len(fields) > 14 {
		parent = fields[1]
		_, _ = fmt.Sscan(strings.Join(fields[11:15], " "), &ticks[0], &ticks[1], &ticks[2], &ticks[3])
	}
	return process{name, parent, (ticks[0] + ticks[1]) * tick, (ticks[2] + ticks[3]) * tick}
}

func allProcesses() map[int]process {
	processes := map[int]process{}
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		pid, _ := strconv.Atoi(filepath.Base(folder))
		processes[pid] = readProcess(pid)
	}
	return processes
}

func peakBytes(pid int) (size int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &size)
	return size << 10
}
