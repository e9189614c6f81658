//go:build linux

package oci

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine/oci/shim"
)

// pausedMark is in a container's folder while it may be paused, so that another process can thaw it.
const pausedMark = "paused"

// freeze stops all of the container's processes until thaw is called.
func (h *handle) freeze(ctx context.Context) (thaw func(), err error) {
	h.pausing.Lock()
	if err := errors.Join(h.stillOurs(), os.WriteFile(h.path(pausedMark), nil, 0o600)); err != nil {
		h.pausing.Unlock()
		return nil, err
	}
	var stopped []int
	if h.Cgroup == "" {
		stopped, err = shim.StopTree(h.pid)
	} else {
		err = h.Cgroup.freeze(ctx)
	}
	thaw = func() {
		h.thaw(h.record, stopped)
		h.pausing.Unlock()
	}
	if err != nil {
		thaw()
		return nil, err
	}
	return thaw, nil
}

// thaw undoes any freeze. Without a cgroup, it continues the stopped processes, or all if they are not known.
func (f folder) thaw(r *record, stopped []int) {
	if !exists(f.path(pausedMark)) {
		return
	}
	defer func() { _ = os.Remove(f.path(pausedMark)) }()
	if r.Cgroup != "" {
		_ = r.Cgroup.setFrozen("0", "THAWED")
		return
	}
	if pid := f.init().pid(); stopped == nil && pid > 0 && r.PIDs == ownPIDs() && f.init().running() {
		stopped, _ = shim.Tree(pid)
	}
	for _, pid := range slices.Backward(stopped) {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
}

func (c cgroup) freeze(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return patiently(ctx, func() error {
		// Cgroup v1 can miss a process that is forking, and tries again only when it is told again.
		if err := c.setFrozen("1", "FROZEN"); err != nil {
			cancel()
			return err
		}
		state, err := os.ReadFile(c.file("cgroup.events", "freezer.state"))
		if strings.Contains(string(state), "frozen 1") || string(state) == "FROZEN\n" {
			return nil
		}
		return errors.Join(errors.New("its processes would not stop"), err)
	})
}

func (c cgroup) setFrozen(v2, v1 string) error {
	value := v1
	if unified() {
		value = v2
	}
	return os.WriteFile(c.file("cgroup.freeze", "freezer.state"), []byte(value), 0)
}
