package docker

import (
	"archive/tar"
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/limits"
)

// DiskSize is what the container has written, with all that its image's volumes hold.
func (h *handle) DiskSize(ctx context.Context) (limits.Bytes, error) {
	e := h.topology.engine
	found, _, err := e.ContainerInspectWithRaw(ctx, h.id, true)
	if err != nil {
		return 0, e.Failed("measuring a container", err)
	}
	if found.SizeRw == nil || *found.SizeRw < 0 {
		return 0, errors.New("the engine did not give the container's size")
	}
	size := limits.Bytes(*found.SizeRw)
	// These are mounted from the engine's host, if they have a path there, so the size leaves them out.
	engineFiles := map[string]string{
		"/etc/hosts": found.HostsPath, "/etc/hostname": found.HostnamePath, "/etc/resolv.conf": found.ResolvConfPath,
	}
	for name, source := range engineFiles {
		if source == "" {
			continue
		}
		if file, err := e.ContainerStatPath(ctx, h.id, name); err == nil {
			size += limits.Bytes(file.Size)
		}
	}
	for _, volume := range h.handover.Image.Volumes {
		if engine.InWorkspace(volume) && h.topology.workspace != nil {
			continue
		}
		held, err := h.folderSize(ctx, volume)
		if err != nil {
			return 0, e.Failed("measuring volume "+volume, err)
		}
		size += held
	}
	return size, nil
}

// folderSize reads a folder through the engine, which has no call that measures one volume.
func (h *handle) folderSize(ctx context.Context, folder string) (size limits.Bytes, _ error) {
	stream, _, err := h.topology.engine.CopyFromContainer(ctx, h.id, folder)
	if err != nil {
		return 0, err
	}
	defer func() { _ = stream.Close() }()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return size, nil
		} else if err != nil {
			return 0, err
		}
		size += limits.Bytes(header.Size)
	}
}

// CountsLengths implements [engine.LengthCounter].
func (h *handle) CountsLengths() {}
