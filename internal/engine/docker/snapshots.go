package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"

	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

// A snapshot is stored as an image, with all its metadata in labels. Deleting it removes its tag.
const (
	snapshotRepository  = "sandq-snapshot"
	labelSnapshot       = "sandq.snapshot"
	labelSnapshotBytes  = "sandq.snapshot.bytes"
	labelSnapshotRecord = "sandq.snapshot.record"
)

type snapshotRecord struct {
	Format   int `json:"v"`
	Tenant   string
	Snapshot engine.Snapshot
	Source   engine.Request

	imageID string
}

// EngineKey is the prefix that identifies this engine in snapshot ids.
func (s *Sandbox) EngineKey() string { return text.Digest(s.engine.System.ID)[:8] }

// SaveSnapshot saves a machine's files as an image. Its processes are paused meanwhile.
func (h *handle) SaveSnapshot(ctx context.Context, tenant string, lifetime time.Duration) (engine.Snapshot, error) {
	t := h.topology
	switch volumes := h.handover.Image.Volumes; {
	case h.machine == nil:
		return engine.Snapshot{}, t.spec.NotAMachine()
	case len(volumes) > 0:
		reason := fmt.Sprintf("a snapshot would lack the files in the image's volumes, %.200q", volumes)
		return engine.Snapshot{}, &jobs.FieldError{Field: "image", Reason: reason}
	}
	size, err := h.DiskSize(ctx)
	if err == nil {
		err = t.images.MakeRoom(ctx, max(size, 1))
	}
	if err != nil {
		return engine.Snapshot{}, err
	}
	config, err := h.imageConfig(ctx)
	if err != nil {
		return engine.Snapshot{}, err
	}
	snapshot := t.spec.NewSnapshot(t.EngineKey(), lifetime)
	snapshot.Bytes = size
	record, err := json.Marshal(snapshotRecord{Format: 1, Tenant: tenant, Snapshot: snapshot, Source: h.Request})
	if err != nil {
		return engine.Snapshot{}, err
	}
	config.Labels = map[string]string{
		labelSnapshot: snapshot.ID, labelSnapshotBytes: strconv.FormatInt(int64(size), 10),
		labelSnapshotRecord: string(record),
		labelInstance:       t.host.Instance, labelDeployment: t.host.Deployment, labelManaged: "true",
		labelHandover: "", labelOldHandover: "",
	}
	options := container.CommitOptions{Reference: snapshotRepository + ":" + snapshot.ID, Config: config, Pause: true}
	err = h.underOwnName(ctx, func(name string) error {
		_, err := t.engine.ContainerCommit(ctx, name, options)
		return err
	})
	return snapshot, t.engine.Failed("saving a snapshot", err)
}

// imageConfig returns the config to commit a snapshot with: that of the original image. The engine
// would merge in the container's other variables, so each is listed as a bare name, which unsets
// it.
func (h *handle) imageConfig(ctx context.Context) (*container.Config, error) {
	found, err := h.topology.engine.ContainerInspect(ctx, h.id)
	if err != nil {
		return nil, h.topology.engine.Failed("inspecting a container", err)
	}
	m := h.machine
	config := &container.Config{User: m.user, WorkingDir: cmp.Or(m.folder, wire.JobFolder), Env: slices.Clone(m.env)}
	for _, variable := range found.Config.Env {
		name, _, _ := strings.Cut(variable, "=")
		if !slices.ContainsFunc(m.env, func(own string) bool { return strings.HasPrefix(own, name+"=") }) {
			config.Env = append(config.Env, name)
		}
	}
	return config, nil
}

// readSnapshot parses an image's snapshot record. current is false if the image is not a snapshot,
// or is a deleted or expired one.
func readSnapshot(listed *image.Summary) (record snapshotRecord, current bool) {
	if json.Unmarshal([]byte(listed.Labels[labelSnapshotRecord]), &record) != nil {
		return record, false
	}
	record.Snapshot.Source, record.imageID = record.Source, listed.ID
	return record, slices.ContainsFunc(listed.RepoTags, record.isTag) && time.Now().Before(record.Snapshot.Expires)
}

// isTag reports whether tag is this snapshot's, with or without the registry host that Podman adds.
func (r *snapshotRecord) isTag(tag string) bool {
	return strings.HasSuffix("/"+tag, "/"+snapshotRepository+":"+r.Snapshot.ID)
}

func (s *Sandbox) listSnapshots(ctx context.Context, label string) ([]image.Summary, error) {
	listed, err := s.engine.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("label", label))})
	return listed, s.engine.Failed("listing snapshots", err)
}

// Snapshots lists a tenant's snapshots of this sandbox's sessions, the newest first.
func (s *Sandbox) Snapshots(ctx context.Context, tenant string) (snapshots []engine.Snapshot, _ error) {
	records, err := s.ownSnapshots(ctx, tenant, labelSnapshot)
	for i := range records {
		snapshots = append(snapshots, records[i].Snapshot)
	}
	slices.SortFunc(snapshots, func(a, b engine.Snapshot) int { return b.Created.Compare(a.Created) })
	return snapshots, err
}

func (s *Sandbox) ownSnapshots(ctx context.Context, tenant, label string) (records []snapshotRecord, _ error) {
	listed, err := s.listSnapshots(ctx, label)
	for i := range listed {
		record, current := readSnapshot(&listed[i])
		if current && s.owns(listed[i].Labels) && record.Tenant == tenant && record.Snapshot.Sandbox == s.spec.Name {
			records = append(records, record)
		}
	}
	return records, err
}

// Snapshot finds one of [Sandbox.Snapshots].
func (s *Sandbox) Snapshot(ctx context.Context, tenant, id string) (engine.Snapshot, error) {
	record, err := s.findSnapshot(ctx, tenant, id)
	return record.Snapshot, err
}

func (s *Sandbox) findSnapshot(ctx context.Context, tenant, id string) (snapshotRecord, error) {
	found, err := s.ownSnapshots(ctx, tenant, labelSnapshot+"="+id)
	if err != nil {
		return snapshotRecord{}, err
	}
	if len(found) == 0 {
		return snapshotRecord{}, engine.ErrNoSnapshot
	}
	return found[0], nil
}

// DeleteSnapshot untags a snapshot. Its layers stay for as long as a session or a later snapshot uses them.
func (s *Sandbox) DeleteSnapshot(ctx context.Context, tenant, id string) error {
	if _, err := s.Snapshot(ctx, tenant, id); err != nil {
		return err
	}
	return s.removeImage(ctx, snapshotRepository+":"+id, true)
}

// ExpireSnapshots removes expired and deleted snapshots that are no longer in use, whichever
// instance made them.
func (s *Sandbox) ExpireSnapshots(ctx context.Context) error {
	listed, err := s.listSnapshots(ctx, labelSnapshot)
	for i := range listed {
		// Skip an image that somebody built from a snapshot: it inherits the labels, but has another tag.
		record, current := readSnapshot(&listed[i])
		foreign := slices.ContainsFunc(listed[i].RepoTags, func(tag string) bool {
			return tag != "<none>:<none>" && !record.isTag(tag)
		})
		if !current && !foreign && record.Format == 1 {
			err = errors.Join(err, s.removeImage(ctx, listed[i].ID, false))
		}
	}
	return err
}

// removeImage removes an image. Without force, one that is in use stays, and that is no error.
func (s *Sandbox) removeImage(ctx context.Context, name string, force bool) error {
	_, err := s.engine.ImageRemove(ctx, name, image.RemoveOptions{Force: force, PruneChildren: true})
	if errdefs.IsNotFound(err) || (errdefs.IsConflict(err) && !force) {
		return nil
	}
	return s.engine.Failed("removing a snapshot", err)
}

// snapshotImage is the image of a request that names a snapshot.
func (s *Sandbox) snapshotImage(ctx context.Context, r engine.Request) (*images.Image, error) {
	record, err := s.findSnapshot(ctx, r.Tenant, r.Snapshot)
	return &images.Image{ID: record.imageID, Name: snapshotRepository + ":" + r.Snapshot}, err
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
