//go:build linux

package oci

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/sandq/sandq/internal/engine"
)

// rootfs is where a container's root is mounted. Its files are hostile, but nothing runs there yet, so
// none changes between a look and a use.
type rootfs string

// prepareRoot leaves the runtime no link of the image's to follow while it can still reach the host.
func (l *launching) prepareRoot(root rootfs) error {
	for _, name := range []string{"/proc", "/sys", "/dev", "/etc"} {
		if err := root.ensure(name, true); err != nil {
			return err
		}
	}
	// Docker gives every container this link, and some programs read no other list of mounts.
	if err := os.Symlink("/proc/mounts", filepath.Join(string(root), "etc/mtab")); err != nil && !os.IsExist(err) {
		return err
	}
	// The runtime reads these with the host's descriptors still open.
	if err := errors.Join(root.flatten("/etc/passwd"), root.flatten("/etc/group")); err != nil {
		return err
	}
	if l.CopyRoots {
		if err := os.WriteFile(l.Folder.path("roots"), root.readFirst(engine.ImageRoots...), 0o644); err != nil {
			return err
		}
	}
	for _, volume := range l.Volumes {
		if _, err := root.makeFolder(volume); err != nil {
			return err
		}
	}
	for _, m := range l.Bundle.Mounts {
		var err error
		switch {
		case m.Type == "bind":
			source, _ := os.Stat(m.Source)
			err = root.ensure(m.Destination, source == nil || source.IsDir())
		case m.Type == "tmpfs" && strings.Contains(strings.Join(m.Options, ","), "nr_inodes"):
			err = root.openScratch(m.Destination)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ensure makes name a real folder or file, in real folders, in place of anything else that is there.
func (r rootfs) ensure(name string, isFolder bool) error {
	if parent := path.Dir(name); parent != "/" {
		if err := r.ensure(parent, true); err != nil {
			return err
		}
	}
	target := filepath.Join(string(r), name)
	if info, err := os.Lstat(target); err == nil {
		if (isFolder && info.IsDir()) || (!isFolder && info.Mode().IsRegular()) {
			return nil
		}
		if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	if isFolder {
		return os.Mkdir(target, 0o755)
	}
	return os.WriteFile(target, nil, 0o644)
}

// flatten replaces anything but a regular file with a copy of the one that it leads to, if any.
func (r rootfs) flatten(name string) error {
	target := filepath.Join(string(r), name)
	if info, err := os.Lstat(target); err != nil || info.Mode().IsRegular() {
		return nil
	}
	content := r.readFirst(name)
	if err := r.ensure(name, false); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o644)
}

// readFirst returns the start of the first that is a regular file, or nothing.
func (r rootfs) readFirst(names ...string) []byte {
	const longest = 4 << 20
	for _, name := range names {
		resolved, err := securejoin.SecureJoin(string(r), name)
		if info, _ := os.Lstat(resolved); err != nil || info == nil || !info.Mode().IsRegular() {
			continue
		}
		if file, err := os.Open(resolved); err == nil {
			content, _ := io.ReadAll(io.LimitReader(file, longest))
			_ = file.Close()
			return content
		}
	}
	return nil
}

func (r rootfs) makeFolder(name string) (resolved string, err error) {
	resolved, err = securejoin.SecureJoin(string(r), name)
	if err != nil {
		return "", err
	}
	return resolved, os.MkdirAll(resolved, 0o755)
}

// openScratch lets all write in the folder under a tmpfs: older versions of runc give the tmpfs that
// folder's mode, whatever was asked.
func (r rootfs) openScratch(name string) error {
	const open = os.ModeDir | os.ModeSticky | 0o777
	resolved, err := r.makeFolder(name)
	if info, _ := os.Lstat(resolved); err != nil || info == nil || info.Mode() == open {
		return err
	}
	return os.Chmod(resolved, open)
}
