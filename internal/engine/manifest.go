package engine

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	manifestFormat  = 1
	largestManifest = 1 << 20
	largestNote     = 64 << 10
	// mostLayers leaves a base of one layer room within Docker's 125.
	mostLayers = 120
)

// Manifest describes a snapshot in terms that hold on any engine. It travels as JSON.
type Manifest struct {
	Format   int          `json:"v"`
	Tenant   string       `json:"tenant"`
	Kind     SnapshotKind `json:"kind,omitempty"`
	Snapshot Snapshot     `json:"snapshot"`
	// Source is the request of the container that it was taken from.
	Source Request `json:"source"`
	Note   string  `json:"note,omitempty"`
	Origin
}

// Origin is what a container starts from.
type Origin struct {
	Config ImageConfig `json:"config"`
	Base   Base        `json:"base"`
	// Layers lie on the base, the lowest first.
	Layers []Layer `json:"layers"`
}

// ImageConfig is how an image wants its programs started.
type ImageConfig = imageinfo.Config

// ReadConfig takes an image's config from any type that has its JSON. It leaves out the labels, which can be large.
func ReadConfig(from any) (config ImageConfig) {
	encoded, _ := json.Marshal(from)
	_ = json.Unmarshal(encoded, &config)
	// An earlier release's snapshot unsets variables with bare names.
	config.Env = slices.DeleteFunc(config.Env, func(variable string) bool { return !strings.Contains(variable, "=") })
	config.Labels = nil
	return config
}

// RunConfig is the part of the config that shapes a container, as JSON.
func (o *Origin) RunConfig() string {
	c := &o.Config
	encoded, _ := json.Marshal(ImageConfig{
		Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Entrypoint: c.Entrypoint, Cmd: c.Cmd, Volumes: c.Volumes,
	})
	return string(encoded)
}

// Chain lists the ids of the base and the layers.
func (o *Origin) Chain() string {
	ids := []string{o.Base.LayerID()}
	for _, layer := range o.Layers {
		ids = append(ids, layer.ID)
	}
	return strings.Join(ids, ",")
}

// Base identifies an image by its content, since engines give one image different ids.
type Base struct {
	// Name is where it may be pulled from, if anywhere.
	Name         string   `json:"name"`
	Architecture string   `json:"architecture"`
	DiffIDs      []string `json:"diff_ids"`
}

// LayerID names all the image's files as one layer, which travels only to an engine that cannot get the image.
func (b *Base) LayerID() string { return "base-" + text.Digest(b.DiffIDs...) }

// Layer is a set of changes to files, whose stream package changes defines. It has the same id on every engine.
type Layer struct {
	ID    string       `json:"id"`
	Bytes limits.Bytes `json:"bytes"`
	// Kind is that of the snapshot for which it was made. A session's layer is never part of an image: it is
	// unpacked in the new container, since it may be for a tmpfs, and so that saving again adds no layer.
	Kind SnapshotKind `json:"kind,omitempty"`
}

// AddLayer puts a new layer on top of a manifest's, and returns it. No registry can name such an id.
func (m *Manifest) AddLayer() (*Layer, error) {
	if len(m.Layers) >= mostLayers && m.Kind != KindSession {
		reason := fmt.Sprintf("at most %d snapshots can lie one upon another", mostLayers)
		return nil, &jobs.FieldError{Field: "snapshot", Reason: reason}
	}
	m.Layers = append(slices.Clone(m.Layers), Layer{ID: "own-" + rand.Text(), Kind: m.Kind})
	return &m.Layers[len(m.Layers)-1], nil
}

// Split parts the layers that can be an image's from a session's, which comes last.
func (o *Origin) Split() (mounted Origin, session []Layer) {
	mounted = *o
	if last := len(o.Layers) - 1; last >= 0 && o.Layers[last].Kind == KindSession {
		mounted.Layers, session = o.Layers[:last:last], o.Layers[last:]
	}
	return mounted, session
}

// HasLayer reports whether a layer is one of the origin's, apart from its base.
func (o *Origin) HasLayer(id string) bool {
	return slices.ContainsFunc(o.Layers, func(layer Layer) bool { return layer.ID == id })
}

// Expired reports whether the snapshot's lifetime is over.
func (m *Manifest) Expired() bool { return !time.Now().Before(m.Snapshot.Expires) }

// Describe is the snapshot as callers see it.
func (m *Manifest) Describe() Snapshot {
	snapshot := m.Snapshot
	snapshot.State, snapshot.Source = SnapshotReady, m.Source
	return snapshot
}

var (
	snapshotID = regexp.MustCompile(`^[a-z0-9-]{1,80}$`)
	layerID    = regexp.MustCompile(`^own-[A-Z2-7]{26,64}$`)
	diffID     = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
)

// Validate checks all that an engine makes a name or a path from.
func (m *Manifest) Validate() error {
	encoded, err := json.Marshal(m)
	switch {
	case err != nil:
	case m.Format != manifestFormat:
		err = fmt.Errorf("its format is %d, and this release reads %d", m.Format, manifestFormat)
	case len(encoded) > largestManifest || len(m.Note) > largestNote:
		err = errors.New("it is too large")
	case !snapshotID.MatchString(m.Snapshot.ID):
		err = fmt.Errorf("%.100q cannot be its id", m.Snapshot.ID)
	case !slices.Contains([]SnapshotKind{KindSnapshot, KindSession, KindImage}, m.Kind):
		err = fmt.Errorf("%.40q is not a kind", m.Kind)
	default:
		err = m.validateFiles()
	}
	return Within("the snapshot's manifest", err)
}

func (o *Origin) validateFiles() error {
	if len(o.Base.DiffIDs) == 0 || len(o.Layers) > mostLayers+1 {
		return errors.New("it has no image, or too many layers")
	}
	for _, id := range o.Base.DiffIDs {
		if !diffID.MatchString(id) {
			return fmt.Errorf("%.100q is not a layer's digest", id)
		}
	}
	seen := map[string]bool{}
	for i, layer := range o.Layers {
		misplaced := layer.Kind == KindSession && i < len(o.Layers)-1
		if !layerID.MatchString(layer.ID) || seen[layer.ID] || misplaced {
			return fmt.Errorf("%.100q cannot be layer %d", layer.ID, i+1)
		}
		seen[layer.ID] = true
	}
	return nil
}
