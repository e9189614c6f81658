//go:build linux

package main

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The next reading is due when memory that grew at fastestGrowth bytes a second would reach the limit.
	fastestGrowth               = 2 << 30
	shortestPause, longestPause = 5 * time.Millisecond, 100 * time.Millisecond
	// idlePause is for a container that runs no step and has not grown.
	idlePause = 500 * time.Millisecond
)

// memoryWatch does the work of a memory cgroup where there is none: it kills the largest process of a
// container that is over its limit. It counts the processes' own pages, the files of each tmpfs, open memfds and
// System V segments. It does not see the kernel's buffers, nor shared memory that is neither open nor mapped.
type memoryWatch struct {
	proc  int
	limit int64
	// mounts has each tmpfs that jobs can fill.
	mounts      []string
	memfdDevice uint64

	// unnamed is the size of the open memfds, which are counted again after recountAt.
	unnamed   int64
	recountAt time.Time

	kills int64
	// victim is the last process that was killed, until it has gone.
	victim int
	// used is the last reading.
	used   int64
	readAt time.Time
	pause  time.Duration
}

func newMemoryWatch(proc int, limit int64) *memoryWatch {
	mountinfo, _ := os.ReadFile("/proc/self/mountinfo")
	seen := map[uint64]bool{}
	mounts := slices.DeleteFunc(memoryMounts(string(mountinfo)), func(mount string) bool {
		var status unix.Stat_t
		if unix.Stat(mount, &status) != nil || !isFolder(&status) || seen[status.Dev] {
			return true
		}
		seen[status.Dev] = true
		return false
	})
	var status unix.Stat_t
	sample, _ := memoryFile("sample", nil)
	defer release(&sample)
	_ = unix.Fstat(sample, &status)
	return &memoryWatch{proc: proc, limit: limit, mounts: mounts, memfdDevice: status.Dev}
}

// watchMemory starts the watch, if the worker has asked for one.
func (s *supervisor) watchMemory() {
	if s.config.WatchedMemory == 0 {
		return
	}
	s.counters.watch = newMemoryWatch(s.children.proc, s.config.WatchedMemory)
	s.tasks = append(s.tasks, newTask(func(t *task) {
		for {
			t.wait(s.counters.watch.check(s.current != nil || s.calls > 0))
		}
	}))
}

// check takes a reading if one is due, and returns when the next is. Without a watch, that is never.
func (w *memoryWatch) check(busy bool) time.Time {
	if w == nil {
		return never
	}
	pause := w.pause
	if busy {
		pause = min(pause, w.pauseFor(w.used))
	}
	if w.victim != 0 && w.stillHolds(w.victim) { // or another would be killed for the same memory
		return time.Now().Add(shortestPause)
	}
	w.victim = 0
	if due := w.readAt.Add(pause); time.Now().Before(due) {
		return due
	}
	before := w.used
	// Reading each page table is slow, so first see whether a sum that counts shared pages twice is too much.
	used, _ := w.measure(false)
	if used > w.limit {
		var largest int
		used, largest = w.measure(true)
		if used > w.limit && largest != 0 && unix.Kill(largest, unix.SIGKILL) == nil {
			w.kills++
			w.victim = largest
		}
	}
	w.used, w.readAt, w.pause = used, time.Now(), w.pauseFor(used)
	if !busy && used <= before {
		w.pause = idlePause
	}
	return w.readAt.Add(w.pause)
}

func (w *memoryWatch) stillHolds(pid int) bool {
	stat := readShort(w.proc, strconv.Itoa(pid)+"/stat")
	state := stat[bytes.LastIndexByte(stat, ')')+1:]
	return len(stat) > 0 && !bytes.HasPrefix(state, []byte(" Z")) && time.Since(w.readAt) < longestPause
}

func (w *memoryWatch) pauseFor(used int64) time.Duration {
	untilFull := time.Duration(float64(w.limit-used) / fastestGrowth * float64(time.Second))
	return min(max(untilFull, shortestPause), longestPause)
}

// measure returns the memory in use, and the process that has the most of it, if any can be killed.
func (w *memoryWatch) measure(exactly bool) (used int64, largest int) {
	var mapped, most int64
	pids, _ := listNumbers(w.proc)
	for _, pid := range pids {
		own, shared := w.measureProcess(strconv.Itoa(pid), exactly)
		used, mapped = used+own, mapped+shared
		if pid != 1 && own+shared > most {
			largest, most = pid, own+shared
		}
	}
	// A mapped file is in both sums, and a limit of ours must never be reached too early.
	return used + max(mapped, w.stored()+w.countUnnamed(pids, exactly)), largest
}

func (w *memoryWatch) measureProcess(pid string, exactly bool) (own, shared int64) {
	status := readShort(w.proc, pid+"/status")
	if len(status) > 0 && !bytes.Contains(status, []byte("\nRssAnon:")) { // its first thread has ended
		pid = w.anotherThread(pid)
		status = readShort(w.proc, pid+"/status")
	}
	own, shared = sizeAfter(status, "\nRssAnon:")+sizeAfter(status, "\nVmSwap:"), sizeAfter(status, "\nRssShmem:")
	tables := sizeAfter(status, "\nVmPTE:")
	if !exactly {
		return own + tables, shared
	}
	stat := parseProcessStat(readShort(w.proc, pid+"/stat"))
	if stat.dying {
		return 0, 0
	}
	// This splits each page among its sharers.
	defer actAsOwner(w.proc, pid)()
	rollup := readShort(w.proc, pid+"/smaps_rollup")
	share := own
	if bytes.Contains(rollup, []byte("\nPss_Anon:")) {
		share = sizeAfter(rollup, "\nPss_Anon:") + sizeAfter(rollup, "\nSwapPss:")
		shared = sizeAfter(rollup, "\nPss_Shmem:")
	}
	// Until it calls exec, a child of vfork shows all of its parent's memory as its own. A new child of
	// fork shows at most half.
	if stat.onlyForked && stat.cpu == 0 && share > own*3/4 {
		return 0, 0
	}
	return share + tables, shared
}

// actAsOwner reads files as a process's user: even a machine's root cannot look into another's process.
func actAsOwner(proc int, pid string) (restore func()) {
	var owner unix.Stat_t
	if os.Getuid() != 0 || unix.Fstatat(proc, pid, &owner, 0) != nil || owner.Uid|owner.Gid == 0 {
		return func() {}
	}
	_, _ = unix.Setfsgid(int(owner.Gid)), unix.Setfsuid(int(owner.Uid))
	return func() {
		_, _ = unix.Setfsuid(0), unix.Setfsgid(0)
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // a change of ids resets it
	}
}

func (w *memoryWatch) anotherThread(pid string) string {
	tasks, _ := openFolder(w.proc, pid+"/task")
	defer release(&tasks)
	threads, _ := listNumbers(tasks)
	if len(threads) < 2 {
		return pid
	}
	return pid + "/task/" + strconv.Itoa(threads[1])
}

// stored is the size of all files in memory and System V segments.
func (w *memoryWatch) stored() (size int64) {
	for _, mount := range w.mounts {
		size += spaceUsed(mount)
	}
	const resident = 14
	for row := range bytes.Lines(readShort(w.proc, "sysvipc/shm")) {
		if fields := bytes.Fields(row); len(fields) > resident {
			size += numberAfter(fields[resident], "")
		}
	}
	return size
}

// countUnnamed may return an earlier count, since jobs can have very many descriptors.
func (w *memoryWatch) countUnnamed(pids []int, exactly bool) int64 {
	began := time.Now()
	if began.Before(w.recountAt) && (!exactly || w.unnamed == 0) {
		return w.unnamed
	}
	w.unnamed = 0
	seen := map[uint64]bool{}
	for _, pid := range pids {
		restore := actAsOwner(w.proc, strconv.Itoa(pid))
		folder, _ := openFolder(w.proc, strconv.Itoa(pid)+"/fd")
		names, _ := list(folder)
		for _, name := range names {
			var status unix.Stat_t
			if unix.Fstatat(folder, name, &status, 0) == nil && status.Dev == w.memfdDevice && !seen[status.Ino] {
				seen[status.Ino] = true
				w.unnamed += status.Blocks * 512
			}
		}
		release(&folder)
		restore()
	}
	w.recountAt = time.Now().Add(10 * time.Since(began))
	return w.unnamed
}

// sizeAfter reads a line such as "RssAnon:    12 kB".
func sizeAfter(text []byte, label string) int64 {
	_, text, _ = bytes.Cut(text, []byte(label))
	return numberAfter(bytes.TrimLeft(text, " \t"), "") << 10
}
