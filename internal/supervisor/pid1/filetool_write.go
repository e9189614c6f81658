//go:build linux

package main

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// An upload goes to a file with no name until all of it has come, so one that is cut changes nothing.
// For a moment that file is called one of these, and a watch reports it as a write.
const (
	uploadPrefix = ".sandq-upload-"
	uploadOfNew  = uploadPrefix + "new-"
)

// write has the effect of the shell's ">": it follows links, and keeps the file's owner and other names.
func (t *fileTool) write(name string, mode int) error {
	target := followLinks(name)
	var status unix.Stat_t
	old, err := openRegular(target, unix.O_WRONLY, &status)
	running := errors.Is(err, unix.ETXTBSY)
	switch {
	case err == nil:
		err = old.Close()
	case running:
		err = unix.Stat(target, &status)
	case errors.Is(err, fs.ErrNotExist):
		err = os.MkdirAll(path.Dir(name), 0o777)
		if err == nil {
			err = during(name, unix.Access(path.Dir(target), unix.W_OK))
		}
	}
	if err != nil {
		return err
	}
	if mode == 0 && running {
		mode = int(status.Mode & 0o7777)
	}

	upload, err := namelessFile(path.Dir(target))
	if err != nil {
		return during(name, err)
	}
	defer func() { _ = upload.Close() }()
	size, err := t.copyBytes(upload, t.in)
	if err != nil {
		return during(name, err)
	}
	if !t.swapIn(upload, target, &status, mode) {
		if err := overwrite(target, upload, size, mode); err != nil {
			return err
		}
	}
	if err := unix.Stat(target, &status); err != nil {
		return during(name, err)
	}
	entry := t.entry(name, &status)
	entry.Metadata = readMetadata(name, t.buffer)
	return wire.WriteEntry(t.out, entry)
}

// followLinks resolves the last part of a path, even if that leads to nothing yet.
func followLinks(name string) string {
	for range 40 { // as the kernel does
		target, err := os.Readlink(name)
		if err != nil {
			break
		}
		if !path.IsAbs(target) {
			target = name[:strings.LastIndex(name, "/")+1] + target
		}
		name = target
	}
	return name
}

// namelessFile makes a file in the folder, or in memory if the folder cannot be written.
func namelessFile(folder string) (*os.File, error) {
	if file, err := os.OpenFile(folder, os.O_RDWR|unix.O_TMPFILE, 0o666); err == nil {
		return file, nil
	}
	if file, err := os.CreateTemp(folder, uploadPrefix); err == nil {
		return file, os.Remove(file.Name())
	}
	fd, err := unix.MemfdCreate("upload", unix.MFD_CLOEXEC)
	return os.NewFile(uintptr(fd), "upload"), err
}

// swapIn gives the upload the target's name in one step, if nobody could tell that from a write.
// old is zero if there is no such file yet.
func (t *fileTool) swapIn(upload *os.File, target string, old *unix.Stat_t, mode int) bool {
	fd, prefix := int(upload.Fd()), uploadOfNew
	if old.Nlink > 0 {
		attributes, _ := unix.Listxattr(target, t.buffer)
		if old.Nlink > 1 || attributes > 0 || unix.Fchown(fd, int(old.Uid), int(old.Gid)) != nil {
			return false
		}
		prefix = uploadPrefix
		if unix.Fchmod(fd, old.Mode&0o777) != nil {
			return false
		}
	}
	if mode != 0 && unix.Fchmod(fd, uint32(mode)) != nil {
		return false
	}
	named := target[:strings.LastIndex(target, "/")+1] + prefix + strconv.Itoa(os.Getpid())
	if unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd), unix.AT_FDCWD, named, unix.AT_SYMLINK_FOLLOW) != nil {
		return false
	}
	if unix.Rename(named, target) != nil { // the target may be a mount
		_ = unix.Unlink(named)
		return false
	}
	return true
}

// overwrite copies the upload into the target, one tool at a time.
func overwrite(target string, upload *os.File, size int64, mode int) error {
	open := func() (*os.File, error) { return openRegular(target, unix.O_WRONLY|unix.O_CREAT, new(unix.Stat_t)) }
	file, err := open()
	if errors.Is(err, unix.ETXTBSY) && unix.Unlink(target) == nil { // a running program can only be replaced
		file, err = open()
	}
	if err != nil {
		return err
	}
	// No program has a use for this byte, so only a lock on the whole file is in the way.
	_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK, Start: math.MaxInt64 - 1, Len: 1})
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return errors.Join(during(target, err), file.Close())
	}
	_, err = upload.Seek(0, io.SeekStart)
	if err == nil {
		_, err = io.Copy(file, upload)
	}
	if err == nil {
		err = file.Truncate(size)
	}
	if err == nil && mode != 0 {
		err = during(target, unix.Fchmod(int(file.Fd()), uint32(mode)))
	}
	return errors.Join(err, file.Close())
}
