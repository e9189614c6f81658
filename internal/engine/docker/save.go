package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/limits"
)

// Freeze implements [engine.Saver].
func (h *handle) Freeze(ctx context.Context) error { return h.setPaused(ctx, true) }

// Thaw implements [engine.Saver].
func (h *handle) Thaw(ctx context.Context) error { return h.setPaused(ctx, false) }

func (h *handle) setPaused(ctx context.Context, paused bool) error {
	e := h.topology.engine
	h.renaming.Lock()
	defer h.renaming.Unlock()
	found, err := h.inspectOwn(ctx)
	if err != nil || found.State.Paused == paused {
		return err
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	if paused {
		return e.Failed("freezing a container", e.ContainerPause(ctx, found.Name))
	}
	return e.Failed("thawing a container", e.ContainerUnpause(ctx, found.Name))
}

// SaveContainer implements [engine.SnapshotStore].
func (s *Sandbox) SaveContainer(
	ctx context.Context, id string, owner int64, how engine.Saving,
) (saved engine.Snapshot, err error) {
	h, found, err := s.findResumable(ctx, id)
	if err != nil {
		return saved, err
	}
	err = h.claim(ctx, found, owner)
	if err == nil {
		err = h.Freeze(ctx)
	}
	if err == nil {
		saved, err = h.Save(ctx, how, func() {})
	}
	if errors.Is(err, engine.ErrGone) {
		return saved, fmt.Errorf("%w: it has gone", engine.ErrNotResumable)
	} else if err != nil && h.Secret != "" { // an earlier release's supervisor would exit, with no worker to hear from
		_ = h.Thaw(context.WithoutCancel(ctx))
	}
	return saved, err
}

// Save implements [engine.Saver].
func (h *handle) Save(ctx context.Context, how engine.Saving, packed func()) (engine.Snapshot, error) {
	s := h.topology.Sandbox
	if h.Supervisor.Machine == nil && how.Kind != engine.KindSession {
		return engine.Snapshot{}, s.spec.NotAMachine()
	}
	origin, baseImage, err := s.originOf(ctx, &h.handover.Image)
	if err != nil {
		return engine.Snapshot{}, err
	}
	m, err := s.spec.NewManifest(s.EngineKey(), how, h.Request, origin)
	if err != nil {
		return engine.Snapshot{}, err
	}
	layer, err := m.AddLayer()
	if err != nil {
		return engine.Snapshot{}, err
	}
	err = s.keep(ctx, &m, func() (added limits.Bytes, err error) {
		if err := s.holdBase(ctx, &m.Base, baseImage); err != nil {
			return 0, err
		}
		defer packed()
		layer.Bytes, err = h.pack(ctx, layer.ID, s.host.LargestLayer(m.Kind))
		m.Snapshot.Bytes = layer.Bytes
		return layer.Bytes, err
	})
	return m.Describe(), engine.Within("saving the files", err)
}

// pack runs the tool from the container's own image, so that its root is what the container began with.
func (h *handle) pack(ctx context.Context, layer string, most limits.Bytes) (size limits.Bytes, _ error) {
	s := h.topology.Sandbox
	found, err := h.inspectOwn(ctx)
	if err != nil {
		return 0, err
	}
	image := h.handover.Image
	image.ID = h.runImage
	b := s.toolBlueprint(&image, changes.ToolPack, layerStream, strconv.FormatInt(int64(most), 10))
	s.mountLayer(b, layer, false)
	if err := h.showFiles(b, &found); err != nil {
		return 0, err
	}
	err = s.runTool(ctx, &image, b, func(tool *daemon.Stream) (err error) {
		size, err = readSize(tool)
		return err
	})
	// A later owner would have thawed it, and a removal emptied it, before all was read.
	switch found, lost := h.inspectOwn(ctx); {
	case lost != nil:
		return 0, lost
	case err == nil && !found.State.Paused:
		return 0, errors.New("something thawed the container meanwhile")
	}
	return size, err
}

// showFiles gives the tool a view of the container, and names the trees to pack.
func (h *handle) showFiles(b *blueprint, found *container.InspectResponse) error {
	e := h.topology.engine
	bind := func(name string) (target string) {
		source := found.GraphDriver.Data[name]
		if source == "" || !e.BindsOwnFiles() {
			return ""
		}
		target = toolMounts + name
		b.host.Mounts = append(b.host.Mounts, mount.Mount{Type: mount.TypeBind, Source: source, Target: target, ReadOnly: true})
		return target
	}
	tree := changes.Tree{Base: "/", Skip: engine.EnginePaths(&h.Supervisor)}
	scratch := engine.ScratchFolders(&h.Supervisor)
	if h.Supervisor.Machine != nil {
		tree.Volumes = slices.DeleteFunc(slices.Clone(h.handover.Image.Volumes), func(volume string) bool {
			return h.Supervisor.Workspace && engine.InWorkspace(volume)
		})
	}
	if len(scratch)+len(tree.Volumes) == 0 {
		tree.Root = bind("MergedDir")
	}
	if tree.Root == "" { // only its processes have its mounts
		if e.GVisor(found.HostConfig.Runtime) {
			return engine.ErrHiddenFiles
		}
		tree.Root, b.host.PidMode = "/proc/1/root", container.PidMode("container:"+h.id)
		b.host.CapAdd = append(b.host.CapAdd, "SYS_PTRACE")
	}
	if e.SELinux {
		b.host.SecurityOpt = append(b.host.SecurityOpt, "label=disable")
	}
	if !found.HostConfig.ReadonlyRootfs {
		tree.Upper = bind("UpperDir")
		b.config.Cmd = append(b.config.Cmd, tree.Arguments()...)
	}
	if len(scratch) > 0 {
		b.config.Cmd = append(b.config.Cmd, (&changes.Tree{Root: tree.Root, Only: scratch}).Arguments()...)
	}
	return nil
}
