//go:build linux

package shim

import (
	"crypto/rand"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// removeTree is [os.RemoveAll] with few descriptors, however deep a job has made the tree.
func removeTree(path string) error {
	for {
		top, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil { // it has gone, or is no folder
			return os.RemoveAll(path)
		}
		moved, err := emptyFolder(top, int(top.Fd()), 0)
		_ = top.Close()
		if err != nil {
			return &os.PathError{Op: "removing", Path: path, Err: err}
		}
		if !moved {
			return os.RemoveAll(path)
		}
	}
}

// emptyFolder moves what lies too deep up into top, and reports whether it has.
func emptyFolder(folder *os.File, top, depth int) (moved bool, _ error) {
	const deepest = 64
	fd := int(folder.Fd())
	names, err := folder.Readdirnames(0)
	for _, name := range names {
		if err != nil && !errors.Is(err, unix.ENOENT) { // another process may be removing it too
			break
		}
		if err = unix.Unlinkat(fd, name, 0); !errors.Is(err, unix.EISDIR) {
			continue
		}
		if depth == deepest {
			moved, err = true, unix.Renameat(fd, name, top, rand.Text())
			continue
		}
		var inner int
		inner, err = unix.Openat(fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		below := os.NewFile(uintptr(inner), name)
		movedBelow, failure := emptyFolder(below, top, depth+1)
		_ = below.Close()
		if moved, err = moved || movedBelow, failure; err == nil {
			err = unix.Unlinkat(fd, name, unix.AT_REMOVEDIR)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		err = nil
	}
	return moved, err
}
