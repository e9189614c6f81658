package docker

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/limits"
)

// Manifests implements [engine.SnapshotStore].
func (s *Sandbox) Manifests(ctx context.Context) (manifests []engine.Manifest, _ error) {
	records, err := s.listRecords(ctx, labelManifest)
	committed, committedErr := s.listCommitted(ctx)
	seen := map[string]bool{}
	for _, r := range slices.Concat(records, committed) {
		key := s.host.SnapshotKey(r.Tenant, r.Snapshot.ID)
		if !s.owns(r.labels) || seen[key] || (r.volume != "" && r.labels[labelKey] == "") {
			continue
		}
		seen[key] = true
		if s.spec.Shows(&r.Manifest) {
			manifests = append(manifests, r.Manifest)
		}
	}
	return manifests, errors.Join(err, committedErr)
}

// Manifest implements [engine.SnapshotStore].
func (s *Sandbox) Manifest(ctx context.Context, tenant, id string) (engine.Manifest, error) {
	found, err := s.findSnapshot(ctx, tenant, id)
	return found.Manifest, err
}

func (s *Sandbox) findSnapshot(ctx context.Context, tenant, id string) (storedSnapshot, error) {
	label := labelKey + "=" + s.host.SnapshotKey(tenant, id)
	found, err := s.listRecords(ctx, label)
	if err == nil && len(found) == 0 { // it may have been replaced during the listing
		found, err = s.listRecords(ctx, label)
	}
	if err == nil && len(found) == 0 {
		found, err = s.findCommitted(ctx, tenant, id)
	}
	switch {
	case err != nil:
		return storedSnapshot{}, err
	case len(found) == 0 || !s.spec.Shows(&found[0].Manifest):
		return storedSnapshot{}, engine.ErrNoSnapshot
	}
	return found[0], nil
}

// baseImage names the image under the snapshot's layers.
func (r *storedSnapshot) baseImage() string {
	if r.image != "" {
		return r.image
	}
	return baseTag(&r.Base)
}

// DeleteSnapshot removes a snapshot. Its layers stay for as long as a session or a later snapshot uses them.
func (s *Sandbox) DeleteSnapshot(ctx context.Context, tenant, id string) error {
	if _, err := s.findSnapshot(ctx, tenant, id); err != nil {
		return err
	}
	records, err := s.listRecords(ctx, labelKey+"="+s.host.SnapshotKey(tenant, id))
	committed, committedErr := s.findCommitted(ctx, tenant, id)
	if len(committed) > 0 {
		committedErr = s.removeImage(ctx, committedRepository+":"+id, true)
	}
	for i := range records {
		err = errors.Join(err, s.removeVolume(ctx, records[i].volume))
	}
	if err := errors.Join(err, committedErr); err != nil {
		return err
	}
	if err := s.collect(ctx); err != nil {
		s.host.Logger.Warn("could not free a deleted snapshot's disk space yet", "error", err)
	}
	return nil
}

// ExpireSnapshots removes expired snapshots, whichever instance made them, and all layers that nothing uses.
func (s *Sandbox) ExpireSnapshots(ctx context.Context) error {
	return errors.Join(s.collect(ctx), s.expireCommitted(ctx))
}

// source describes what a request would start from as if it were a snapshot.
func (s *Sandbox) source(ctx context.Context, r engine.Request) (found storedSnapshot, _ error) {
	if r.SnapshotID() != "" {
		found, err := s.findSnapshot(ctx, r.Tenant, r.SnapshotID())
		if err == nil && !r.Admits(&found.Manifest) {
			return storedSnapshot{}, engine.ErrNoSnapshot
		}
		return found, err
	}
	image, err := s.imageFor(ctx, r)
	if err == nil {
		found.Source = r
		found.Origin, found.image, err = s.originOf(ctx, image)
	}
	return found, err
}

// Origin implements [engine.SnapshotStore].
func (s *Sandbox) Origin(ctx context.Context, of engine.Request) (engine.Origin, error) {
	found, err := s.source(ctx, of)
	return found.Origin, err
}

// CopySnapshot implements [engine.SnapshotStore].
func (s *Sandbox) CopySnapshot(ctx context.Context, from engine.Request, how engine.Saving) (engine.Snapshot, error) {
	source, err := s.source(ctx, from)
	if err != nil {
		return engine.Snapshot{}, err
	}
	m, err := s.spec.NewManifest(s.EngineKey(), how, source.Source, source.Origin)
	if err != nil {
		return engine.Snapshot{}, err
	}
	m.Snapshot.Bytes = source.Snapshot.Bytes
	err = s.keep(ctx, &m, func() (limits.Bytes, error) {
		if _, err := s.source(ctx, from); err != nil { // it was not deleted before the draft held its layers
			return 0, err
		}
		return 0, s.holdBase(ctx, &m.Base, source.baseImage())
	})
	return m.Describe(), err
}

// ExportLayer implements [engine.SnapshotStore].
func (s *Sandbox) ExportLayer(ctx context.Context, tenant, id, layer string, to io.Writer) error {
	found, err := s.findSnapshot(ctx, tenant, id)
	switch {
	case err != nil:
		return err
	case found.HasLayer(layer):
		return s.sendLayer(ctx, layer, to)
	case layer != found.Base.LayerID():
		return engine.ErrNoSnapshot
	}
	base, err := s.inspectBase(ctx, found.baseImage())
	if err != nil {
		return err
	}
	return s.sendImage(ctx, base.Image, to)
}

// ImportSnapshot implements [engine.SnapshotStore].
func (s *Sandbox) ImportSnapshot(ctx context.Context, m engine.Manifest, open engine.LayerSource) error {
	m.Layers = slices.Clone(m.Layers)
	most := s.host.LargestLayer(m.Kind)
	return s.keep(ctx, &m, func() (limits.Bytes, error) {
		added, err := s.provideBase(ctx, &m.Base, most, func(to io.Writer) error {
			return open.Copy(ctx, m.Base.LayerID(), to)
		})
		if err != nil {
			return 0, engine.Within("the snapshot's image", err)
		}
		sizes, err := s.wholeLayers(ctx)
		for i := 0; i < len(m.Layers) && err == nil; i++ {
			layer := &m.Layers[i]
			layer.Bytes = sizes[layer.ID]
			if layer.Bytes == 0 {
				layer.Bytes, err = s.keepLayer(ctx, &m, layer.ID, func(to io.Writer) error {
					return open.Copy(ctx, layer.ID, to)
				})
				added += layer.Bytes
			}
		}
		return added, err
	})
}
