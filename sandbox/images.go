package sandbox

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/engine/oci"
	"github.com/sandq/sandq/internal/imageinfo"
)

// ImageStatus says whether the engine has an image: its name, State, Error and Bytes.
type ImageStatus = imageinfo.ImageStatus

// UseImage pulls an image if the engine lacks it, and protects it from eviction under
// [Host].ImageDisk until release is called. It calls waiting before a pull, and done after it.
func (s *Sandbox) UseImage(ctx context.Context, name string, waiting func() (done func())) (release func(), err error) {
	if imageinfo.SnapshotOf(name) != "" { // no registry has a built image
		return func() {}, nil
	}
	store, err := part[engine.ImageStore](s)
	if err != nil {
		return nil, err
	}
	return store.UseImage(ctx, name, waiting)
}

// Images starts to pull the named images in the background. It returns at once with the status of
// each allowed image that the engine has, is pulling or failed to pull.
func (s *Sandbox) Images(ctx context.Context, pull ...string) ([]ImageStatus, error) {
	return s.ImagesFor(ctx, "", pull...)
}

// ImagesFor is [Sandbox.Images] for one tenant, whose pulls do not wait behind another's.
func (s *Sandbox) ImagesFor(ctx context.Context, tenant string, pull ...string) ([]ImageStatus, error) {
	if err := s.policy.CheckImages(pull); err != nil || len(s.policy.AllowedImages) == 0 {
		return nil, err
	}
	store, err := part[engine.ImageStore](s)
	if err != nil {
		return nil, err
	}
	all, err := store.Images(ctx, tenant, pull)
	asked := make([]string, len(pull))
	for i, name := range pull {
		asked[i] = imageinfo.Canonical(name)
	}
	return slices.DeleteFunc(all, func(status ImageStatus) bool {
		return !slices.ContainsFunc(imageinfo.Spellings(status.Image), s.policy.AllowsImage) &&
			!slices.Contains(asked, status.Image)
	}), err
}

// ImportImages loads what `docker save` wrote, or an OCI archive, into the definition's engine, and
// returns the images' names. The archive may be compressed. tag, unless it is empty, names its only image.
func ImportImages(ctx context.Context, d Definition, host Host, archive io.Reader, tag string) (_ []string, err error) {
	switch d.inherit(host); d.Engine {
	case EngineDocker:
		return images.Import(ctx, d.BaseURL, archive, tag)
	case EngineOCI:
		if host.EngineDir, err = EngineDir(host.EngineDir); err != nil {
			return nil, err
		}
		return oci.Import(ctx, host, archive, tag)
	}
	return nil, fmt.Errorf("engine: must be %s or %s, not %q", EngineDocker, EngineOCI, d.Engine)
}
