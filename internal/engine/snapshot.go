package engine

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Snapshot is the files of a container at one moment.
type Snapshot struct {
	ID      string        `json:"id"`
	Sandbox string        `json:"sandbox"`
	State   SnapshotState `json:"state" enum:"saving,ready" doc:"Deleting one that is still saving cancels it."`
	Bytes   limits.Bytes  `json:"bytes" doc:"What it adds to the image that its session started from."`
	Created time.Time     `json:"created"`
	Expires time.Time     `json:"expires"`
	// Source is the request of the container that it was taken from.
	Source Request `json:"-"`
}

// SnapshotState says whether containers can start from a snapshot yet.
type SnapshotState string

// The states. An engine has only those that are ready.
const (
	SnapshotSaving SnapshotState = "saving"
	SnapshotReady  SnapshotState = "ready"
)

// SnapshotKind says what a snapshot is kept for.
type SnapshotKind string

// The kinds. Only the first is listed to users.
const (
	// KindSnapshot is one that a user took of a machine.
	KindSnapshot SnapshotKind = ""
	// KindSession is all the files of a session of any profile, to start it again from. The disk limit for
	// images never refuses one, and its files count against the disk budget of the container that gets them.
	KindSession SnapshotKind = "session"
	// KindImage is a built image, or a step towards one. Any of its tenant's sandboxes can start from it.
	KindImage SnapshotKind = "image"
)

// Saving says how to keep a snapshot.
type Saving struct {
	// ID has up to 80 of a-z, 0-9 and "-"; empty means a new one. It replaces the tenant's snapshot of that id.
	ID       string
	Kind     SnapshotKind
	Tenant   string
	Lifetime time.Duration
	// Config is nil to keep that of the source.
	Config *ImageConfig
	// Note is the caller's own, of up to 64 KiB.
	Note string
}

// SnapshotID is the id of the snapshot that is taken on an engine for a random token.
func SnapshotID(engineKey, token string) string { return engineKey + "-" + text.Digest(token)[:24] }

// NewManifest describes a snapshot of an origin that is taken now.
func (s *Spec) NewManifest(engineKey string, how Saving, source Request, origin Origin) (Manifest, error) {
	now := time.Now().UTC().Truncate(time.Millisecond)
	m := Manifest{Format: manifestFormat, Tenant: how.Tenant, Kind: how.Kind, Source: source, Note: how.Note}
	m.Snapshot = Snapshot{
		ID: cmp.Or(how.ID, SnapshotID(engineKey, rand.Text())), Sandbox: s.Name,
		Created: now, Expires: now.Add(how.Lifetime),
	}
	m.Origin = origin
	if how.Config != nil {
		m.Config = *how.Config
	}
	return m, m.Validate()
}

// Shows reports whether the sandbox's containers can start from a snapshot.
func (s *Spec) Shows(m *Manifest) bool {
	return (m.Kind == KindImage || m.Snapshot.Sandbox == s.Name) && !m.Expired()
}

// SnapshotID names the snapshot that a request starts from, if any: its own, or that of a built image.
func (r *Request) SnapshotID() string { return cmp.Or(r.Snapshot, imageinfo.SnapshotOf(r.Image)) }

// Admits reports whether a snapshot is of a kind that the request can name as it does.
func (r *Request) Admits(m *Manifest) bool { return r.Snapshot != "" || m.Kind == KindImage }

// SnapshotKey is where an engine keeps a tenant's snapshot.
func (h *Host) SnapshotKey(tenant, id string) string {
	return text.Digest(h.Instance, h.Deployment, tenant, id)
}

// LargestLayer bounds a new layer for a snapshot of a kind.
func (h *Host) LargestLayer(kind SnapshotKind) limits.Bytes {
	if kind == KindSession || h.ImageDisk <= 0 {
		return limits.Bytes(1 << 40)
	}
	return h.ImageDisk
}

// LayerTooLarge is the error for a layer that passes [Host.LargestLayer].
func (h *Host) LayerTooLarge(kind SnapshotKind) error {
	return fmt.Errorf("%w: the snapshot alone takes more than %v", ErrDiskFull, h.LargestLayer(kind))
}

// NotAMachine refuses a snapshot of any other container.
func (s *Spec) NotAMachine() error {
	reason := fmt.Sprintf("a snapshot needs a sandbox with profile: machine, which %q is not", s.Name)
	return &jobs.FieldError{Field: "sandbox", Reason: reason}
}

// LayerKey identifies the layer that a request names, on an image. The sandbox's variables can
// change what a compiler makes.
func (s *Spec) LayerKey(imageID string, r Request) string {
	return text.Digest(append(Assignments(s.Environment), imageID, r.Layer)...)
}
