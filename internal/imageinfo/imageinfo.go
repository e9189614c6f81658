// Package imageinfo holds the image names and pull states that producers and workers share. It does
// not import Docker.
package imageinfo

import "github.com/distribution/reference"

// State is the state of an image's pull on a worker.
type State string

// The states.
const (
	Queued      State = "queued"
	Pulling     State = "pulling"
	RateLimited State = "rate_limited"
	Ready       State = "ready"
	Failed      State = "failed"
)

// Pending reports whether the state will change by itself.
func (s State) Pending() bool { return s != Ready && s != Failed }

// ImageStatus is one image on one worker.
type ImageStatus struct {
	Image  string `json:"image"`
	Worker string `json:"worker,omitempty"`
	State  State  `json:"state" enum:"queued,pulling,rate_limited,ready,failed"`
	// Error says why a pull failed, or what the registry said of its limit.
	Error string `json:"error,omitempty"`
	// Bytes includes the layers that it shares with other images.
	Bytes int64 `json:"bytes,omitzero"`
}

// Canonical spells a name as the engine lists it, so that "docker.io/x/y" and
// "x/y:latest" are one. A name that is not valid stays as it is.
func Canonical(name string) string {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return name
	}
	return reference.FamiliarString(named)
}

// Spellings lists the usual ways to write a canonical name.
func Spellings(name string) []string {
	if named, err := reference.ParseDockerRef(name); err == nil {
		return []string{name, named.String()}
	}
	return []string{name}
}

// Validate returns an error if name is not a valid image reference.
func Validate(name string) error {
	_, err := reference.ParseDockerRef(name)
	return err
}
