package docker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/sandq/sandq/internal/engine"
)

// imageSettings are an image's user, working directory and variables.
type imageSettings struct {
	user, folder string
	env          []string
}

func (h *handle) readImage(ctx context.Context) (*imageSettings, error) {
	e := h.topology.engine
	found, err := e.ImageInspect(ctx, h.Image())
	switch {
	case errdefs.IsNotFound(err):
		return nil, fmt.Errorf("%w: %w", errImageGone, err)
	case err != nil:
		return nil, e.Failed("inspecting an image", err)
	case found.Config == nil:
		return &imageSettings{}, nil
	}
	return &imageSettings{found.Config.User, found.Config.WorkingDir, engine.ReadConfig(found.Config).Env}, nil
}

// mayHaveQuota reports whether the storage driver may support a per-container disk quota. It
// excludes btrfs and devicemapper, whose quota counts the image too.
func (s *Sandbox) mayHaveQuota() bool {
	info := &s.engine.System
	onXFS := slices.Contains(info.DriverStatus, [2]string{"Backing Filesystem", "xfs"})
	return !s.noQuota.Load() && (info.Driver == "zfs" || (info.Driver == "overlay2" && onXFS))
}

// refusedQuota reports whether creating a container failed because of its disk quota and, if so,
// drops the quota from the blueprint for a retry. There is no way to ask beforehand whether the
// engine's XFS has quotas enabled.
func (s *Sandbox) refusedQuota(b *blueprint, err error) bool {
	if err == nil || !s.spec.Machine || b.host.StorageOpt["size"] == "" || !strings.Contains(err.Error(), "quota") {
		return false
	}
	s.noQuota.Store(true)
	maps.DeleteFunc(b.host.StorageOpt, func(name, _ string) bool { return name == "size" })
	return true
}
