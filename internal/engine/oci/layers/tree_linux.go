package layers

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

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
