package docker

// A snapshot's record is an empty volume with its manifest in a label. Labels cannot change, so a record is
// replaced by a newer one. Layers, the images that are made from them, and the tag that keeps their base stay
// for as long as a record or a container names them.

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/engine/strays"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/limits"
)

const (
	// Values of labelRole on volumes.
	roleSnapshot, roleLayer = "snapshot", "layer"

	labelManifest = "sandq.snapshot.manifest"
	// labelKey is empty on a draft: a record that only keeps layers while its process writes them.
	labelKey     = "sandq.snapshot.key"
	labelWritten = "sandq.snapshot.written"
	longestDraft = 6 * time.Hour
)

// storedSnapshot is a record, or an earlier release's snapshot.
type storedSnapshot struct {
	engine.Manifest
	labels  map[string]string
	written time.Time
	// One of these is set.
	volume, image string
}

func (s *Sandbox) volumeLabels(role string) map[string]string {
	return map[string]string{
		labelManaged: "true", labelInstance: s.host.Instance, labelDeployment: s.host.Deployment, labelRole: role,
	}
}

func (s *Sandbox) listVolumes(ctx context.Context, label string) ([]*volume.Volume, error) {
	listed, err := s.engine.VolumeList(ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("label", label))})
	return listed.Volumes, s.engine.Failed("listing snapshots", err)
}

// listRecords has the newest first.
func (s *Sandbox) listRecords(ctx context.Context, label string) (records []storedSnapshot, _ error) {
	listed, err := s.listVolumes(ctx, label)
	for _, one := range listed {
		written, _ := strconv.ParseInt(one.Labels[labelWritten], 10, 64)
		record := storedSnapshot{labels: one.Labels, written: time.Unix(0, written), volume: one.Name}
		if json.Unmarshal([]byte(one.Labels[labelManifest]), &record.Manifest) == nil {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b storedSnapshot) int {
		return cmp.Or(b.written.Compare(a.written), cmp.Compare(a.volume, b.volume))
	})
	return records, err
}

// writeRecord returns the volume's name, even with an error.
func (s *Sandbox) writeRecord(ctx context.Context, m *engine.Manifest, key string, written time.Time) (string, error) {
	name := "sandq-snapshot-" + strings.ToLower(rand.Text())
	encoded, err := json.Marshal(m)
	if err != nil {
		return name, err
	}
	labels := s.volumeLabels(roleSnapshot)
	labels[labelManifest], labels[labelKey] = string(encoded), key
	labels[labelWritten] = strconv.FormatInt(written.UnixNano(), 10)
	labels[labelProcess] = s.machine + ":" + strconv.Itoa(os.Getpid())
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	_, err = s.engine.VolumeCreate(ctx, volume.CreateOptions{Name: name, Labels: labels})
	return name, s.engine.Failed("recording a snapshot", err)
}

// removeVolume leaves one that is in use, and that is no error.
func (s *Sandbox) removeVolume(ctx context.Context, name string) error {
	err := s.engine.VolumeRemove(ctx, name, false)
	if errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
		return nil
	}
	return s.engine.Failed("removing a snapshot", err)
}

// keep gives a manifest a record, once fill has provided its base and its layers and has said how much that
// added. If anything fails, nothing is left.
func (s *Sandbox) keep(ctx context.Context, m *engine.Manifest, fill func() (added limits.Bytes, _ error)) error {
	draft, err := s.writeRecord(ctx, m, "", time.Now())
	var added limits.Bytes
	if err == nil {
		added, err = fill()
	}
	if errors.Is(err, changes.ErrTooLarge) {
		err = s.host.LayerTooLarge(m.Kind)
	}
	if err == nil {
		err = s.publish(ctx, m, added)
	}
	s.discard(draft, err != nil)
	return err
}

// discard removes a record and, with collect, what only that held. If the engine is out of reach, it goes on in
// the background.
func (s *Sandbox) discard(record string, collect bool) {
	remove := func() error {
		ctx, cancel := uninterrupted(context.Background())
		defer cancel()
		if err := s.removeVolume(ctx, record); err != nil || !collect {
			return err
		}
		return s.collect(ctx)
	}
	if remove() == nil {
		return
	}
	s.removals.Go(func() {
		// The pause lets the tool's container go first, since that holds its layer's volume.
		if err := strays.Remove(s.life, 2*lateCreation, remove); err != nil {
			s.host.Logger.Warn("what a failed snapshot made was left behind", "error", err)
		}
	})
}

// publish checks the disk limit with the record in place, so that two snapshots at once count each other.
func (s *Sandbox) publish(ctx context.Context, m *engine.Manifest, added limits.Bytes) error {
	key, written := s.host.SnapshotKey(m.Tenant, m.Snapshot.ID), time.Now()
	former, err := s.listRecords(ctx, labelKey+"="+key)
	if err != nil {
		return err
	}
	if len(former) > 0 && !written.After(former[0].written) { // by another host's clock
		written = former[0].written.Add(time.Nanosecond)
	}
	name, err := s.writeRecord(ctx, m, key, written)
	if err == nil && added > 0 {
		if full := s.images.MakeRoom(ctx, 0); m.Kind != engine.KindSession {
			err = full
		}
	}
	err = cmp.Or(err, context.Cause(ctx))
	if err != nil {
		s.discard(name, false)
		return err
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	for i := range former {
		_ = s.removeVolume(ctx, former[i].volume) // or collect does
	}
	return nil
}

// holding is what one record or container keeps.
type holding struct {
	engine.Origin
	instance, deployment string
	draft                bool
}

// takeCensus lists what is held by any instance, and the records that hold nothing any more.
func (s *Sandbox) takeCensus(ctx context.Context) (held []holding, stale []string, _ error) {
	// A start reads a record and then makes a container, so in this order a census sees one of them.
	records, err := s.listRecords(ctx, labelManifest)
	if err != nil {
		return nil, nil, err
	}
	containers, err := s.engine.ContainerList(ctx, container.ListOptions{
		All: true, Filters: filters.NewArgs(filters.Arg("label", labelRole+"="+roleSandbox)),
	})
	seen := map[string]bool{}
	for i := range records {
		r := &records[i]
		key := r.labels[labelKey]
		over := r.Format == 1 && (r.Expired() || seen[key])
		if key == "" {
			over = time.Since(r.written) > longestDraft || s.processEnded(r.labels[labelProcess])
		}
		seen[key] = true
		if over {
			stale = append(stale, r.volume)
		} else {
			held = append(held, holding{r.Origin, r.labels[labelInstance], r.labels[labelDeployment], key == ""})
		}
	}
	for i := range containers {
		var h handover
		labels := containers[i].Labels
		if json.Unmarshal([]byte(labels[labelHandover]), &h) == nil && h.Image.Origin != nil {
			held = append(held, holding{*h.Image.Origin, labels[labelInstance], labels[labelDeployment], false})
		}
	}
	return held, stale, s.engine.Failed("listing containers", err)
}

// wholeLayers has the size of each layer that the deployment has finished writing.
func (s *Sandbox) wholeLayers(ctx context.Context) (map[string]limits.Bytes, error) {
	volumes, err := s.listVolumes(ctx, labelRole+"="+roleLayer)
	if err != nil {
		return nil, err
	}
	present := map[string]bool{}
	for _, one := range volumes {
		present[one.Name] = true
	}
	held, _, err := s.takeCensus(ctx)
	sizes := map[string]limits.Bytes{}
	for _, h := range held {
		for _, layer := range h.Layers {
			ours := h.instance == s.host.Instance && h.deployment == s.host.Deployment
			if ours && !h.draft && present[layerVolume(h.instance, h.deployment, layer.ID)] {
				sizes[layer.ID] = layer.Bytes
			}
		}
	}
	return sizes, err
}

// heldBytes is what the instance's layers take: each once as a stream, and once more if an image has it.
func (s *Sandbox) heldBytes(ctx context.Context) (total limits.Bytes, _ error) {
	held, _, censusErr := s.takeCensus(ctx)
	made, err := s.listImages(ctx, labelChain)
	inImage := map[string]bool{}
	for i := range made {
		for id := range strings.SplitSeq(made[i].Labels[labelChain], ",") {
			inImage[layerVolume(made[i].Labels[labelInstance], made[i].Labels[labelDeployment], id)] = true
		}
	}
	sizes := map[string]limits.Bytes{}
	for _, h := range held {
		for _, layer := range h.Layers {
			if !h.draft && h.instance == s.host.Instance {
				sizes[layerVolume(h.instance, h.deployment, layer.ID)] = layer.Bytes
			}
		}
	}
	for name, size := range sizes {
		total += size
		if inImage[name] {
			total += size
		}
	}
	return total, errors.Join(censusErr, err)
}

// collect removes what nothing holds, whichever instance made it. Each thing is held before it is made, so
// things are listed before the census.
func (s *Sandbox) collect(ctx context.Context) error {
	volumes, volumesErr := s.listVolumes(ctx, labelRole+"="+roleLayer)
	made, madeErr := s.listImages(ctx, labelChain)
	bases, basesErr := s.listTags(ctx, images.BaseRepository)
	// One listing can miss both a record and the one that replaces it.
	earlier, _, earlierErr := s.takeCensus(ctx)
	held, stale, err := s.takeCensus(ctx)
	if err := errors.Join(volumesErr, madeErr, basesErr, earlierErr, err); err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, h := range append(earlier, held...) {
		needed[baseTag(&h.Base)] = true
		for count := range len(h.Layers) + 1 {
			needed[layerVolume(h.instance, h.deployment, chainOf(h.Origin, count))] = true
		}
		for _, layer := range h.Layers {
			needed[layerVolume(h.instance, h.deployment, layer.ID)] = true
		}
	}
	for _, one := range volumes {
		if !needed[one.Name] {
			stale = append(stale, one.Name)
		}
	}
	for _, name := range stale {
		err = errors.Join(err, s.removeVolume(ctx, name))
	}
	var unused []string
	for i := range made {
		labels := made[i].Labels
		if !needed[layerVolume(labels[labelInstance], labels[labelDeployment], labels[labelChain])] {
			unused = append(unused, images.MadeTags(made[i].RepoTags)...)
		}
	}
	for _, tag := range append(unused, slices.DeleteFunc(bases, func(tag string) bool { return needed[tag] })...) {
		err = errors.Join(err, s.removeImage(ctx, tag, false))
	}
	return err
}
