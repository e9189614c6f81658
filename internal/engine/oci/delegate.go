//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine/oci/shim"
)

// On cgroup v2, a cgroup has either processes or children with limits. So the processes of one that is
// delegated to us move down into ownLeaf, and containers go beside that.
const ownLeaf = "sandq-own"

var shimsPID = shim.Register("pid", func(context.Context, struct{}, []*os.File) (int, error) {
	return os.Getpid(), nil
})

// delegated is where the containers of this process's shim go. A runtime can move a process only
// within the subtree that it is in itself.
var delegated struct {
	sync.Mutex
	shim   int
	parent cgroup
}

// parentCgroup returns the cgroup below which containers get theirs.
func parentCgroup(ctx context.Context) (cgroup, error) {
	if !unified() {
		if shim.IDs().Rootless {
			return "", errors.New("the host has cgroup v1, which only root can use")
		}
		return "/sandq", writable(cgroup("/").file("", "memory.limit_in_bytes"))
	}
	pid, err := shimsPID(ctx, struct{}{})
	if err != nil {
		return "", err
	}
	delegated.Lock()
	defer delegated.Unlock()
	if delegated.shim != pid || !exists(delegated.parent.file("", "")) {
		delegated.parent, err = delegate(ctx, pid)
		if err != nil {
			return "", err
		}
		delegated.shim = pid
	}
	return delegated.parent, nil
}

func delegate(ctx context.Context, shimPID int) (cgroup, error) {
	own := cgroupOf(strconv.Itoa(shimPID))
	if path.Base(string(own)) == ownLeaf {
		own = cgroup(path.Dir(string(own)))
	}
	switch {
	case !shim.IDs().Rootless:
		// As with Docker, containers are outside the worker's service, and outlive a restart of it.
		own = "/"
	case strings.Contains(string(own), "/user@") || writable(own.file("cgroup.subtree_control", "")) != nil:
		if err := enterScope(ctx, shimPID); err != nil {
			return "", fmt.Errorf("the cgroup %s is not delegated to this user, and %w", own, err)
		}
		own = cgroupOf(strconv.Itoa(shimPID))
	}
	parent := cgroup(path.Join(string(own), "sandq"))
	if err := os.MkdirAll(parent.file("", ""), 0o755); err != nil {
		return "", err
	}
	err := own.passControllersOn()
	for tries := 0; errors.Is(err, unix.EBUSY) && tries < 10; tries++ {
		own.vacate()
		err = own.passControllersOn()
	}
	if err == nil {
		err = parent.passControllersOn()
	}
	return parent, err
}

func writable(name string) error {
	if err := unix.Access(name, unix.W_OK); err != nil {
		return &os.PathError{Op: "cannot write", Path: name, Err: err}
	}
	return nil
}

// enterScope has the user's systemd put a process in a new delegated cgroup, which it removes once empty.
func enterScope(ctx context.Context, pid int) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	unit := fmt.Sprintf("sandq-%d-%d.scope", pid, time.Now().Unix())
	said, err := exec.CommandContext(ctx, "busctl", "--user", "call", "org.freedesktop.systemd1",
		"/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
		unit, "fail", "3", "PIDs", "au", "1", strconv.Itoa(pid), "Delegate", "b", "true",
		"CollectMode", "s", "inactive-or-failed", "0").CombinedOutput()
	for err == nil && path.Base(string(cgroupOf(strconv.Itoa(pid)))) != unit {
		time.Sleep(5 * time.Millisecond)
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("the user's systemd gives none (%s)", strings.TrimSpace(err.Error()+" "+string(said)))
	}
	return nil
}

func (c cgroup) words(file string) []string {
	text, _ := os.ReadFile(c.file(file, ""))
	return strings.Fields(string(text))
}

// passControllersOn gives a cgroup's children those that we use, of those that it has.
//
// It is one write, which fails as a whole while the cgroup has processes. Cpu or pids alone would be
// accepted, and make it the root of a threaded tree, which can never pass memory on.
func (c cgroup) passControllersOn() error {
	available := c.words("cgroup.controllers")
	if !slices.Contains(available, "memory") { // Enforceable says so
		return nil
	}
	change := "+memory"
	for _, name := range []string{"cpu", "pids"} {
		if slices.Contains(available, name) {
			change += " +" + name
		}
	}
	return os.WriteFile(c.file("cgroup.subtree_control", ""), []byte(change), 0)
}

func (c cgroup) vacate() {
	leaf := cgroup(path.Join(string(c), ownLeaf))
	_ = os.Mkdir(leaf.file("", ""), 0o755)
	for _, pid := range c.words("cgroup.procs") {
		_ = os.WriteFile(leaf.file("cgroup.procs", ""), []byte(pid), 0) // it may have ended
	}
}

// controllers says what the children of a cgroup can be limited in.
type controllers struct{ memory, pids, cpu, swap bool }

func (c cgroup) controllers() controllers {
	if !unified() {
		c = "/" // the parent is made with the first container
		has := func(name string) bool { return exists(c.file("", name)) }
		return controllers{
			memory: has("memory.limit_in_bytes"), pids: exists(cgroupRoot + "/pids/cgroup.procs"),
			cpu: has("cpu.cfs_quota_us"), swap: has("memory.memsw.limit_in_bytes"),
		}
	}
	has := func(name string) bool { return exists(c.file(name, "")) }
	return controllers{
		memory: has("memory.max"), pids: has("pids.max"), cpu: has("cpu.max"), swap: has("memory.swap.max"),
	}
}
