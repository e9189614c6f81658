//go:build linux

package main

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// walk visits a folder's entries in name order, each subfolder before its content. It follows no
// link below the folder, and skips entries that are removed meanwhile.
func walk(folder, prefix string, depth int, visit func(name, relative string, kind fs.FileMode) error) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, relative := path.Join(folder, entry.Name()), prefix+entry.Name()
		err = visit(name, relative, entry.Type())
		if err == nil && entry.IsDir() && depth != 1 {
			err = walk(name, relative+"/", depth-1, visit)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (t *fileTool) list(folder string, depth int) error {
	return walk(folder, "", depth, func(name, _ string, _ fs.FileMode) error { return t.sendEntry(name, name) })
}

// packOne leaves out sockets, FIFOs and devices.
func (t *fileTool) packOne(name, relative string, kind fs.FileMode) error {
	switch kind {
	case 0:
		return t.sendFile(name, relative, unix.O_NOFOLLOW)
	case fs.ModeDir, fs.ModeSymlink:
		return t.sendEntry(name, relative)
	default:
		return nil
	}
}

// unpack replaces files, and leaves the folders that exist as they are.
func (t *fileTool) unpack(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	var closed []wire.FileEntry // folders whose mode would keep us from filling them; it is set last
	for {
		entry, err := wire.ReadEntry(t.in)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		entry.Path = path.Join(folder, entry.Path)
		if entry.Type != wire.Folder {
			err = t.replace(folder, &entry)
		} else if existing, _ := os.Stat(entry.Path); existing == nil || !existing.IsDir() {
			err = os.MkdirAll(entry.Path, 0o777)
			if err == nil {
				err = during(entry.Path, unix.Chmod(entry.Path, uint32(entry.Mode|0o700)))
			}
			if entry.Mode&0o700 != 0o700 {
				closed = append(closed, entry)
			}
		}
		if err != nil {
			return err
		}
	}
	for _, entry := range slices.Backward(closed) {
		if err := unix.Chmod(entry.Path, uint32(entry.Mode)); err != nil {
			return during(entry.Path, err)
		}
	}
	return nil
}

// replace makes a new file or link, and never writes through an old one.
func (t *fileTool) replace(folder string, entry *wire.FileEntry) error {
	name := entry.Path
	if entry.Type == wire.HardLink && name == path.Join(folder, entry.Target) {
		return nil // this is how tar stores a file that it was given twice
	}
	var file *os.File
	create := func() (err error) {
		switch entry.Type {
		case wire.Link:
			return os.Symlink(entry.Target, name)
		case wire.HardLink:
			return os.Link(path.Join(folder, entry.Target), name)
		default:
			file, err = openRegular(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, new(unix.Stat_t))
			return err
		}
	}
	err := withParents(name, create)
	if errors.Is(err, fs.ErrExist) {
		err = during(name, unix.Unlink(name))
		if err == nil {
			err = create()
		}
	}
	if err != nil || file == nil {
		return err
	}
	n, err := t.copyBytes(file, io.LimitReader(t.in, entry.Size))
	if err == nil && n < entry.Size {
		err = during(name, io.ErrUnexpectedEOF)
	}
	modified := time.UnixMicro(entry.ModifiedMicroseconds)
	modeErr := during(name, unix.Fchmod(int(file.Fd()), uint32(entry.Mode)))
	return errors.Join(err, modeErr, file.Close(), os.Chtimes(name, modified, modified))
}

// move renames, or else copies and removes: rename fails between mounts, and for a folder in a
// lower overlay layer.
func move(from, to string) error {
	source, err := os.Lstat(from)
	if err != nil {
		return err
	}
	err = withParents(to, func() error { return during(to, unix.Rename(from, to)) })
	if !errors.Is(err, unix.EXDEV) {
		return err
	}
	if err := unix.Access(path.Dir(from), unix.W_OK); err != nil {
		return during(from, err)
	}
	if source.IsDir() {
		if err := unix.Rmdir(to); err != nil && !errors.Is(err, unix.ENOENT) {
			return during(to, err)
		}
	}
	if err := copyTree(from, to, source.Mode().Type()); err != nil {
		return err
	}
	return os.RemoveAll(from)
}

// copyTree packs into a pipe, and unpacks from it.
func copyTree(from, to string, kind fs.FileMode) error {
	reading, writing := io.Pipe()
	packer := &fileTool{out: bufio.NewWriter(writing), buffer: make([]byte, wire.Chunk)}
	send := func(name, relative string, kind fs.FileMode) error {
		if kind&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return during(name, errors.New("a socket, FIFO or device cannot move to another mount"))
		}
		return packer.packOne(name, relative, kind)
	}
	go func() {
		err := send(from, path.Base(to), kind)
		if err == nil && kind.IsDir() {
			err = walk(from, path.Base(to)+"/", 0, send)
		}
		if flushErr := packer.out.Flush(); err == nil {
			err = flushErr
		}
		_ = writing.CloseWithError(err)
	}()
	return (&fileTool{in: bufio.NewReader(reading), buffer: make([]byte, wire.Chunk)}).unpack(path.Dir(to))
}
