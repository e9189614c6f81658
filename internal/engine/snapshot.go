package engine

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

// NewSnapshot describes a snapshot that is taken now, but for its size.
func (s *Spec) NewSnapshot(engineKey string, lifetime time.Duration) Snapshot {
	now := time.Now().UTC().Truncate(time.Millisecond)
	id := engineKey + "-" + text.Digest(rand.Text())[:24]
	return Snapshot{ID: id, Sandbox: s.Name, Created: now, Expires: now.Add(lifetime)}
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
