//go:build linux

package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/jobs"
)

// snapshotRecord is kept with a snapshot's image.
type snapshotRecord struct {
	Instance, Deployment string
	engine.Manifest
}

// EngineKey implements [engine.SnapshotStore].
func (s *imageStore) EngineKey() string { return s.engineKey }

// readSnapshot returns a record with no Format if it cannot be read.
func readSnapshot(image *layers.Image) (record snapshotRecord) {
	if json.Unmarshal(image.Snapshot, &record) != nil {
		return snapshotRecord{}
	}
	return record
}

func (s *imageStore) shows(r *snapshotRecord) bool {
	return r.Instance == s.host.Instance && r.Deployment == s.host.Deployment && s.spec.Shows(&r.Manifest)
}

// Manifests implements [engine.SnapshotStore].
func (s *imageStore) Manifests(context.Context) (manifests []engine.Manifest, _ error) {
	all, err := s.store.Snapshots()
	for _, image := range all {
		if record := readSnapshot(image); s.shows(&record) {
			manifests = append(manifests, record.Manifest)
		}
	}
	return manifests, err
}

// Manifest implements [engine.SnapshotStore].
func (s *imageStore) Manifest(_ context.Context, tenant, id string) (engine.Manifest, error) {
	_, manifest, err := s.findSnapshot(tenant, id)
	return manifest, err
}

func (s *imageStore) findSnapshot(tenant, id string) (*layers.Image, engine.Manifest, error) {
	image, err := s.store.Snapshot(s.host.SnapshotKey(tenant, id))
	if err == nil {
		if record := readSnapshot(image); s.shows(&record) {
			return image, record.Manifest, nil
		}
	} else if !errors.Is(err, layers.ErrNoImage) {
		return nil, engine.Manifest{}, err
	}
	return nil, engine.Manifest{}, engine.ErrNoSnapshot
}

// refuseSnapshot rejects a snapshot's name or id as a job's image, which no registry is to be asked for.
func (s *imageStore) refuseSnapshot(name string) error {
	all, err := s.store.Snapshots()
	hasID := func(image *layers.Image) bool { return image.HasID(name) }
	if strings.HasPrefix(imageinfo.Canonical(name), layers.SnapshotPrefix) || slices.ContainsFunc(all, hasID) {
		return &jobs.FieldError{
			Field: "image", Reason: "is a snapshot, from which only its tenant can create a session",
		}
	}
	return err
}

// DeleteSnapshot removes a snapshot. Its layers stay for as long as a session or a later snapshot uses them.
func (s *imageStore) DeleteSnapshot(_ context.Context, tenant, id string) error {
	if _, _, err := s.findSnapshot(tenant, id); err != nil {
		return err
	}
	return s.store.DeleteSnapshots(s.host.SnapshotKey(tenant, id))
}

// ExpireSnapshots removes expired snapshots, whichever instance made them, and all layers that nothing uses.
func (s *imageStore) ExpireSnapshots(context.Context) error {
	return s.store.ExpireSnapshots(func(image *layers.Image) bool {
		record := readSnapshot(image)
		return record.Format == 1 && record.Expired()
	})
}

// originOf describes an image, and returns the store's own form of its base.
func originOf(image *layers.Image) (engine.Origin, *layers.Image) {
	base := &layers.Image{ID: cmp.Or(image.Base, image.ID), Layers: image.Layers}
	if image.Derived != "" { // its last layer only makes it faster
		base.Layers = base.Layers[:len(base.Layers)-1]
	}
	if image.Origin != nil {
		base.Layers = base.Layers[:len(base.Layers)-len(image.Origin.Layers)]
		return *image.Origin, base
	}
	origin := engine.Origin{
		Base: engine.Base{Name: image.Name, Architecture: image.Architecture}, Config: engine.ReadConfig(&image.Config),
	}
	for _, id := range base.Layers {
		origin.Base.DiffIDs = append(origin.Base.DiffIDs, "sha256:"+id)
	}
	return origin, base
}

// imageOf undoes originOf. Its id follows from its files and its config.
func imageOf(origin engine.Origin, base *layers.Image, name string) *layers.Image {
	image := &layers.Image{
		ID: digest.FromString(origin.Chain() + origin.RunConfig()).String(), Name: name,
		Architecture: origin.Base.Architecture, Base: base.ID, Origin: &origin, Layers: slices.Clone(base.Layers),
	}
	_ = json.Unmarshal([]byte(origin.RunConfig()), &image.Config)
	for _, layer := range origin.Layers {
		image.Layers = append(image.Layers, layer.ID)
	}
	return image
}

// startSnapshot mounts a snapshot's layers, but for a session's, which it unpacks in the container.
func (s *imageStore) startSnapshot(
	ctx context.Context, r engine.Request, saved *layers.Image,
) (*engine.Container, error) {
	release, err := s.store.Pin(saved)
	if err != nil {
		return nil, err
	}
	defer release()
	origin, base := originOf(saved)
	mounted, session := origin.Split()
	image := imageOf(mounted, base, saved.Name)
	// The image itself may have .pyc files and warm compilers already.
	if named, err := s.store.Find(base.ID); err == nil && len(mounted.Layers) == 0 {
		own, _ := originOf(named)
		if own.RunConfig() == mounted.RunConfig() {
			image = named
		}
	}
	c, err := s.startFastest(ctx, r, image)
	if err == nil {
		err = c.Restore(ctx, session, func(layer string, to io.Writer) error { return s.store.Send(ctx, layer, to) })
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// keep gives a manifest a record. write produces the stream of each layer that the store lacks, the base's
// too if that is one layer of ours. If anything fails, nothing is left.
func (s *imageStore) keep(
	ctx context.Context, m *engine.Manifest, base *layers.Image, imported bool,
	write func(layer string, to io.Writer) error,
) error {
	name := layers.SnapshotPrefix + m.Snapshot.ID
	draft, err := s.store.Draft(imageOf(m.Origin, base, name))
	if errors.Is(err, layers.ErrTooManyLayers) {
		return &jobs.FieldError{Field: "snapshot", Reason: err.Error()}
	} else if err != nil {
		return err
	}
	if imported {
		draft.Unshare()
	}
	err = s.addLayers(ctx, draft, m, base, write)
	if err == nil {
		image := imageOf(m.Origin, base, name)
		image.Snapshot, err = json.Marshal(snapshotRecord{s.host.Instance, s.host.Deployment, *m})
		if err == nil {
			err = draft.Publish(s.host.SnapshotKey(m.Tenant, m.Snapshot.ID), image)
		}
	}
	draft.Close()
	if err != nil {
		return errors.Join(err, s.store.Collect())
	}
	return nil
}

func (s *imageStore) addLayers(
	ctx context.Context, draft *layers.Draft, m *engine.Manifest, base *layers.Image,
	write func(layer string, to io.Writer) error,
) error {
	grew := false
	add := func(layer *engine.Layer) error {
		size, err := draft.Add(ctx, *layer, s.host.LargestLayer(m.Kind), func(to io.Writer) error {
			grew = true
			return write(layer.ID, to)
		})
		if errors.Is(err, changes.ErrTooLarge) {
			return s.host.LayerTooLarge(m.Kind)
		}
		if layer.Bytes == 0 && m.HasLayer(layer.ID) { // it is new
			layer.Bytes, m.Snapshot.Bytes = size, size
		}
		return err
	}
	if id := m.Base.LayerID(); base.Layers[0] == id {
		if err := add(&engine.Layer{ID: id}); err != nil {
			return engine.Within("the snapshot's image", err)
		}
	}
	m.Layers = slices.Clone(m.Layers)
	for i := range m.Layers {
		if err := add(&m.Layers[i]); err != nil {
			return err
		}
	}
	if grew && s.host.ImageDisk > 0 {
		if err := s.makeRoom(0); err != nil && m.Kind != engine.KindSession {
			return err
		}
	}
	return context.Cause(ctx)
}

// Origin implements [engine.SnapshotStore].
func (s *imageStore) Origin(ctx context.Context, of engine.Request) (engine.Origin, error) {
	image, err := s.imageFor(ctx, of)
	if err != nil {
		return engine.Origin{}, err
	}
	origin, _ := originOf(image)
	return origin, nil
}

// CopySnapshot implements [engine.SnapshotStore].
func (s *imageStore) CopySnapshot(
	ctx context.Context, from engine.Request, how engine.Saving,
) (engine.Snapshot, error) {
	image, err := s.imageFor(ctx, from)
	if err != nil {
		return engine.Snapshot{}, err
	}
	source := readSnapshot(image)
	if from.SnapshotID() == "" {
		source.Source = from
	}
	origin, base := originOf(image)
	m, err := s.spec.NewManifest(s.engineKey, how, source.Source, origin)
	if err == nil {
		m.Snapshot.Bytes = source.Snapshot.Bytes
		err = s.keep(ctx, &m, base, false, func(string, io.Writer) error { return engine.ErrNoSnapshot })
	}
	return m.Describe(), err
}
