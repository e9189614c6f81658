//go:build linux

package oci

import (
	"context"
	"fmt"

	"github.com/sandq/sandq/internal/engine"
)

// Beside implements [engine.PodFinder].
func (s *Sandbox) Beside(_ context.Context, id string) (ids []string, _ error) {
	folders, err := listFolders(s.host.EngineDir)
	for _, f := range folders {
		if r, err := f.record(); err == nil && r.Request.Pod.Beside == id {
			ids = append(ids, f.id())
		}
	}
	return ids, err
}

// sharedNetwork is the path of the network namespace that the container joins, or empty if it gets its own.
func (h *handle) sharedNetwork() (string, error) {
	if h.Request.Pod.Beside == "" {
		return "", nil
	}
	first, _, err := h.sandbox.find(h.Request.Pod.Beside)
	if err != nil {
		return "", err
	}
	if !first.init().running() {
		return "", engine.ErrGone
	}
	return fmt.Sprintf("/proc/%d/ns/net", first.init().pid()), nil
}
