package docker

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Every image that has a tenant's files has these labels, which keep it from being a job's image.
const labelSnapshot, labelSnapshotBytes = "sandq.snapshot", "sandq.snapshot.bytes"

// baseTag keeps the image under a snapshot's layers, even if its own name moves.
func baseTag(base *engine.Base) string { return images.BaseRepository + ":" + base.LayerID() }

// localBase is an image that the engine has, and what a snapshot of it with no layers would say.
type localBase struct {
	*images.Image
	origin engine.Origin
}

func describeBase(found *image.InspectResponse, name string) localBase {
	b := localBase{Image: images.Describe(found, name)}
	b.origin.Base = engine.Base{Name: name, Architecture: found.Architecture, DiffIDs: found.RootFS.Layers}
	b.origin.Config = engine.ReadConfig(found.Config)
	if found.Config != nil && found.Config.Labels[labelSnapshot] != "" { // no registry has it
		b.origin.Base.Name = ""
	}
	return b
}

func (s *Sandbox) inspectBase(ctx context.Context, name string) (localBase, error) {
	found, err := s.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return localBase{}, fmt.Errorf("%w: %w", engine.ErrNoBase, err)
	} else if err != nil {
		return localBase{}, s.engine.Failed("inspecting an image", err)
	}
	return describeBase(&found, ""), nil
}

// originOf describes the image of a container, and names its base.
func (s *Sandbox) originOf(ctx context.Context, of *images.Image) (_ engine.Origin, base string, _ error) {
	if of.Origin != nil {
		return *of.Origin, of.Base, nil
	}
	found, err := s.engine.ImageInspect(ctx, of.ID)
	return describeBase(&found, of.Name).origin, of.ID, s.engine.Failed("inspecting an image", err)
}

// holdBase tags an image as the base, unless one is.
func (s *Sandbox) holdBase(ctx context.Context, base *engine.Base, name string) error {
	_, err := s.engine.ImageInspect(ctx, baseTag(base))
	if errdefs.IsNotFound(err) {
		err = s.engine.ImageTag(ctx, name, baseTag(base))
	}
	return s.engine.Failed("keeping a snapshot's image", err)
}

// provideBase holds an image with the same layers. If the engine has none, it makes one from the stream that
// write produces, and returns its size.
func (s *Sandbox) provideBase(
	ctx context.Context, base *engine.Base, most limits.Bytes, write func(io.Writer) error,
) (limits.Bytes, error) {
	if _, err := s.engine.ImageInspect(ctx, baseTag(base)); !errdefs.IsNotFound(err) {
		return 0, s.engine.Failed("inspecting an image", err)
	}
	same, err := s.findByContent(ctx, base)
	if err != nil {
		return 0, err
	} else if same != "" {
		return 0, s.holdBase(ctx, base, same)
	}
	layer, err := spoolLayer(write, most, &engine.ImageConfig{}, true)
	if err != nil {
		return 0, err
	}
	defer layer.close()
	labels := s.imageLabels(base.LayerID())
	labels[labelSnapshotBytes] = strconv.FormatInt(layer.size, 10)
	plan := imagePlan{tag: baseTag(base), origin: engine.Origin{Base: *base}, labels: labels}
	return limits.Bytes(layer.size), s.load(ctx, &plan, []*spooledLayer{layer})
}

// findByContent returns the id of an image that has the base's layers, or "".
func (s *Sandbox) findByContent(ctx context.Context, base *engine.Base) (string, error) {
	matches := func(id string) bool {
		found, err := s.engine.ImageInspect(ctx, id)
		return err == nil && slices.Equal(found.RootFS.Layers, base.DiffIDs)
	}
	if own, err := s.images.Get(ctx, s.spec.Image); err == nil && matches(own.ID) {
		return own.ID, nil
	}
	listed, err := s.engine.ImageList(ctx, image.ListOptions{})
	if named := slices.IndexFunc(listed, func(one image.Summary) bool {
		return slices.Contains(one.RepoTags, base.Name)
	}); named > 0 {
		listed[0], listed[named] = listed[named], listed[0]
	}
	for i := range listed {
		if listed[i].Labels[labelChain] == "" && matches(listed[i].ID) {
			return listed[i].ID, nil
		}
	}
	return "", s.engine.Failed("listing images", err)
}

func (s *Sandbox) listImages(ctx context.Context, label string) ([]image.Summary, error) {
	listed, err := s.engine.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("label", label))})
	return listed, s.engine.Failed("listing images", err)
}

// listTags lists those of one of sandq's own repositories.
func (s *Sandbox) listTags(ctx context.Context, repository string) (tags []string, _ error) {
	listed, err := s.engine.ImageList(ctx, image.ListOptions{
		Filters: filters.NewArgs(filters.Arg("reference", repository)),
	})
	for i := range listed {
		tags = append(tags, images.TagsIn(listed[i].RepoTags, repository)...)
	}
	return tags, s.engine.Failed("listing images", err)
}

// removeImage removes an image. Without force, one that is in use stays, and that is no error.
func (s *Sandbox) removeImage(ctx context.Context, name string, force bool) error {
	_, err := s.engine.ImageRemove(ctx, name, image.RemoveOptions{Force: force, PruneChildren: true})
	if errdefs.IsNotFound(err) || (errdefs.IsConflict(err) && !force) {
		return nil
	}
	return s.engine.Failed("removing a snapshot", err)
}

// refuseSnapshot rejects a snapshot named as a job's image. A broad pattern in allowed_images would
// otherwise expose another tenant's files.
func (s *Sandbox) refuseSnapshot(ctx context.Context, picked *images.Image) error {
	found, err := s.engine.ImageInspect(ctx, picked.ID)
	switch {
	case errdefs.IsNotFound(err):
		return fmt.Errorf("%w: %w", errImageGone, err)
	case err == nil && found.Config != nil && found.Config.Labels[labelSnapshot] != "":
		return &jobs.FieldError{Field: "image", Reason: "is a snapshot; name one of your own as the lease's snapshot"}
	}
	return s.engine.Failed("inspecting an image", err)
}
