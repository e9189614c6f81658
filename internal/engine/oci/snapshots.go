//go:build linux

package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// snapshotRecord is kept with a snapshot's image.
type snapshotRecord struct {
	Format                       int `json:"v"`
	Instance, Deployment, Tenant string
	Snapshot                     engine.Snapshot
	Source                       engine.Request
}

// EngineKey is the prefix that identifies this engine in snapshot ids.
func (s *imageStore) EngineKey() string { return s.engineKey }

// SaveSnapshot saves what a machine has changed, as a layer. Its processes are frozen meanwhile.
func (f *savedFiles) SaveSnapshot(ctx context.Context, tenant string, lifetime time.Duration) (engine.Snapshot, error) {
	s := f.images
	if f.changes.Folder == "" {
		return engine.Snapshot{}, s.spec.NotAMachine()
	}
	size, err := layers.Size(ctx, f.changes.Folder)
	if err == nil {
		err = s.makeRoom(max(size, 1))
	}
	if err != nil {
		return engine.Snapshot{}, err
	}
	record := snapshotRecord{
		Format: 1, Instance: s.host.Instance, Deployment: s.host.Deployment, Tenant: tenant, Source: f.request,
		Snapshot: s.spec.NewSnapshot(s.engineKey, lifetime),
	}
	err = s.store.SaveSnapshot(ctx, record.Snapshot.ID, f.base, f.changes, func(size limits.Bytes) ([]byte, error) {
		record.Snapshot.Bytes = size
		return json.Marshal(&record)
	})
	if errors.Is(err, layers.ErrTooManyLayers) {
		return engine.Snapshot{}, &jobs.FieldError{Field: "snapshot", Reason: err.Error()}
	} else if err != nil {
		return engine.Snapshot{}, fmt.Errorf("saving a snapshot: %w", err)
	}
	return record.Snapshot, nil
}

// readSnapshot returns a record with no Format if it cannot be read.
func readSnapshot(image *layers.Image) (record snapshotRecord) {
	if json.Unmarshal(image.Snapshot, &record) != nil {
		return snapshotRecord{}
	}
	record.Snapshot.Source = record.Source
	return record
}

func (r *snapshotRecord) expired() bool { return !time.Now().Before(r.Snapshot.Expires) }

func (s *imageStore) shows(r *snapshotRecord, tenant string) bool {
	return r.Instance == s.host.Instance && r.Deployment == s.host.Deployment && r.Tenant == tenant &&
		r.Snapshot.Sandbox == s.spec.Name && !r.expired()
}

// Snapshots lists a tenant's snapshots of this sandbox's sessions, the newest first.
func (s *imageStore) Snapshots(_ context.Context, tenant string) (snapshots []engine.Snapshot, _ error) {
	all, err := s.store.Snapshots()
	for _, image := range all {
		if record := readSnapshot(image); s.shows(&record, tenant) {
			snapshots = append(snapshots, record.Snapshot)
		}
	}
	slices.SortFunc(snapshots, func(a, b engine.Snapshot) int { return b.Created.Compare(a.Created) })
	return snapshots, err
}

// Snapshot finds one of those that Snapshots lists.
func (s *imageStore) Snapshot(_ context.Context, tenant, id string) (engine.Snapshot, error) {
	_, snapshot, err := s.findSnapshot(tenant, id)
	return snapshot, err
}

func (s *imageStore) findSnapshot(tenant, id string) (*layers.Image, engine.Snapshot, error) {
	image, err := s.store.Snapshot(id)
	if err == nil {
		if record := readSnapshot(image); s.shows(&record, tenant) {
			return image, record.Snapshot, nil
		}
	} else if !errors.Is(err, layers.ErrNoImage) {
		return nil, engine.Snapshot{}, err
	}
	return nil, engine.Snapshot{}, engine.ErrNoSnapshot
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

// DeleteSnapshot removes a snapshot. Its layer stays for as long as a session or a later snapshot uses it.
func (s *imageStore) DeleteSnapshot(_ context.Context, tenant, id string) error {
	if _, _, err := s.findSnapshot(tenant, id); err != nil {
		return err
	}
	return s.store.DeleteSnapshots(id)
}

// ExpireSnapshots removes expired snapshots, whichever instance made them, and all layers that nothing uses.
func (s *imageStore) ExpireSnapshots(context.Context) error {
	all, err := s.store.Snapshots()
	var expired []string
	for _, image := range all {
		if record := readSnapshot(image); record.Format == 1 && record.expired() {
			expired = append(expired, record.Snapshot.ID)
		}
	}
	return errors.Join(err, s.store.DeleteSnapshots(expired...))
}
