//go:build linux

package oci

// This file and rootfs.go run in the shim.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"

	subids "github.com/moby/sys/user"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine/oci/shim"
)

// launching is an order to start a container.
type launching struct {
	Folder folder
	Bundle *specs.Spec
	// Command, which has no verb yet, and Env are the runtime's.
	Command, Env []string
	// Lower lists the image's layers, for overlayfs.
	Lower string
	// Files are made in the folder, for the bundle to mount.
	Files map[string]string
	// Volumes are made in a writable root.
	Volumes []string
	// CopyRoots asks for the image's root certificates, as the file "roots".
	CopyRoots bool
	// Subfolder of Workspace is mounted on the folder's "workspace", for the bundle to mount again.
	Workspace, Subfolder string
	ReadOnlyWorkspace    bool
}

// launch returns once the container's first process runs, with the files as its descriptors.
var launch = shim.Register("launch", func(ctx context.Context, l launching, files []*os.File) (struct{}, error) {
	usedDirs.Store(filepath.Dir(filepath.Dir(string(l.Folder))), true)
	for name, content := range l.Files {
		if err := os.WriteFile(l.Folder.path(name), []byte(content), 0o644); err != nil {
			return struct{}{}, err
		}
	}
	var child *shim.Child
	err := inOwnMounts(func() (err error) {
		if err := l.prepare(); err != nil {
			return err
		}
		// With --log, the runtime's warnings are not taken for the container's last words.
		argv := append(l.Command, "--log", l.Folder.path("runtime.log"),
			"run", "--detach", "--bundle", string(l.Folder), "--pid-file", l.Folder.init().pidFile())
		if len(files) > 3 {
			argv = append(argv, "--preserve-fds", strconv.Itoa(len(files)-3))
		}
		child, err = shim.SpawnWith(l.Env, append(argv, l.Folder.id()), files...)
		return err
	})
	if err != nil {
		return struct{}{}, err
	}
	if err := child.Wait(ctx); err != nil {
		return struct{}{}, err
	}
	shim.Later(l.Folder.removeOnceLeft)
	return struct{}{}, nil
})

// inOwnMounts calls act on a thread with a mount namespace of its own. What it mounts is seen only by the
// processes that it starts, and goes with the last of them.
func inOwnMounts(act func() error) error {
	done := make(chan error)
	go func() {
		goruntime.LockOSThread() // for good, so that the thread ends with the goroutine
		err := os.NewSyscallError("making a mount namespace", unix.Unshare(unix.CLONE_NEWNS))
		if err == nil {
			err = os.NewSyscallError("mounting", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		}
		if err == nil {
			err = act()
		}
		done <- err
	}()
	return <-done
}

func (l *launching) prepare() error {
	if err := mountRootWith(l.Folder, l.Lower, rootFlags(l.Bundle)); err != nil {
		return err
	}
	if l.Workspace != "" {
		if err := l.mountWorkspace(); err != nil {
			return fmt.Errorf("workspace: %w", err)
		}
	}
	if err := l.prepareRoot(rootfs(l.Folder.path("root"))); err != nil {
		return fmt.Errorf("preparing the image's files: %w", err)
	}
	linux := l.Bundle.Linux
	if linux.CgroupsPath == "" {
		// runc makes a cgroup wherever it is able to, and nobody would remove that.
		_ = unix.MountSetattr(0, cgroupRoot, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		linux.UIDMappings, linux.GIDMappings = sameIDs("uid_map"), sameIDs("gid_map")
	}
	encoded, err := json.Marshal(l.Bundle)
	if err != nil {
		return err
	}
	return os.WriteFile(l.Folder.path("config.json"), encoded, 0o600)
}

// sameIDs maps each of the shim's ids to itself.
func sameIDs(file string) (mappings []specs.LinuxIDMapping) {
	ranges, _ := subids.ParseIDMapFile("/proc/self/" + file)
	for _, r := range ranges {
		first, size := uint32(r.ID), uint32(min(r.Count, 1<<31-1))
		mappings = append(mappings, specs.LinuxIDMapping{ContainerID: first, HostID: first, Size: size})
	}
	return mappings
}

// rootFlags lets set-uid programs work where the bundle does, and then also devices, if a cgroup says which.
func rootFlags(b *specs.Spec) uintptr {
	switch {
	case b.Process.NoNewPrivileges:
		return inertRoot
	case b.Linux.CgroupsPath == "":
		return unix.MS_NODEV
	}
	return 0
}

const inertRoot = unix.MS_NODEV | unix.MS_NOSUID

func mountRoot(f folder, lower string) error { return mountRootWith(f, lower, inertRoot) }

func mountRootWith(f folder, lower string, flags uintptr) error {
	for _, name := range []string{"root", "upper", "work"} {
		if err := os.Mkdir(f.path(name), 0o755); err != nil {
			return err
		}
	}
	// Short names let hundreds of layers fit, and show a container nothing of the host's paths.
	if err := unix.Chdir(f.path("lower")); err != nil {
		return err
	}
	// With these options, the upper folder is a complete layer.
	options := "lowerdir=" + lower + ",upperdir=../upper,workdir=../work,index=off,metacopy=off"
	if shim.IDs().Rootless {
		options += ",userxattr"
	} else {
		options += ",redirect_dir=off"
	}
	mount := func(options string) error {
		return unix.Mount("overlay", "../root", "overlay", flags, options)
	}
	// Unless it is volatile, its end syncs the host's whole disk. No container outlives the host anyway.
	err := mount(options + ",volatile")
	if errors.Is(err, unix.EINVAL) { // before Linux 5.10
		err = mount(options)
	}
	return os.NewSyscallError("mounting an overlay", err)
}

// mountWorkspace mounts the very folder that it has opened, following no link: a job that has the
// parent mounted could make the subfolder's path lead anywhere on the host.
func (l *launching) mountWorkspace() error {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Open(l.Workspace, flags, 0)
	for name := range strings.SplitSeq(l.Subfolder, "/") {
		if parent := fd; err == nil {
			fd, err = unix.Openat(parent, name, flags|unix.O_NOFOLLOW, 0)
			_ = unix.Close(parent)
		}
	}
	if err != nil {
		return fmt.Errorf("%s is not a real folder: %w", l.Subfolder, err)
	}
	defer unix.Close(fd)
	target := l.Folder.path("workspace")
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	m := &l.Bundle.Mounts[slices.IndexFunc(l.Bundle.Mounts, func(m specs.Mount) bool { return m.Source == target })]
	var how uintptr = unix.MS_BIND
	if !l.ReadOnlyWorkspace { // mounts below a read-only one would stay writable
		how, m.Options[0] = how|unix.MS_REC, "rbind"
	}
	var status unix.Statfs_t
	if unix.Fstatfs(fd, &status) == nil && status.Flags&unix.ST_NOEXEC != 0 { // only the host's root could lift it
		m.Options = append(m.Options, "noexec")
	}
	return os.NewSyscallError("mounting", unix.Mount(fmt.Sprint("/proc/self/fd/", fd), target, "", how, ""))
}
