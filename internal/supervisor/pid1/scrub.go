//go:build linux

package main

import (
	"bytes"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const messageQueues = "/dev/mqueue"

// scrubber restores the container to its initial state between jobs, and verifies that it has.
type scrubber struct {
	// obstacle is why this container cannot be scrubbed, or empty if it can.
	obstacle string
	roots    []scrubRoot
	sockstat int
	sockets  int
}

// scrubRoot is a folder in which jobs can create files, but which they do not own and so cannot chmod,
// unless rootIsConfined.
type scrubRoot struct {
	fd         int
	attributes attributes
	// fixed are the entries that jobs do not own either, which a scrub leaves in place.
	fixed []string
}

func newScrubber(config *wire.Config) *scrubber {
	s := &scrubber{sockstat: openFirst("/proc/self/net/sockstat")}
	if !config.Reusable {
		s.obstacle = "its settings let a job change what no scrub reaches"
		return s
	}
	mountinfo, err := os.ReadFile("/proc/self/mountinfo")
	mounts := slices.Concat(config.Mounts, memoryMounts(string(mountinfo)))
	slices.Sort(mounts)
	mounts = slices.Compact(mounts)
	for _, mount := range mounts {
		err = errors.Join(err, s.addRoots(mount, mounts))
	}
	s.sockets = s.countSockets()
	if err != nil {
		s.obstacle, _, _ = strings.Cut(err.Error(), "\n") // the first is enough
	} else if descriptorsAreExposed() {
		s.obstacle = "the kernel lets a job open the supervisor's streams, as gVisor's does"
	}
	return s
}

// descriptorsAreExposed reports whether any process may enter /proc/1/fd, which Linux never allows.
// A job could then read the jobs after it, or claim that a scrub had succeeded.
func descriptorsAreExposed() bool {
	var status unix.Stat_t
	return unix.Stat("/proc/self/fd", &status) == nil && status.Mode&unix.S_IXOTH != 0
}

// memoryMounts finds the writable mounts that an engine adds unasked, such as Podman's /run and /var/tmp.
func memoryMounts(mountinfo string) (mounts []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		fields := strings.Fields(before)
		inMemory := strings.HasPrefix(after, "tmpfs ") || strings.HasPrefix(after, "mqueue ")
		if len(fields) < 6 || !strings.HasPrefix(fields[5], "rw") || !inMemory {
			continue
		}
		if mount := unescape.Replace(fields[4]); !strings.HasPrefix(mount+"/", wire.Workspace+"/") {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// addRoots records the folders at or below name in which a job can write, and empties them. It
// fails if a job could change something that a scrub cannot restore.
func (s *scrubber) addRoots(name string, mounts []string) error {
	var status unix.Stat_t
	if unix.Lstat(name, &status) != nil || (!isFolder(&status) && !isRegular(&status)) {
		return nil
	}
	writable := unix.Access(name, unix.W_OK) == nil
	owned := int(status.Uid) == os.Getuid()
	if (owned && (!writable || !rootIsConfined())) || (writable && isRegular(&status)) {
		return errors.New("a job can change " + name + " itself")
	}
	if isRegular(&status) || unix.Access(name, unix.X_OK) != nil {
		return nil
	}
	fd, err := openFolder(unix.AT_FDCWD, name)
	if err != nil {
		return during(name, err)
	}
	names, err := list(fd)
	root := scrubRoot{fd: fd, attributes: attributesOf(fd)}
	for _, entry := range names {
		below := path.Join(name, entry)
		var entryStatus unix.Stat_t
		switch {
		case slices.Contains(mounts, below): // each mount is visited separately
		case unix.Lstat(below, &entryStatus) != nil || (isFolder(&entryStatus) && entryStatus.Dev != status.Dev):
		case writable && (int(entryStatus.Uid) == os.Getuid() || status.Mode&unix.S_ISVTX == 0):
			continue // a job could remove it, so remove it now and all jobs see the same
		default:
			err = errors.Join(err, s.addRoots(below, mounts))
		}
		root.fixed = append(root.fixed, entry)
	}
	if !writable {
		release(&fd)
		return err
	}
	s.roots = append(s.roots, root)
	return errors.Join(err, during(name, emptyFolder(root.fd, root.fixed)))
}

// scrub removes all files and IPC objects that jobs made, and reports whether the container is as
// new. The caller must have killed all jobs' processes.
func (s *scrubber) scrub(t *task) bool {
	if s.obstacle != "" {
		return false
	}
	for _, root := range s.roots {
		if !root.attributes.restore(root.fd) || emptyFolder(root.fd, root.fixed) != nil {
			return false
		}
	}
	for _, kind := range ipcKinds {
		if kind.count() > 0 {
			kind.removeAll()
			if kind.count() > 0 {
				return false
			}
		}
	}
	// The kernel frees closed sockets a moment later.
	for deadline := time.Now().Add(100 * time.Millisecond); s.countSockets() > s.sockets; {
		if time.Now().After(deadline) {
			return false
		}
		t.wait(time.Now().Add(5 * time.Millisecond))
	}
	return true
}

func (s *scrubber) countSockets() int { return int(numberAfter(reread(s.sockstat), "sockets: used ")) }

// ipcKind is one kind of System V object, all of which outlive their process.
type ipcKind struct {
	table string
	call  uintptr
	// info is the command that counts them, and field the index of the count in its answer.
	info, field uintptr
}

var ipcKinds = []ipcKind{
	{"/proc/sysvipc/shm", unix.SYS_SHMCTL, 14, 0},
	{"/proc/sysvipc/sem", unix.SYS_SEMCTL, 19, 7},
	{"/proc/sysvipc/msg", unix.SYS_MSGCTL, 12, 0},
}

// count asks the kernel, since gVisor's tables are always empty.
func (k ipcKind) count() int32 {
	var answer [32]int32
	if k.call == unix.SYS_SEMCTL {
		_, _, _ = unix.Syscall6(k.call, 0, 0, k.info, uintptr(unsafe.Pointer(&answer)), 0, 0)
	} else {
		_, _, _ = unix.Syscall(k.call, 0, k.info, uintptr(unsafe.Pointer(&answer)))
	}
	return answer[k.field]
}

func (k ipcKind) removeAll() {
	table, _ := os.ReadFile(k.table)
	for row := range bytes.Lines(table) {
		if fields := bytes.Fields(row); len(fields) > 1 {
			if id, err := strconv.Atoi(string(fields[1])); err == nil {
				_, _, _ = unix.Syscall(k.call, uintptr(id), unix.IPC_RMID, unix.IPC_RMID)
			}
		}
	}
}
