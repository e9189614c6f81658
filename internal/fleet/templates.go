package fleet

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// MaxTemplates bounds one tenant's templates. A large set of tasks has an image for each.
const MaxTemplates = 100_000

// ErrTooManyTemplates means that the tenant must delete some first.
var ErrTooManyTemplates error = &jobs.FieldError{
	Field: "name", Reason: fmt.Sprintf("a tenant has at most %d templates; delete some", MaxTemplates),
}

// Template is a tenant's name for what sessions start from: an image or a snapshot.
type Template struct {
	Name    string        `json:"name"`
	Sandbox string        `json:"sandbox"`
	Image   string        `json:"image,omitempty"`
	Budget  limits.Budget `json:"budget,omitzero"`
	Start   StartCommand  `json:"start,omitzero"`
	// Snapshot is an id, and Source the name of the session that it was taken of.
	Snapshot string    `json:"snapshot,omitempty"`
	Source   string    `json:"source,omitempty"`
	Created  time.Time `json:"created"`
	// Expires is zero for a template that lasts until it is deleted.
	Expires time.Time `json:"expires,omitzero"`
}

// StartCommand is what a session runs as it begins, and a command that succeeds once it is ready. Either may be empty.
type StartCommand struct {
	Command string `json:"command,omitzero"`
	Ready   string `json:"ready,omitzero"`
}

// Expired reports whether the template has ended with its snapshot.
func (t *Template) Expired() bool { return !t.Expires.IsZero() && t.Expires.Before(time.Now()) }

// Built reports whether the template is a tag: the name of a built image.
func (t *Template) Built() bool { return imageinfo.SnapshotOf(t.Image) != "" }

// TagName is the name of the template that holds a tag.
func TagName(tag string) string { return strings.TrimSuffix(tag, ":latest") }

// Tagged returns the built image that has this name among a tenant's templates, or else the name as it is.
func Tagged(image string, find func(name string) (Template, error)) (string, error) {
	if image == "" || imageinfo.SnapshotOf(image) != "" {
		return image, nil
	}
	switch template, err := find(TagName(image)); {
	case err == nil && template.Built():
		return template.Image, nil
	case errors.Is(err, ErrNotFound):
		return image, nil
	default:
		return image, err
	}
}
