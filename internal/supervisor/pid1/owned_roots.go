//go:build linux

package main

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// rootIsConfined reports whether the container's only user is a root with no capabilities, for whom the
// engine has made /proc and /dev read-only. Jobs then own the scrub's roots, but nothing else that they
// could change.
func rootIsConfined() bool {
	readOnly := func(name string) bool {
		var status unix.Statfs_t
		return unix.Statfs(name, &status) == nil && status.Flags&unix.ST_RDONLY != 0
	}
	return os.Getuid() == 0 && readOnly("/proc") && readOnly("/dev") && readOnly("/dev/pts")
}

// attributes are what only its owner can change of a folder.
type attributes struct {
	mode, flags uint32
	// extended lists the names of its extended attributes, which include access lists.
	extended string
}

func attributesOf(folder int) (a attributes) {
	var status unix.Stat_t
	_ = unix.Fstat(folder, &status)
	a.mode = status.Mode
	a.flags, _ = unix.IoctlGetUint32(folder, unix.FS_IOC_GETFLAGS)
	n, err := unix.Flistxattr(folder, scratch[:])
	if a.extended = string(scratch[:max(0, n)]); err != nil {
		a.extended = err.Error()
	}
	return a
}

// restore reports whether the folder has these attributes again.
func (a attributes) restore(folder int) bool {
	now := attributesOf(folder)
	if now == a {
		return true
	}
	_ = unix.Fchmod(folder, a.mode) // first, since removing an attribute takes the right to write
	for name := range strings.SplitSeq(now.extended, "\x00") {
		if !strings.Contains(a.extended, name+"\x00") {
			_ = unix.Fremovexattr(folder, name)
		}
	}
	return attributesOf(folder) == a
}
