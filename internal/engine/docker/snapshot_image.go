package docker

// A snapshot's layers become an image when a container first starts from them. That is only for speed: a
// layer that no image can hold exactly, or that the disk limit has no room for, is unpacked in the container.

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/engine/imagefile"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

// labelChain lists an image's base and layers. The images that are derived from it inherit that, and go with it.
const labelChain = "sandq.snapshot.chain"

// chainOf is the labelChain of an image that has the first of an origin's layers.
func chainOf(o engine.Origin, layers int) string {
	o.Layers = o.Layers[:layers]
	return o.Chain()
}

func (s *Sandbox) imageLabels(chain string) map[string]string {
	return map[string]string{
		labelManaged: "true", labelInstance: s.host.Instance, labelDeployment: s.host.Deployment,
		labelSnapshot: "true", labelSnapshotBytes: "0", labelChain: chain,
	}
}

// startSnapshot starts a container from as many of a snapshot's layers as an image has, and unpacks the rest.
func (s *Sandbox) startSnapshot(ctx context.Context, r engine.Request) (*engine.Container, error) {
	found, err := s.source(ctx, r)
	if err != nil {
		return nil, err
	}
	base, err := s.inspectBase(ctx, found.baseImage())
	if err != nil {
		return nil, err
	}
	mountable, _ := found.Split()
	image, err := s.imageOf(ctx, base, mountable, !s.spec.Machine || r.Compiler)
	if err != nil {
		return nil, err
	}
	image.Name, image.Base = committedRepository+":"+found.Snapshot.ID, base.ID
	c, err := s.startFastest(ctx, r, image)
	if err == nil {
		err = c.Restore(ctx, found.Layers[len(image.Origin.Layers):], func(layer string, to io.Writer) error {
			return s.sendLayer(ctx, layer, to)
		})
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// imageOf returns an image with the origin's config and the first of its layers; with readOnly, all of them.
func (s *Sandbox) imageOf(ctx context.Context, base localBase, o engine.Origin, readOnly bool) (*images.Image, error) {
	for {
		if unfit := slices.IndexFunc(o.Layers, func(l engine.Layer) bool { return s.unfit.Contains(l.ID) }); unfit >= 0 {
			if readOnly {
				return nil, errors.New("its files need a writable root, since " + errUnfit.Error())
			}
			o.Layers = o.Layers[:unfit]
		}
		if len(o.Layers) == 0 && o.RunConfig() == base.origin.RunConfig() {
			base.Origin = &o
			return base.Image, nil
		}
		tag := images.LayersRepository + ":" + text.Digest(s.host.Instance, s.host.Deployment, o.Chain(), o.RunConfig())
		found, err := s.engine.ImageInspect(ctx, tag)
		if err == nil {
			image := images.Describe(&found, tag)
			image.Origin = &o
			return image, nil
		} else if !errdefs.IsNotFound(err) {
			return nil, s.engine.Failed("inspecting an image", err)
		}
		fitting, err := s.makeImageOnce(ctx, base, o, tag, readOnly)
		if err != nil {
			return nil, err
		}
		o.Layers = o.Layers[:fitting]
	}
}

// makeImageOnce is makeImage for the first of many sessions that start at once. The others wait for it.
func (s *Sandbox) makeImageOnce(
	ctx context.Context, base localBase, o engine.Origin, tag string, readOnly bool,
) (fitting int, err error) {
	done := make(chan struct{})
	if other, busy := s.making.LoadOrStore(tag, done); busy {
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
		}
		return len(o.Layers), context.Cause(ctx)
	}
	defer close(done)
	defer s.making.Delete(tag)
	return s.makeImage(ctx, base, o, tag, readOnly)
}

// makeImage makes the image, unless it returns fewer layers than the origin has: so many can be in one.
func (s *Sandbox) makeImage(
	ctx context.Context, base localBase, o engine.Origin, tag string, readOnly bool,
) (fitting int, _ error) {
	const mostDockerLayers = 125
	plan := imagePlan{tag: tag, origin: o, labels: s.imageLabels(o.Chain())}
	made, parent, err := s.longestImage(ctx, &o)
	if err == nil && parent != "" {
		base, err = s.inspectBase(ctx, parent)
	}
	if err != nil {
		return 0, err
	}
	plan.parent, plan.diffIDs = base.ID, base.origin.Base.DiffIDs
	var more limits.Bytes
	for _, layer := range o.Layers[made:] {
		more += layer.Bytes
	}
	if more > 0 && !readOnly {
		if len(plan.diffIDs)+len(o.Layers)-made > mostDockerLayers || s.images.MakeRoom(ctx, more) != nil {
			return made, context.Cause(ctx)
		}
	}
	var spooled []*spooledLayer
	for i, layer := range o.Layers[made:] {
		write := func(to io.Writer) error { return s.sendLayer(ctx, layer.ID, to) }
		one, err := spoolLayer(write, s.host.LargestLayer(engine.KindSession), &o.Config, layer.Kind == engine.KindImage)
		if errors.Is(err, errUnfit) {
			s.unfit.Add(layer.ID, true)
		}
		if err != nil {
			return s.without(ctx, made+i, readOnly, err)
		}
		defer one.close()
		spooled = append(spooled, one)
	}
	if err := s.load(ctx, &plan, spooled); err != nil {
		return s.without(ctx, made, readOnly || len(spooled) == 0, err)
	}
	return len(o.Layers), nil
}

// without gives up on an image of more than so many layers, unless one is needed.
func (s *Sandbox) without(ctx context.Context, fitting int, needed bool, why error) (int, error) {
	if needed || ctx.Err() != nil {
		return 0, engine.Within("making the snapshot's image", why)
	}
	s.host.Logger.Info("a snapshot's files are copied into each container that starts from it", "reason", why)
	return fitting, nil
}

// longestImage finds the image that has the most of an origin's layers, if any has one.
func (s *Sandbox) longestImage(ctx context.Context, o *engine.Origin) (count int, id string, _ error) {
	listed, err := s.listImages(ctx, labelChain)
	for count = len(o.Layers); count > 0; count-- {
		chain := chainOf(*o, count)
		for i := range listed {
			tagged := len(images.TagsIn(listed[i].RepoTags, images.LayersRepository)) > 0
			if tagged && listed[i].Labels[labelChain] == chain && s.owns(listed[i].Labels) {
				return count, listed[i].ID, err
			}
		}
	}
	return 0, "", err
}

// imagePlan describes an image to load.
type imagePlan struct {
	tag    string
	origin engine.Origin
	labels map[string]string
	// parent, which may be empty, is the image that has the layers of diffIDs.
	parent  string
	diffIDs []string
}

func (p *imagePlan) config(more []*spooledLayer) ([]byte, error) {
	diffIDs := slices.Clone(p.diffIDs)
	for _, layer := range more {
		diffIDs = append(diffIDs, layer.diffID)
	}
	config := engine.ReadConfig(json.RawMessage(p.origin.RunConfig()))
	config.Labels = p.labels
	return json.Marshal(map[string]any{
		"architecture": p.origin.Base.Architecture, "os": "linux", "created": "1970-01-01T00:00:01Z",
		"rootfs": map[string]any{"type": "layers", "diff_ids": diffIDs}, "config": config,
	})
}

func (s *Sandbox) load(ctx context.Context, plan *imagePlan, more []*spooledLayer) (err error) {
	made := imagefile.Image{Names: []string{plan.tag}}
	made.Config, err = plan.config(more)
	if err != nil {
		return err
	}
	if plan.parent != "" && (s.engine.Podman || s.engine.ContainerdStore()) {
		saved, err := s.engine.ImageSave(ctx, []string{plan.parent})
		if err != nil {
			return s.engine.Failed("reading an image", err)
		}
		defer func() { _ = saved.Close() }()
		archive, err := imagefile.Open(ctx, saved, "", plan.tag)
		if err != nil {
			return err
		}
		defer archive.Close()
		made.Layers = archive.Images[0].Layers
	} else {
		for range plan.diffIDs { // Docker's own store does not read a layer that it has
			made.Layers = append(made.Layers, io.NewSectionReader(strings.NewReader(""), 0, 0))
		}
	}
	for _, layer := range more {
		made.Layers = append(made.Layers, io.NewSectionReader(layer.file, 0, layer.size))
	}
	if err := images.Load(ctx, s.engine, &made); err != nil {
		return err
	}
	_, err = s.engine.ImageInspect(ctx, plan.tag)
	return s.engine.Failed("inspecting an image", err)
}
