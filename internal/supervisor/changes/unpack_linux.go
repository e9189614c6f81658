package changes

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Unpack makes a stream's changes. Whatever the stream says, it writes nothing outside the target, provided
// that nobody else changes that meanwhile. After an error, some of the changes have been made.
func Unpack(from *Reader, into Target) error {
	root, err := openRoot(into.Root)
	if err != nil {
		return err
	}
	u := &unpacker{Target: into, from: from, open: []openedFolder{{fd: root}}, buffer: make([]byte, bufferBytes)}
	defer func() {
		for _, folder := range u.open {
			release(folder.fd)
		}
	}()
	for {
		e, err := from.Next()
		if errors.Is(err, io.EOF) {
			return u.finish()
		} else if err != nil {
			return err
		}
		if err := u.leaveTo(e.Depth); err != nil {
			return err
		}
		name := "/" + from.Path()
		if err := u.unpack(u.open[e.Depth].fd, name, *e); err != nil {
			return at(name, err)
		}
	}
}

type unpacker struct {
	Target
	from *Reader
	// open has the root, and the folders that hold the last entry.
	open []openedFolder
	// closed are folders whose mode would keep an unprivileged caller from linking to their files.
	closed []openedFolder
	buffer []byte
}

type openedFolder struct {
	Entry
	fd   int
	path string
}

// leaveTo gives folders their attributes once all is in them.
func (u *unpacker) leaveTo(depth int) error {
	for last := len(u.open) - 1; last > depth; last-- {
		folder := u.open[last]
		release(folder.fd)
		u.open = u.open[:last]
		if folder.Kind == Way {
			continue
		}
		if u.Unprivileged && folder.Mode&0o500 != 0o500 {
			u.closed = append(u.closed, folder)
			folder.Mode |= 0o500
		}
		if err := u.describe(u.open[last-1].fd, &folder.Entry); err != nil {
			return at(folder.path, err)
		}
	}
	return nil
}

func (u *unpacker) finish() error {
	if err := u.leaveTo(0); err != nil {
		return err
	}
	for _, folder := range u.closed {
		fd, err := openBelow(u.open[0].fd, folder.path)
		if err == nil {
			err = u.excuse(unix.Fchmod(fd, folder.Mode))
			release(fd)
		}
		if err != nil {
			return at(folder.path, err)
		}
	}
	return nil
}

func (u *unpacker) unpack(parent int, name string, e Entry) error {
	if slices.Contains(u.Skip, name) {
		if !e.Kind.IsFolder() {
			return nil
		}
		e.Kind = Way
	}
	if e.Kind.IsFolder() {
		return u.enter(parent, name, e)
	}
	err := u.create(parent, &e)
	if errors.Is(err, unix.EEXIST) {
		err = removeAll(parent, e.Name)
		if err == nil {
			err = u.create(parent, &e)
		}
	}
	if err != nil || e.Kind == Link || e.Kind == Deleted {
		return err
	}
	return u.describe(parent, &e)
}

func (u *unpacker) enter(parent int, name string, e Entry) error {
	stat, err := lookUp(parent, e.Name)
	if err == nil && !isFolder(stat) {
		err = errors.Join(removeAll(parent, e.Name), unix.Mkdirat(parent, e.Name, 0o755))
	}
	if err != nil {
		return err
	}
	fd, err := openFolder(parent, e.Name)
	if err != nil {
		return err
	}
	u.open = append(u.open, openedFolder{e, fd, name})
	switch {
	case e.Kind != EmptyFolder:
		return nil
	case u.Overlay != "":
		return unix.Fsetxattr(fd, u.Overlay+"opaque", []byte("y"), 0)
	}
	return empty(fd)
}

// create fails with EEXIST, before it reads any content, if the name is taken.
func (u *unpacker) create(parent int, e *Entry) error {
	switch e.Kind {
	case File:
		return u.createFile(parent, e)
	case Symlink:
		return unix.Symlinkat(e.Target, parent, e.Name)
	case Link:
		folder, name := path.Split(e.Target)
		fd, err := openBelow(u.open[0].fd, folder)
		if err != nil {
			return err
		}
		defer release(fd)
		if err := unix.Linkat(fd, name, parent, e.Name, 0); !errors.Is(err, unix.EXDEV) {
			return err
		}
		return u.copyAcross(fd, name, parent, e)
	case Pipe:
		return unix.Mknodat(parent, e.Name, unix.S_IFIFO|0o600, 0)
	case Socket:
		return unix.Mknodat(parent, e.Name, unix.S_IFSOCK|0o600, 0)
	case Device:
		return unix.Mknodat(parent, e.Name, unix.S_IFCHR|0o600, int(e.Size))
	}
	if u.Overlay != "" {
		return unix.Mknodat(parent, e.Name, unix.S_IFCHR, 0)
	}
	return removeAll(parent, e.Name)
}

// copyAcross stands in for a link into or out of a volume, which on another engine was a plain folder.
func (u *unpacker) copyAcross(folder int, name string, parent int, e *Entry) error {
	stat, err := lookUp(folder, name)
	if err != nil || stat == nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.Join(unix.EXDEV, err)
	}
	source, err := os.OpenFile(byPath(folder, name), os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(byPath(parent, e.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	e.Kind = File
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func (u *unpacker) createFile(parent int, e *Entry) error {
	fd, err := unix.Openat(parent, e.Name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), e.Name)
	var end int64
	err = u.from.Content(func(offset int64, piece io.Reader) error {
		n, err := io.CopyBuffer(io.NewOffsetWriter(file, offset), piece, u.buffer)
		end = offset + n
		return err
	})
	if err == nil && end < e.Size {
		err = file.Truncate(e.Size)
	}
	return errors.Join(err, file.Close())
}

// describe sets the attributes of what has just been made. A new owner clears setuid and capabilities, so
// that comes first, and a mode may forbid extended attributes, so that comes after them.
func (u *unpacker) describe(parent int, e *Entry) error {
	if err := u.excuse(unix.Fchownat(parent, e.Name, e.UID, e.GID, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return os.NewSyscallError("giving it to "+strconv.Itoa(e.UID)+":"+strconv.Itoa(e.GID), err)
	}
	if err := u.setXattrs(byPath(parent, e.Name), e.Xattrs); err != nil {
		return err
	}
	if e.Kind != Symlink {
		if err := u.excuse(unix.Fchmodat(parent, e.Name, e.Mode, 0)); err != nil {
			return err
		}
	}
	modified := unix.Timespec{Sec: e.Seconds, Nsec: e.Nanoseconds}
	return u.excuse(unix.UtimesNanoAt(parent, e.Name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}

func (u *unpacker) excuse(err error) error {
	if u.Unprivileged && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES)) {
		return nil
	}
	return err
}

func (u *unpacker) setXattrs(file string, xattrs []Xattr) error {
	isOverlays := func(name string) bool { return u.Overlay != "" && strings.HasPrefix(name, u.Overlay) }
	former, err := xattrNames(file)
	for _, name := range former {
		if carried(name) && !isOverlays(name) {
			err = errors.Join(err, u.excuse(unix.Lremovexattr(file, name)))
		}
	}
	for _, xattr := range xattrs {
		if isOverlays(xattr.Name) {
			return errors.New("it has overlayfs's attribute " + strconv.Quote(xattr.Name))
		}
		failure := u.excuse(unix.Lsetxattr(file, xattr.Name, []byte(xattr.Value), 0))
		// Root in a machine can neither set a file's capabilities nor gain them.
		if xattr.Name != "security.capability" || !errors.Is(failure, unix.EPERM) {
			err = errors.Join(err, os.NewSyscallError("setting attribute "+strconv.Quote(xattr.Name), failure))
		}
	}
	return err
}
