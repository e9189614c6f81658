package changes

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A container made the trees that this package walks. So it goes by descriptors and follows no link, and
// no path is too long for it.

// none stands for a folder that does not exist.
const none = -1

func openFolder(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// openRoot returns none for no path.
func openRoot(name string) (int, error) {
	if name == "" {
		return none, nil
	}
	fd, err := openFolder(unix.AT_FDCWD, name+"/.")
	return fd, at(name, err)
}

// openBelow opens the folder at a path that has no link in it.
func openBelow(root int, name string) (int, error) {
	fd, err := openFolder(root, ".")
	for part := range strings.SplitSeq(name, "/") {
		if parent := fd; err == nil && part != "" {
			fd, err = openFolder(parent, part)
			release(parent)
		}
	}
	return fd, err
}

func release(descriptors ...int) {
	for _, fd := range descriptors {
		if fd != none {
			_ = unix.Close(fd)
		}
	}
}

// byPath is for the calls that take no folder.
func byPath(folder int, name string) string {
	return "/proc/self/fd/" + strconv.Itoa(folder) + "/" + name
}

// namesIn is sorted.
func namesIn(folder int) ([]string, error) {
	if folder == none {
		return nil, nil
	}
	fd, err := openFolder(folder, ".")
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "a folder")
	defer func() { _ = file.Close() }()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// lookUp returns nil for a name that does not exist.
func lookUp(folder int, name string) (*unix.Stat_t, error) {
	if folder == none {
		return nil, nil
	}
	stat := &unix.Stat_t{}
	err := unix.Fstatat(folder, name, stat, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return stat, err
}

func isFolder(stat *unix.Stat_t) bool { return stat != nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// resolve follows the links in a path as a container with that root would.
func resolve(root int, name string) string {
	const mostLinks = 40
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0 && links < mostLinks; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(byPath(root, "."+next))
		if err != nil {
			resolved = next
			continue
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest, links = append(strings.Split(target, "/"), rest...), links+1
	}
	return resolved
}

func xattrNames(name string) ([]string, error) {
	size, err := unix.Llistxattr(name, nil)
	if size == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	buffer := make([]byte, 64<<10)
	size, err = unix.Llistxattr(name, buffer)
	if err != nil || size == 0 {
		return nil, err
	}
	names := strings.Split(strings.TrimSuffix(string(buffer[:size]), "\x00"), "\x00")
	slices.Sort(names)
	return names, nil
}

func removeAll(folder int, name string) error {
	err := unix.Unlinkat(folder, name, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if !errors.Is(err, unix.EISDIR) {
		return err
	}
	fd, err := openFolder(folder, name)
	if err != nil {
		return err
	}
	defer release(fd)
	if err := empty(fd); err != nil {
		return err
	}
	return unix.Unlinkat(folder, name, unix.AT_REMOVEDIR)
}

// empty leaves the mounts in a folder, emptied too.
func empty(folder int) error {
	names, err := namesIn(folder)
	for _, name := range names {
		if err := removeAll(folder, name); err != nil && !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return err
}
