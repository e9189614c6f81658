package docker

// Earlier releases committed each snapshot as an image, with its record in a label. To this one, such a
// snapshot is a base with no layers.

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/jobs"
)

const committedRepository, labelCommitted = "sandq-snapshot", "sandq.snapshot.record"

type committedRecord struct {
	Format   int `json:"v"`
	Tenant   string
	Snapshot engine.Snapshot
	Source   engine.Request
}

// readCommitted parses an image's record. current is false if it has none, or was deleted or has expired.
func readCommitted(labels map[string]string, tags []string) (record committedRecord, current bool) {
	if json.Unmarshal([]byte(labels[labelCommitted]), &record) != nil {
		return record, false
	}
	return record, slices.ContainsFunc(tags, record.isTag) && time.Now().Before(record.Snapshot.Expires)
}

// isTag reports whether tag is this snapshot's, with or without the registry host that Podman adds.
func (r *committedRecord) isTag(tag string) bool {
	return strings.HasSuffix("/"+tag, "/"+committedRepository+":"+r.Snapshot.ID)
}

func (s *Sandbox) listCommitted(ctx context.Context) (all []storedSnapshot, _ error) {
	listed, err := s.listImages(ctx, labelCommitted)
	for i := range listed {
		if record, current := readCommitted(listed[i].Labels, listed[i].RepoTags); current && s.owns(listed[i].Labels) {
			found, failure := s.findCommitted(ctx, record.Tenant, record.Snapshot.ID)
			all, err = append(all, found...), errors.Join(err, failure)
		}
	}
	return all, err
}

// findCommitted returns one snapshot or none.
func (s *Sandbox) findCommitted(ctx context.Context, tenant, id string) ([]storedSnapshot, error) {
	if jobs.SnapshotEngine(id) == "" { // it becomes part of a URL's path
		return nil, nil
	}
	found, err := s.engine.ImageInspect(ctx, committedRepository+":"+id)
	if errdefs.IsNotFound(err) || (err == nil && found.Config == nil) {
		return nil, nil
	} else if err != nil {
		return nil, s.engine.Failed("inspecting a snapshot", err)
	}
	labels := found.Config.Labels
	record, current := readCommitted(labels, found.RepoTags)
	if !current || !s.owns(labels) || record.Tenant != tenant {
		return nil, nil
	}
	m := engine.Manifest{
		Format: record.Format, Tenant: tenant, Snapshot: record.Snapshot, Source: record.Source,
		Origin: describeBase(&found, "").origin,
	}
	return []storedSnapshot{{Manifest: m, labels: labels, image: found.ID}}, nil
}

// expireCommitted removes the expired and deleted ones that are no longer in use.
func (s *Sandbox) expireCommitted(ctx context.Context) error {
	listed, err := s.listImages(ctx, labelCommitted)
	for i := range listed {
		// Skip an image that somebody built from a snapshot, which inherits the labels, and one that is a base.
		record, current := readCommitted(listed[i].Labels, listed[i].RepoTags)
		foreign := slices.ContainsFunc(listed[i].RepoTags, func(tag string) bool {
			return tag != "<none>:<none>" && !record.isTag(tag)
		})
		if !current && !foreign && record.Format == 1 {
			err = errors.Join(err, s.removeImage(ctx, listed[i].ID, false))
		}
	}
	return err
}
