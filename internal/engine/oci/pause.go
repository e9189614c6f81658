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

// Freeze implements [engine.Saver].
func (h *handle) Freeze(ctx context.Context) error {
	if err := h.stillOurs(); err != nil {
		return err
	}
	if err := os.WriteFile(h.path(pausedMark), nil, 0o600); err != nil {
		return err
	}
	if h.Cgroup != "" {
		return h.Cgroup.freeze(ctx)
	}
	stopped, err := shim.StopTree(h.pid)
	h.stopped = append(h.stopped, stopped...)
	return err
}

// Thaw implements [engine.Saver].
func (h *handle) Thaw(context.Context) error {
	if err := h.stillOurs(); err != nil {
		return err
	}
	h.thaw(h.record, h.stopped)
	h.stopped = nil
	return nil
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
