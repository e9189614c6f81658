//go:build linux

package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// place unpacks as a Dockerfile's COPY does: every entry gets its mode and owner, even a folder that exists. An
// owner that is not empty replaces the entries' own, and gets the folders that have to be made.
func (t *fileTool) place(folder, owner string) error {
	var given account
	if owner != "" {
		found, err := findAccount(owner, t.users, t.groups)
		if err != nil {
			return err
		}
		given = *found
	}
	uid, gid := int(given.Uid), int(given.Gid)
	if err := makeOwned(folder, uid, gid); err != nil {
		return err
	}
	for {
		entry, err := wire.ReadEntry(t.in)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		entry.Path = path.Join(folder, entry.Path)
		if owner != "" {
			entry.UID, entry.GID = uid, gid
		}
		if entry.Type == wire.Folder {
			err = makeOwned(entry.Path, uid, gid)
		} else if err = makeOwned(path.Dir(entry.Path), uid, gid); err == nil {
			err = t.replace(folder, &entry)
		}
		if err == nil {
			err = setOwnerAndMode(&entry)
		}
		if err != nil {
			return err
		}
	}
}

// makeOwned makes what is missing of a folder's path.
func makeOwned(folder string, uid, gid int) error {
	existing, err := os.Stat(folder)
	switch {
	case err == nil && !existing.IsDir():
		return during(folder, unix.ENOTDIR)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := makeOwned(path.Dir(folder), uid, gid); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o755); err != nil {
		return err
	}
	return setOwnerAndMode(&wire.FileEntry{Path: folder, Type: wire.Folder, Mode: 0o755, UID: uid, GID: gid})
}

// setOwnerAndMode sets the mode last, since a change of owner clears the setuid bit.
func setOwnerAndMode(entry *wire.FileEntry) error {
	switch entry.Type {
	case wire.HardLink:
		return nil
	case wire.Link:
		return os.Lchown(entry.Path, entry.UID, entry.GID)
	}
	if err := os.Chown(entry.Path, entry.UID, entry.GID); err != nil {
		return err
	}
	return during(entry.Path, unix.Chmod(entry.Path, uint32(entry.Mode)))
}
