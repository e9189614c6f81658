//go:build linux

package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/supervisor/changes"
)

// SaveContainer implements [engine.SnapshotStore].
func (s *Sandbox) SaveContainer(
	ctx context.Context, id string, owner int64, how engine.Saving,
) (saved engine.Snapshot, err error) {
	h, err := s.findResumable(id)
	if err != nil {
		return saved, err
	}
	defer h.Release()
	err = h.claim(ctx, owner)
	if err == nil {
		err = h.Freeze(ctx)
	}
	if err == nil {
		saved, err = h.Save(ctx, how, func() {})
	}
	if errors.Is(err, engine.ErrGone) {
		return saved, errHasGone
	} else if err != nil {
		_ = h.Thaw(ctx)
	}
	return saved, err
}

// Save implements [engine.Saver].
func (h *handle) Save(ctx context.Context, how engine.Saving, packed func()) (engine.Snapshot, error) {
	s := h.sandbox
	if h.Supervisor.Machine == nil && how.Kind != engine.KindSession {
		return engine.Snapshot{}, s.spec.NotAMachine()
	}
	origin, base := originOf(h.base)
	m, err := s.spec.NewManifest(s.engineKey, how, h.Request, origin)
	if err == nil {
		_, err = m.AddLayer()
	}
	if err != nil {
		return engine.Snapshot{}, err
	}
	// The layer's stream ends in another goroutine, but before keep returns.
	err = s.keep(ctx, &m, base, false, func(layer string, to io.Writer) error {
		if layer != m.Layers[len(m.Layers)-1].ID {
			return layers.ErrNoImage
		}
		defer packed()
		return h.pack(ctx, to)
	})
	return m.Describe(), engine.Within("saving the files", err)
}

func (h *handle) pack(ctx context.Context, to io.Writer) error {
	var bundle specs.Spec
	encoded, err := os.ReadFile(h.path("config.json"))
	if err == nil {
		err = json.Unmarshal(encoded, &bundle)
	}
	if err != nil {
		return errors.Join(h.stillOurs(), err)
	}
	var trees []changes.Tree
	if !bundle.Root.Readonly {
		trees = append(trees, layers.Tree(h.path("upper")))
		trees[0].Skip = engine.EnginePaths(&h.Supervisor)
	}
	var root *os.File
	if scratch := engine.ScratchFolders(&h.Supervisor); len(scratch) > 0 {
		if h.Runtime.gVisor() {
			return engine.ErrHiddenFiles
		}
		// The shim has no say in the user namespace of an earlier worker's shim, but this process has.
		root, err = os.OpenFile(fmt.Sprintf("/proc/%d/root", h.pid), unix.O_PATH, 0)
		defer closeAll(root)
		if err := errors.Join(h.stillOurs(), err); err != nil { // it is not another process's
			return err
		}
		trees = append(trees, changes.Tree{Only: scratch})
	}
	err = layers.Pack(ctx, to, trees, root)
	// A later owner would have thawed it, and a removal emptied it, before all was read.
	if lost := h.stillOurs(); lost != nil {
		return lost
	}
	return err
}
