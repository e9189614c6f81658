package images

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

// An earlier release's snapshots are images in this repository. They, and the bases that came from another
// engine, are labelled with their size and their instance.
const snapshotRepository, labelSnapshotBytes, labelInstance = "sandq-snapshot", "sandq.snapshot.bytes", "sandq.instance"

// BaseRepository has a tag for each image that a snapshot's layers lie on, and LayersRepository the images that
// were made of such layers.
const BaseRepository, LayersRepository = "sandq-base", "sandq-layers"

// TagsIn picks the tags of sandq's own repositories.
func TagsIn(tags []string, repositories ...string) (picked []string) {
	for _, tag := range tags {
		if slices.Contains(repositories, repositoryOf(tag)) {
			picked = append(picked, shortTag(tag))
		}
	}
	return picked
}

// MadeTags picks the tags of the images that sandq can make again.
func MadeTags(tags []string) []string {
	return TagsIn(tags, append([]string{LayersRepository}, helperRepositories...)...)
}

// helperRepositories hold the images that sandq derives from another for speed. They are evicted
// with their base.
var helperRepositories = []string{"sandq-bytecode", "sandq-warm"}

// pulled is an image that the instance pulled for its jobs.
type pulled struct {
	pulls.Pulled
	// marks are its tags in markRepository, and helpers those of the images that sandq derived from it.
	marks, helpers []string
}

// MakeRoom evicts pulled images, the least recently used first, until more additional bytes fit
// within the disk limit.
func (s *Store) MakeRoom(ctx context.Context, more limits.Bytes) error {
	if s.DiskLimit <= 0 {
		return nil
	}
	s.trimming.Lock()
	defer s.trimming.Unlock()
	all, snapshots, err := s.inventory(ctx)
	if err == nil && s.Layers != nil {
		var layers limits.Bytes
		layers, err = s.Layers(ctx)
		snapshots += layers
	}
	if err != nil {
		return s.engine.Failed("measuring images", err)
	}
	disk := pulls.Disk{Limit: s.DiskLimit, Snapshots: snapshots}
	for _, p := range all {
		p.Remove = func() error { return s.remove(ctx, p) }
		disk.Pulled = append(disk.Pulled, &p.Pulled)
	}
	return s.Evict(disk, more)
}

// remove deletes only our own tags, so an image that has others stays. The marker tag goes last, so
// that a failed removal is retried by the next MakeRoom.
func (s *Store) remove(ctx context.Context, p *pulled) error {
	defer s.changed.Store(true)
	for _, tag := range slices.Concat(p.helpers, p.Names, p.marks) {
		_, err := s.engine.ImageRemove(ctx, tag, image.RemoveOptions{PruneChildren: true})
		if err != nil && !errdefs.IsNotFound(err) {
			return s.engine.Failed("removing image "+tag, err)
		}
		s.forget(tag)
	}
	return nil
}

// inventory lists the instance's pulled images, and sums the sizes of the images that only its snapshots need.
func (s *Store) inventory(ctx context.Context) (all []*pulled, snapshots limits.Bytes, _ error) {
	listed, err := s.engine.ImageList(ctx, image.ListOptions{All: true})
	if err != nil {
		return nil, 0, err
	}
	containers, err := s.engine.ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return nil, 0, err
	}
	inUse, children := map[string]bool{}, map[string][]*image.Summary{}
	for i := range containers {
		inUse[containers[i].ImageID] = true
	}
	for i := range listed {
		one := &listed[i]
		children[one.ParentID] = append(children[one.ParentID], one)
		size, err := strconv.ParseInt(one.Labels[labelSnapshotBytes], 10, 64)
		// One that was deleted has no tag, and stays for as long as a container or a later one lies on it.
		untagged := !slices.ContainsFunc(one.RepoTags, func(tag string) bool { return tag != "<none>:<none>" })
		held := untagged || len(TagsIn(one.RepoTags, snapshotRepository, BaseRepository)) > 0
		if err == nil && size > 0 && one.Labels[labelInstance] == s.Instance && held {
			snapshots += limits.Bytes(size)
		}
	}
	for i := range listed {
		p, err := s.describePulled(ctx, &listed[i])
		if err != nil && !errdefs.IsNotFound(err) {
			return nil, 0, err
		} else if p != nil {
			p.addDescendants(&listed[i], children, inUse)
			all = append(all, p)
		}
	}
	return all, snapshots, nil
}

// describePulled returns nil for an image that lacks this instance's marker tag.
func (s *Store) describePulled(ctx context.Context, listed *image.Summary) (*pulled, error) {
	p := &pulled{}
	for _, tag := range listed.RepoTags {
		if strings.HasPrefix(shortTag(tag), s.markPrefix()) {
			p.marks = append(p.marks, shortTag(tag))
		}
	}
	if len(p.marks) == 0 {
		return nil, nil
	}
	for _, name := range slices.Concat(listed.RepoTags, listed.RepoDigests) {
		name = imageinfo.Canonical(name)
		if slices.Contains(p.marks, s.mark(name)) {
			p.Names = append(p.Names, name)
		}
	}
	details, err := s.engine.ImageInspect(ctx, listed.ID)
	if err != nil {
		return nil, err
	}
	history, err := s.engine.ImageHistory(ctx, listed.ID)
	if err != nil {
		return nil, err
	}
	p.Used, p.Layers = details.Metadata.LastTagTime, layersOf(listed, details.RootFS.Layers, history)
	if s.engine.ContainerdStore() {
		spreadRest(p.Layers, listed)
	}
	return p, nil
}

// shortTag drops the host that Podman gives a local image.
func shortTag(tag string) string { return strings.TrimPrefix(imageinfo.Canonical(tag), "localhost/") }

// repositoryOf returns a tag's repository. It works only for sandq's own tags, which have no registry host.
func repositoryOf(tag string) string {
	repository, _, _ := strings.Cut(shortTag(tag), ":")
	return repository
}

// layersOf estimates an image's layer sizes from its history, the only place where the engine gives
// them. History steps do not map exactly to layers, but images that share their first layers get
// the same keys for them, which is enough to count shared layers once.
func layersOf(listed *image.Summary, digests []string, history []image.HistoryResponseItem) map[string]int64 {
	layers, key, rest := map[string]int64{}, "", listed.Size
	for _, step := range slices.Backward(history) {
		if step.Size > 0 && len(layers) < len(digests) {
			key = text.Digest(key, digests[len(layers)], fmt.Sprint(step.Created, step.Size))
			layers[key], rest = step.Size, rest-step.Size
		}
	}
	layers[listed.ID] = max(rest, 0)
	return layers
}

// spreadRest shares what an image's history leaves out among its layers, by their size. The containerd
// store keeps each layer's compressed form too, once for all images, and counts it in each one's size.
func spreadRest(layers map[string]int64, listed *image.Summary) {
	unpacked := listed.Size - layers[listed.ID]
	if unpacked <= 0 {
		return
	}
	delete(layers, listed.ID)
	for key, size := range layers {
		layers[key] = int64(float64(size) * float64(listed.Size) / float64(unpacked))
	}
}

func (p *pulled) addDescendants(parent *image.Summary, children map[string][]*image.Summary, inUse map[string]bool) {
	p.Needed = p.Needed || inUse[parent.ID] || len(TagsIn(parent.RepoTags, BaseRepository)) > 0
	for _, child := range children[parent.ID] {
		if len(child.RepoTags) != 1 || !slices.Contains(helperRepositories, repositoryOf(child.RepoTags[0])) {
			p.Needed = true
			continue
		}
		p.addDescendants(child, children, inUse)
		p.helpers, p.Layers[child.ID] = append(p.helpers, child.RepoTags[0]), max(child.Size-parent.Size, 0)
	}
}
