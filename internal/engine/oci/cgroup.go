//go:build linux

package oci

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/limits"
)

const cgroupRoot = "/sys/fs/cgroup"

// unified reports whether the host has cgroup v2 alone.
var unified = sync.OnceValue(func() bool {
	var status unix.Statfs_t
	return unix.Statfs(cgroupRoot, &status) == nil && status.Type == unix.CGROUP2_SUPER_MAGIC
})

// cgroup is a path in the hierarchy. It is empty for a container that has none.
type cgroup string

// file is the path of one of its files, by its names on v2 and, with its controller, on v1.
func (c cgroup) file(v2, v1 string) string {
	if unified() {
		return filepath.Join(cgroupRoot, string(c), v2)
	}
	controller, _, _ := strings.Cut(v1, ".")
	return filepath.Join(cgroupRoot, controller, string(c), v1)
}

// number reads the one that follows a label at the start of a line. It is zero if there is none.
func (c cgroup) number(v2, v1, label string) int64 {
	if c == "" {
		return 0
	}
	text, _ := os.ReadFile(c.file(v2, v1))
	for line := range bytes.Lines(text) {
		if rest, found := bytes.CutPrefix(line, []byte(label)); found {
			number, _ := strconv.ParseInt(string(bytes.TrimSpace(rest)), 10, 64)
			return number
		}
	}
	return 0
}

func (c cgroup) oomKills() int64 { return c.number("memory.events", "memory.oom_control", "oom_kill ") }

func (c cgroup) cpuUsed() time.Duration {
	if unified() {
		return time.Duration(c.number("cpu.stat", "", "usage_usec ")) * time.Microsecond
	}
	return time.Duration(c.number("", "cpuacct.usage", ""))
}

// memoryUsed leaves out idle page cache, as `docker stats` does.
func (c cgroup) memoryUsed() limits.Bytes {
	used := c.number("memory.current", "memory.usage_in_bytes", "")
	return limits.Bytes(max(0, used-c.number("memory.stat", "memory.stat", "inactive_file ")))
}

// folders has one for each hierarchy.
func (c cgroup) folders() []string {
	if unified() {
		return []string{filepath.Join(cgroupRoot, string(c))}
	}
	var folders []string
	for _, hierarchy := range hierarchies() {
		folders = append(folders, filepath.Join(hierarchy, string(c)))
	}
	return folders
}

var hierarchies = sync.OnceValue(func() []string {
	all, _ := filepath.Glob(cgroupRoot + "/*")
	return all
})

// remove fails while the cgroup has processes.
func (c cgroup) remove() error {
	if c == "" {
		return nil
	}
	for _, folder := range c.folders() {
		err := unix.Rmdir(folder)
		if errors.Is(err, unix.EBUSY) { // crun may put the processes one level down
			_ = unix.Rmdir(filepath.Join(folder, "container"))
			err = unix.Rmdir(folder)
		}
		if err != nil && exists(folder) {
			return &os.PathError{Op: "removing the cgroup", Path: folder, Err: err}
		}
	}
	return nil
}

func exists(name string) bool { return unix.Access(name, unix.F_OK) == nil }

// cgroupOf is the cgroup that holds a process's memory.
func cgroupOf(process string) cgroup {
	text, _ := os.ReadFile("/proc/" + process + "/cgroup")
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && (unified() || slices.Contains(strings.Split(fields[1], ","), "memory")) {
			return cgroup(fields[2])
		}
	}
	return "/"
}

// ownMemoryLimit is the lowest limit on this process, such as a Slurm job's or a pod's.
func ownMemoryLimit() limits.Bytes {
	lowest := int64(math.MaxInt64)
	for c := cgroupOf("self"); ; c = cgroup(path.Dir(string(c))) {
		if limit := c.number("memory.max", "memory.limit_in_bytes", ""); limit > 0 {
			lowest = min(lowest, limit)
		}
		if c == "/" {
			return limits.Bytes(lowest)
		}
	}
}
