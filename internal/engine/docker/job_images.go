package docker

import (
	"context"

	"github.com/sandq/sandq/internal/engine"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/imageinfo"
)

func newImageStore(connected *daemon.Engine, host engine.Host) *images.Store {
	store := images.NewStore(connected, host.Progress)
	store.Instance, store.DiskLimit, store.Logger = host.Instance, host.ImageDisk, host.Logger
	return store
}

// UseImage gets a job's image; see [images.Store.Use].
func (s *Sandbox) UseImage(ctx context.Context, name string, waiting func() (done func())) (release func(), err error) {
	return s.images.Use(ctx, name, waiting)
}

// Images starts to pull the named images, and lists all that the engine has or is pulling.
func (s *Sandbox) Images(ctx context.Context, tenant string, pull []string) ([]imageinfo.ImageStatus, error) {
	if err := s.images.PullAhead(ctx, tenant, pull, s.images.List); err != nil {
		return nil, err
	}
	return s.images.Statuses(ctx, s.images.List)
}
