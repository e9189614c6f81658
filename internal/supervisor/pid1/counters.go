//go:build linux

package main

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// counters are the container's open cgroup files for OOM kills and CPU time, on cgroup v2 or v1. A
// sandboxed kernel such as gVisor may have neither.
type counters struct {
	memory, cpu int
	// watch is set if the container has no cgroup.
	watch *memoryWatch
}

func openCounters(root string) counters {
	c := counters{
		memory: openFirst(root+"/memory.events", root+"/memory/memory.oom_control"),
		cpu:    openFirst(root+"/cpu.stat", root+"/cpuacct/cpuacct.usage"),
	}
	if c.cpuUsed() == 0 { // a working counter would already show our own start-up
		release(&c.cpu)
	}
	return c
}

// memoryUsed is the container's memory use without the page cache, which the kernel can reclaim. It
// is zero if it cannot be read.
func memoryUsed(root string) (used, cache int64) {
	total, details, prefix := root+"/memory.current", root+"/memory.stat", "\n"
	if unix.Access(total, unix.R_OK) != nil {
		total, details, prefix = root+"/memory/memory.usage_in_bytes", root+"/memory/memory.stat", "\ntotal_"
	}
	used = numberAfter(readShort(unix.AT_FDCWD, total), "")
	text := readShort(unix.AT_FDCWD, details)
	cache = numberAfter(text, prefix+"inactive_file ") + numberAfter(text, prefix+"active_file ")
	return max(0, used-cache), cache
}

// missing returns a reason for each counter that is unavailable, for [wire.Abilities].
func (c counters) missing() (cpu, memory string) {
	if !c.countCPU() {
		cpu = "the container cannot read its CPU counter"
	}
	if c.memory == none && c.watch == nil {
		memory = "the container cannot read its OOM counter"
	}
	return cpu, memory
}

// countCPU reports whether a step's CPU time is known. Without a cgroup, it is summed over its processes.
func (c counters) countCPU() bool { return c.cpu != none || c.watch != nil }

func (c counters) memoryUsed() (used, cache int64) {
	if c.watch != nil {
		used, _ = c.watch.measure(true)
		return used, 0
	}
	return memoryUsed(cgroupRoot)
}

func (c counters) oomKills() int64 {
	if c.watch != nil {
		return c.watch.kills
	}
	// The line break keeps "oom_kill_disable" and "oom_group_kill" out.
	return numberAfter(reread(c.memory), "\noom_kill ")
}

func (c counters) cpuUsed() time.Duration {
	text := reread(c.cpu)
	if microseconds := numberAfter(text, "usage_usec "); microseconds > 0 {
		return time.Duration(microseconds) * time.Microsecond
	}
	return time.Duration(numberAfter(text, ""))
}

// numberAfter reads the digits that follow the first label. It is zero if there are none.
func numberAfter(text []byte, label string) (number int64) {
	_, text, _ = bytes.Cut(text, []byte(label))
	for _, digit := range text {
		if digit < '0' || digit > '9' {
			break
		}
		number = 10*number + int64(digit-'0')
	}
	return number
}
