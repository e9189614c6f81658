package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

// EnginePaths are those that an engine provides anew for each container, and so are never saved.
func EnginePaths(config *supervisor.Config) []string {
	paths := []string{
		"/proc", "/sys", "/dev", "/.dockerenv", "/run/.containerenv", supervisor.Volume, path.Dir(TrustBundle),
		TrustBundle, "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab",
	}
	if config.Workspace {
		paths = append(paths, supervisor.Workspace)
	}
	return paths
}

// ScratchFolders are the folders in memory that a session's files may be in. A machine has none.
func ScratchFolders(config *supervisor.Config) []string {
	return slices.DeleteFunc(slices.Clone(config.Mounts), func(folder string) bool {
		return config.Machine != nil || folder == "/dev/mqueue"
	})
}

// ErrHiddenFiles refuses to save what only gVisor's kernel can see.
var ErrHiddenFiles = fmt.Errorf("%w: under gVisor, only a machine's files can be saved, and on Docker only "+
	"if its image has no volumes", ErrUnsupported)

// Restore unpacks layers in a new container. send writes a layer's stream. On an error, it removes the container.
func (c *Container) Restore(ctx context.Context, layers []Layer, send func(layer string, to io.Writer) error) error {
	for _, layer := range layers {
		stream, sent := Pipe(func(to io.Writer) error { return send(layer.ID, to) })
		err := c.unpack(ctx, stream, layer.Bytes)
		if failure := sent(); failure != nil {
			err = failure
		}
		if err != nil {
			return errors.Join(Within("restoring the saved files", err), c.Remove())
		}
	}
	return nil
}

// unpack runs in the container, so that the files count against its budget and can reach nothing else.
func (c *Container) unpack(ctx context.Context, stream io.Reader, size limits.Bytes) error {
	l, err := c.awaitLink(ctx)
	if err != nil {
		return err
	}
	config := &c.parts.Supervisor
	step := supervisor.Step{
		Argv: []string{supervisor.Program, "changes", changes.ToolApply, strconv.FormatBool(config.Machine == nil)},
		Args: EnginePaths(config), Env: wire.ToolEnv(), Folder: "/", Input: stream, Retain: true,
	}
	if config.Machine != nil {
		step.User = "0:0"
		// A session that was over its disk budget comes back whole.
		c.disk.mu.Lock()
		defer c.disk.mu.Unlock()
		c.disk.grown += size // even if others free as much space meanwhile
	}
	output := limits.NewOutput(limits.KiB, true)
	step.Output = func(stream limits.Stream, data []byte) bool {
		output.Write(stream, data)
		return true
	}
	exit, err := l.conn.Run(ctx, step)
	switch _, said := output.Text(); {
	case err != nil || ctx.Err() != nil:
		return errors.Join(err, ctx.Err())
	case exit.OutOfMemory:
		return errors.New("they do not fit in the memory budget")
	case exit.Cause != supervisor.Exited || exit.Code != 0 || exit.Signal != 0:
		return fmt.Errorf("%.500q", exit.Detail+string(said))
	}
	return nil
}

// Pipe returns a reader of what write writes. wait ends that, and returns its error unless it is only for
// the lack of a reader.
func Pipe(write func(io.Writer) error) (_ io.Reader, wait func() error) {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(writer)
		_ = writer.CloseWithError(err)
		written <- err
	}()
	return reader, func() error {
		_ = reader.Close()
		if err := <-written; !errors.Is(err, io.ErrClosedPipe) {
			return err
		}
		return nil
	}
}

// LayerSource gives the stream of a layer that an engine lacks. It is called for one layer at a time.
type LayerSource func(ctx context.Context, layer string) (io.ReadCloser, error)

// Copy writes one layer's stream. It closes the source if ctx ends, which unblocks a read.
func (open LayerSource) Copy(ctx context.Context, layer string, to io.Writer) error {
	stream, err := open(ctx, layer)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	_, err = io.Copy(to, struct{ io.Reader }{stream})
	if stop() {
		_ = stream.Close()
	}
	return err
}
