package docker

// The engine's own commit is not exact: it goes by sizes and times on some storage drivers, drops extended
// attributes and volumes, and takes a file named ".wh.x" for a deletion. So the supervisor's binary packs a
// layer, in a container of its own, and the stream is kept in a volume.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

const (
	// toolMounts is in a tmpfs, so that the tool's root stays as its image has it.
	toolMounts  = "/dev/sandq/"
	layerStream = toolMounts + "layer/stream"
)

func layerVolume(instance, deployment, layer string) string {
	return "sandq-layer-" + text.Digest(instance, deployment, layer)
}

// toolBlueprint describes a container that does one of the actions of package changes.
func (s *Sandbox) toolBlueprint(image *images.Image, arguments ...string) *blueprint {
	budget := limits.Budget{Memory: 512 * limits.MiB, PIDs: 64, Scratch: limits.MiB}
	b := lockdown(image, engine.Account{}, budget, &s.engine.System)
	delete(b.host.Tmpfs, "/tmp")
	b.runAttached(append([]string{supervisor.Program, "changes"}, arguments...))
	b.config.Env, b.host.CapAdd = append(wire.ToolEnv(), "GOMAXPROCS=2"), []string{"DAC_OVERRIDE"}
	if _, present := s.engine.System.Runtimes["runc"]; present && s.engine.GVisor(s.spec.Runtime) {
		b.host.Runtime = "runc" // gVisor would not show the files as they are
	}
	s.skipNetwork(b, true)
	return b
}

// mountLayer makes the layer's volume if need be.
func (s *Sandbox) mountLayer(b *blueprint, layer string, readOnly bool) {
	b.host.Mounts = append(b.host.Mounts, mount.Mount{
		Type: mount.TypeVolume, Source: layerVolume(s.host.Instance, s.host.Deployment, layer),
		Target: toolMounts + "layer", ReadOnly: readOnly,
		VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: s.volumeLabels(roleLayer)},
	})
}

// runTool starts the container, lets converse use its stream, and removes it.
func (s *Sandbox) runTool(
	ctx context.Context, image *images.Image, b *blueprint, converse func(*daemon.Stream) error,
) error {
	for recheck := false; ; recheck = true {
		if err := s.provideSupervisor(ctx, image, recheck); err != nil {
			return err
		}
		if !recheck {
			b.host.Mounts = append(b.host.Mounts, mountSupervisor(s.volume.name(), true))
		}
		t := s.newTopology()
		id, err := t.create(ctx, roleFiles, roleFiles, b)
		var stream *daemon.Stream
		if err == nil {
			stream, err = t.startAttached(ctx, id)
		}
		started := err == nil
		if started {
			stop := context.AfterFunc(ctx, stream.Abort)
			err = stream.Explain(converse(stream))
			stop()
		}
		if t.remove() != nil || t.unanswered.Load() {
			t.removeLater()
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		} else if started || recheck { // otherwise the supervisor's volume may have been pruned
			return err
		}
	}
}

// readSize reads the answer of a tool that keeps a stream.
func readSize(stream *daemon.Stream) (limits.Bytes, error) {
	answer, _ := io.ReadAll(io.LimitReader(stream, 32))
	number, whole := strings.CutSuffix(string(answer), "\n")
	size, err := strconv.ParseInt(number, 10, 64)
	switch {
	case err == nil && whole && size > 0:
		return limits.Bytes(size), nil
	case stream.StderrTail() == changes.ErrTooLarge.Error():
		return 0, changes.ErrTooLarge
	}
	return 0, errors.New("the layer was not written")
}

// keepLayer stores the stream that write produces, if it is whole.
func (s *Sandbox) keepLayer(
	ctx context.Context, m *engine.Manifest, layer string, write func(io.Writer) error,
) (size limits.Bytes, _ error) {
	image, err := s.images.Get(ctx, s.spec.Image)
	if err != nil {
		return 0, err
	}
	most := s.host.LargestLayer(m.Kind)
	b := s.toolBlueprint(image, changes.ToolKeep, layerStream, strconv.FormatInt(int64(most), 10))
	s.mountLayer(b, layer, false)
	err = s.runTool(ctx, image, b, func(tool *daemon.Stream) error {
		// The tool would wait for the rest of a stream that was cut, so it is checked here too.
		stream, written := engine.Pipe(write)
		err := s.checkNames(changes.NewReader(io.TeeReader(stream, tool), int64(most)), &m.Config)
		if failure := written(); err == nil {
			err = failure
		}
		if err == nil {
			size, err = readSize(tool)
		}
		return err
	})
	return size, err
}

// checkNames reads a whole stream, and refuses one that no container here could have. fuse-overlayfs keeps some
// names for itself, though not in a volume or a tmpfs.
func (s *Sandbox) checkNames(stream *changes.Reader, config *engine.ImageConfig) error {
	for inTmpfs := false; ; {
		e, err := stream.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if e.Depth == 0 {
			inTmpfs = e.Kind == changes.Way
		}
		if inTmpfs || s.engine.System.Driver != "fuse-overlayfs" || !strings.HasPrefix(e.Name, whiteout) {
			continue
		}
		if name := stream.Path(); !inVolume(config, name) {
			return fmt.Errorf("the engine's storage driver, fuse-overlayfs, cannot have a file named %.200q", "/"+name)
		}
	}
}

// sendLayer writes a stored layer's stream.
func (s *Sandbox) sendLayer(ctx context.Context, layer string, to io.Writer) error {
	image, err := s.images.Get(ctx, s.spec.Image)
	if err != nil {
		return err
	}
	b := s.toolBlueprint(image, changes.ToolSend, layerStream)
	s.mountLayer(b, layer, true)
	return s.relay(ctx, image, b, to)
}

// sendImage writes all of an image's files as one layer.
func (s *Sandbox) sendImage(ctx context.Context, image *images.Image, to io.Writer) error {
	tree := changes.Tree{
		Root: "/", Volumes: image.Volumes, Skip: engine.EnginePaths(&supervisor.Config{}), SkipDevices: true,
	}
	b := s.toolBlueprint(image, append([]string{changes.ToolPrint}, tree.Arguments()...)...)
	clear(b.host.Tmpfs) // the engine fills the volumes from the image
	return s.relay(ctx, image, b, to)
}

func (s *Sandbox) relay(ctx context.Context, image *images.Image, b *blueprint, to io.Writer) error {
	return s.runTool(ctx, image, b, func(tool *daemon.Stream) error {
		_, err := changes.Copy(to, tool, int64(s.host.LargestLayer(engine.KindSession)))
		return err
	})
}
