//go:build linux

package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Files up to smallFile are read whole rather than by their stated size, which is wrong in /proc and /sys.
const smallFile = 64 << 10

// fileTool does one file operation, in a separate process that runs as the caller's user. The
// kernel thus checks permissions, and a slow disk or a deep folder never blocks PID 1.
type fileTool struct {
	in            *bufio.Reader
	out           *bufio.Writer
	buffer        []byte
	users, groups table
}

// runFileTool runs one action. On failure it exits with [wire.ToolFailed] plus the errno.
func runFileTool(folder, action, name, argument string) {
	t := &fileTool{
		in: bufio.NewReader(os.Stdin), out: bufio.NewWriter(os.Stdout), buffer: make([]byte, 256<<10),
		users: readTable(usersFile), groups: readTable(groupsFile),
	}
	if folder == "." {
		folder, _ = os.Getwd()
	}
	if action == wire.ToolMove {
		argument = resolve(folder, argument)
	}
	err := t.do(action, resolve(folder, name), argument)
	if flushErr := t.out.Flush(); err == nil {
		err = flushErr
	}
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error())
		errno, _ := errors.AsType[syscall.Errno](err)
		os.Exit(wire.ToolFailed + int(errno))
	}
}

func resolve(folder, name string) string {
	if rest, inHome := strings.CutPrefix(name+"/", "~/"); inHome {
		return path.Join("/", os.Getenv("HOME"), rest)
	} else if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(folder, name)
}

func (t *fileTool) do(action, name, argument string) (err error) {
	number, _ := strconv.Atoi(argument)
	switch action {
	case wire.ToolStat:
	case wire.ToolRead:
		return t.sendFile(name, name, 0)
	case wire.ToolList:
		return t.list(name, number)
	case wire.ToolPack:
		return walk(name, "", 0, t.packOne)
	case wire.ToolRemove:
		return remove(name, argument == "true")
	case wire.ToolMake:
		err = withParents(name, func() error { return os.Mkdir(name, 0o777) })
	case wire.ToolMove:
		name, err = argument, move(name, argument)
	case wire.ToolWrite:
		return t.write(name, number)
	case wire.ToolUnpack:
		err = t.unpack(name)
	case wire.ToolPlace:
		err = t.place(name, argument)
	case wire.ToolResolve:
		name, err = filepath.EvalSymlinks(name)
	case wire.ToolSetMetadata:
		err = replaceMetadata(name, strings.Split(argument, "\n"), t.buffer)
	case wire.ToolWatch:
		return t.watch(name, argument == "true")
	default:
		err = errors.New("unknown action " + action)
	}
	if err != nil {
		return err
	}
	return t.sendEntry(name, name)
}

// withParents calls create and, if a parent folder is missing, makes that and retries.
func withParents(name string, create func() error) error {
	err := create()
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(path.Dir(name), 0o777)
		if err == nil {
			err = create()
		}
	}
	return err
}

func (t *fileTool) entry(shown string, status *unix.Stat_t) *wire.FileEntry {
	nameOf := func(rows table, id uint32) string {
		number := strconv.Itoa(int(id))
		if row := rows.find(number); row != nil {
			return abridge(row[0])[0]
		}
		return number
	}
	entry := &wire.FileEntry{
		Path: shown, Type: wire.Other, Mode: int(status.Mode & 0o7777), Size: status.Size,
		ModifiedMicroseconds: status.Mtim.Sec*1e6 + status.Mtim.Nsec/1e3,
		UID:                  int(status.Uid), GID: int(status.Gid),
		Owner: nameOf(t.users, status.Uid), Group: nameOf(t.groups, status.Gid),
	}
	switch status.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		entry.Type = wire.Regular
	case unix.S_IFDIR:
		entry.Type = wire.Folder
	case unix.S_IFLNK:
		entry.Type = wire.Link
	}
	return entry
}

// describe does not follow a link.
func (t *fileTool) describe(name, shown string) (*wire.FileEntry, error) {
	var status unix.Stat_t
	if err := unix.Lstat(name, &status); err != nil {
		return nil, during(name, err)
	}
	entry := t.entry(shown, &status)
	if entry.Type == wire.Link {
		entry.Target, _ = os.Readlink(name)
	} else {
		entry.Metadata = readMetadata(name, t.buffer)
	}
	return entry, nil
}

func (t *fileTool) sendEntry(name, shown string) error {
	entry, err := t.describe(name, shown)
	if err != nil {
		return err
	}
	return wire.WriteEntry(t.out, entry)
}

// openRegular opens a file and rejects any but a regular one. It does not block on a FIFO.
func openRegular(name string, flags int, status *unix.Stat_t) (*os.File, error) {
	fd, err := unix.Open(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o666)
	if err == nil {
		err = unix.Fstat(fd, status)
	}
	switch {
	case err == nil && isRegular(status):
		_ = unix.SetNonblock(fd, false)
		return os.NewFile(uintptr(fd), name), nil
	case err == nil && isFolder(status):
		err = unix.EISDIR
	case err == nil || errors.Is(err, unix.ENXIO):
		err = errors.New("it is not a regular file")
	}
	release(&fd)
	return nil, during(name, err)
}

// copyBytes hides ReadFrom and WriteTo, which would make [io.CopyBuffer] ignore our larger buffer.
func (t *fileTool) copyBytes(to io.Writer, from io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, t.buffer)
}

// sendFile sends as much as the file had when it was opened.
func (t *fileTool) sendFile(name, shown string, flags int) error {
	var status unix.Stat_t
	file, err := openRegular(name, unix.O_RDONLY|flags, &status)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var content io.Reader = file
	if status.Size <= smallFile {
		whole, err := io.ReadAll(io.LimitReader(file, largestTable))
		if err != nil {
			return err
		} else if len(whole) == largestTable {
			return during(name, errors.New("it is much larger than its stated size"))
		}
		content, status.Size = bytes.NewReader(whole), int64(len(whole))
	}
	if err := wire.WriteEntry(t.out, t.entry(shown, &status)); err != nil {
		return err
	}
	n, err := t.copyBytes(t.out, io.LimitReader(content, status.Size))
	if err == nil && n < status.Size {
		err = during(name, errors.New("it shrank while it was being read"))
	}
	return err
}

func remove(name string, recursive bool) error {
	if name == "/" {
		return errors.New("the root cannot be removed")
	}
	err := os.Remove(name)
	if recursive && errors.Is(err, unix.ENOTEMPTY) {
		return os.RemoveAll(name)
	}
	return err
}
