package layers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/limits"
)

// A container made the trees that this file walks. So it goes by descriptors and follows no link,
// and no path is too long for it.

const (
	// deepest bounds the descriptors that a walk takes from the shim. No path in an image has more parts.
	deepest = longestPath / 2
	// endless is the size of a tree that is too deep to measure, so that it hides nothing from a budget.
	endless = limits.Bytes(1 << 50)
)

var errTooDeep = fmt.Errorf("it has folders more than %d deep", deepest)

// place is a name in an open folder.
type place struct {
	folder int
	name   string
	depth  int
}

func placeAt(path string) place { return place{folder: unix.AT_FDCWD, name: path} }

func (p place) open(flags int) (*os.File, error) {
	descriptor, err := unix.Openat(p.folder, p.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(descriptor), p.name), nil
}

// path is for the calls that take no folder.
func (p place) path() string { return fmt.Sprintf("/proc/self/fd/%d/%s", p.folder, p.name) }

// each visits what is in a folder. It skips what vanishes meanwhile.
func (p place) each(ctx context.Context, visit func(child place, stat *unix.Stat_t) error) error {
	if p.depth > deepest {
		return errTooDeep
	}
	folder, err := p.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		child := place{int(folder.Fd()), name, p.depth + 1}
		var stat unix.Stat_t
		err := unix.Fstatat(child.folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = visit(child, &stat)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// measure counts blocks, and those of hard links once.
func measure(ctx context.Context, folder string) (total limits.Bytes, err error) {
	seen := map[uint64]bool{}
	var visit func(place, *unix.Stat_t) error
	visit = func(p place, stat *unix.Stat_t) error {
		if seen[stat.Ino] {
			return nil
		}
		total += limits.Bytes(stat.Blocks * 512)
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			if stat.Nlink > 1 {
				seen[stat.Ino] = true
			}
			return nil
		}
		err := p.each(ctx, visit)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return nil // it was removed or replaced
		}
		return err
	}
	if err := placeAt(folder).each(ctx, visit); errors.Is(err, errTooDeep) {
		return endless, nil
	} else if err != nil {
		return 0, fmt.Errorf("measuring %s: %w", folder, err)
	}
	return total, nil
}

// copier copies an upper folder of overlayfs, which must not change meanwhile. A tar archive would
// not be exact: it has no sockets or holes, and a file named ".wh.x" is a deletion there.
type copier struct {
	ctx context.Context
	// links is a folder with a link to the copy of each file that has several names, by inode.
	links string
}

func copyUpper(ctx context.Context, from, to string) error {
	c := copier{ctx: ctx, links: filepath.Join(filepath.Dir(to), "links")}
	if err := os.Mkdir(c.links, 0o700); err != nil {
		return err
	}
	return errors.Join(c.copyFolder(placeAt(from), placeAt(to)), os.RemoveAll(c.links))
}

func (c copier) copyFolder(from, to place) error {
	folder, err := to.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	return from.each(c.ctx, func(child place, stat *unix.Stat_t) error {
		err := c.copy(child, place{int(folder.Fd()), child.name, child.depth}, stat)
		if _, named := errors.AsType[*os.PathError](err); err != nil && !named {
			return &os.PathError{Op: "copying", Path: strconv.Quote(child.name), Err: err}
		}
		return err
	})
}

func (c copier) copy(from, to place, stat *unix.Stat_t) error {
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR || stat.Nlink == 1 {
		return c.copyAnew(from, to, stat)
	}
	first := filepath.Join(c.links, strconv.FormatUint(stat.Ino, 10))
	if err := unix.Linkat(unix.AT_FDCWD, first, to.folder, to.name, 0); !errors.Is(err, unix.ENOENT) {
		if errors.Is(err, unix.EMLINK) { // ours is the one link too many
			return unix.Renameat(unix.AT_FDCWD, first, to.folder, to.name)
		}
		return err
	}
	if err := c.copyAnew(from, to, stat); err != nil {
		return err
	}
	return unix.Linkat(to.folder, to.name, unix.AT_FDCWD, first, 0)
}

func (c copier) copyAnew(from, to place, stat *unix.Stat_t) (err error) {
	kind := stat.Mode & unix.S_IFMT
	switch kind {
	case unix.S_IFDIR:
		if err = unix.Mkdirat(to.folder, to.name, 0o700); err == nil {
			err = c.copyFolder(from, to)
		}
	case unix.S_IFREG:
		err = c.copyContent(from, to, stat.Size)
	case unix.S_IFLNK:
		var target string
		if target, err = os.Readlink(from.path()); err == nil {
			err = unix.Symlinkat(target, to.folder, to.name)
		}
	default: // a deletion, a pipe or a socket
		err = unix.Mknodat(to.folder, to.name, stat.Mode, int(stat.Rdev))
	}
	if err != nil {
		return err
	}
	// A new owner clears setuid and capabilities, so it comes first.
	if err := unix.Fchownat(to.folder, to.name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if kind != unix.S_IFLNK {
		if err := unix.Fchmodat(to.folder, to.name, stat.Mode&0o7777, 0); err != nil {
			return err
		}
	}
	if err := copyXattrs(from.path(), to.path()); err != nil {
		return err
	}
	return unix.UtimesNanoAt(to.folder, to.name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// copyContent keeps holes, since a sparse file may be far larger than the disk.
func (c copier) copyContent(from, to place, size int64) error {
	const piece = 64 << 20
	source, err := from.open(unix.O_RDONLY | unix.O_NONBLOCK) // with no freezer, it may have become a pipe
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := to.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	for end := int64(0); end < size; {
		start, err := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		hole, holeErr := source.Seek(start, unix.SEEK_HOLE)
		_, sourceErr := source.Seek(start, io.SeekStart)
		_, targetErr := target.Seek(start, io.SeekStart)
		if err := errors.Join(err, holeErr, sourceErr, targetErr, c.ctx.Err()); err != nil {
			return err
		}
		end = min(hole, start+piece)
		if _, err := io.CopyN(target, source, end-start); err != nil {
			return err
		}
	}
	return target.Truncate(size)
}

func copyXattrs(from, to string) error {
	const largest = 64 << 10 // of a list of names, and of a value
	if size, err := unix.Llistxattr(from, nil); size == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	buffer := make([]byte, largest)
	size, err := unix.Llistxattr(from, buffer)
	if err != nil {
		return err
	}
	overlay := "trusted.overlay."
	if shim.IDs().Rootless {
		overlay = "user.overlay."
	}
	for name := range strings.SplitSeq(strings.TrimSuffix(string(buffer[:size]), "\x00"), "\x00") {
		switch strings.TrimPrefix(name, overlay) {
		case "origin", "impure", "uuid", "nlink", "security.selinux": // these describe the old place
			continue
		case "redirect", "metacopy":
			return errors.New("overlayfs has left its content in a lower layer")
		}
		size, err := unix.Lgetxattr(from, name, buffer)
		if err == nil {
			err = unix.Lsetxattr(to, name, buffer[:size], 0)
		}
		if err != nil {
			return fmt.Errorf("xattr %q: %w", name, err)
		}
	}
	return nil
}
