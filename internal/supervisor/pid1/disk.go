//go:build linux

package main

import (
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// Writers are watched for writersWindow, and looked at every writersPause.
	writersWindow, writersPause = 500 * time.Millisecond, 20 * time.Millisecond
	// deepestFolder bounds the descriptors of a walk.
	deepestFolder = 256
)

// containerBegan is later than the last change of any of the image's files.
var containerBegan = time.Now()

// spaceUsed is that of the whole file system that holds a path.
func spaceUsed(path string) int64 {
	var status unix.Statfs_t
	_ = unix.Statfs(path, &status)
	return int64(status.Blocks-status.Bfree) * status.Bsize
}

// usage answers [wire.OpMeasure].
func (s *supervisor) usage() wire.Outcome {
	usage := wire.Outcome{DiskBytes: spaceUsed("/"), CPU: s.counters.cpuUsed()}
	usage.MemoryBytes, usage.CacheBytes = s.counters.memoryUsed()
	if !s.config.Machine {
		usage.ScratchBytes = spaceUsed("/tmp")
	}
	if s.config.Machine || s.counters.cpu == none {
		pids, _ := listNumbers(s.children.proc)
		for _, pid := range pids {
			usage.WrittenBytes += s.children.written(pid)
			if s.counters.cpu == none {
				usage.CPU += s.children.stat(pid).cpu
			}
		}
	}
	return usage
}

// written is what a process, and the children that it has reaped, have written to disks. It is zero
// if the kernel does not say.
func (c *children) written(pid int) int64 {
	name := strconv.Itoa(pid)
	defer actAsOwner(c.proc, name)()
	return numberAfter(readShort(c.proc, name+"/io"), "\nwrite_bytes: ")
}

// stopWriters serves [wire.OpStopWriters].
func (c *call) stopWriters() {
	least, job := c.request.Offset, c.current
	before := map[int]int64{}
	for _, pid := range c.jobsProcesses() {
		before[pid] = c.children.written(pid)
	}
	for deadline := time.Now().Add(writersWindow); time.Now().Before(deadline); {
		for _, pid := range c.jobsProcesses() {
			// The worker stops the running job itself, in a way that lets a cell keep its variables.
			spared := job != nil && job.owns(pid)
			if least == 0 || (!spared && c.children.written(pid)-before[pid] >= least) {
				c.stopWriter(pid)
			}
		}
		c.task.wait(time.Now().Add(writersPause))
	}
}

func (s *supervisor) stopWriter(pid int) {
	for _, p := range s.background {
		if !p.process.ended && p.owns(pid) {
			p.state.OutOfDisk, p.stopped = true, true
			p.wake()
			return
		}
	}
	_ = unix.Kill(pid, unix.SIGKILL)
}

// slack sums how much more than their lengths the changed files below a folder take. It ends early
// at the call's deadline.
func (c *call) slack(folder, depth int) (total int64) {
	_ = listBatches(folder, func(names []string) bool {
		if depth == 0 {
			names = slices.DeleteFunc(names, isOffTheDisk)
		}
		for _, name := range names {
			var status unix.Stat_t
			if unix.Fstatat(folder, name, &status, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue
			}
			changed := time.Unix(status.Ctim.Unix()).After(containerBegan)
			switch {
			case changed && isFolder(&status): // a folder's length is not counted
				total += status.Blocks * 512
			case changed:
				total += max(0, status.Blocks*512-status.Size) / max(1, int64(status.Nlink))
			}
			if isFolder(&status) && depth < deepestFolder {
				inner, _ := openFolder(folder, name)
				total += c.slack(inner, depth+1)
				release(&inner)
			}
		}
		c.task.wait(atOnce)
		return !c.stream.muted && time.Now().Before(c.deadline)
	})
	return total
}

func isOffTheDisk(name string) bool {
	path := "/" + name
	return path == "/proc" || path == "/sys" || path == "/dev" || path == wire.Volume ||
		(path == wire.Workspace && isMount(path))
}

func isMount(path string) bool {
	var root, status unix.Stat_t
	return unix.Stat("/", &root) == nil && unix.Lstat(path, &status) == nil && status.Dev != root.Dev
}
