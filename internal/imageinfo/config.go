package imageinfo

import (
	"strings"
	"time"
)

// Config is what an image says of how to run it. Its JSON is that of "config" in an image's own configuration.
type Config struct {
	User       string   `json:",omitempty"`
	WorkingDir string   `json:",omitempty"`
	Env        []string `json:",omitempty"`
	Entrypoint []string `json:",omitempty"`
	Cmd        []string `json:",omitempty"`

	Volumes      map[string]struct{} `json:",omitempty"`
	ExposedPorts map[string]struct{} `json:",omitempty"`
	Labels       map[string]string   `json:",omitempty"`
	StopSignal   string              `json:",omitempty"`
	Healthcheck  *Healthcheck        `json:",omitempty"`

	// Shell and OnBuild matter only to a build that starts from the image.
	Shell   []string `json:",omitempty"`
	OnBuild []string `json:",omitempty"`
}

// Healthcheck is an image's HEALTHCHECK.
type Healthcheck struct {
	// Test is {"NONE"}, {"CMD", program, arguments…} or {"CMD-SHELL", text}.
	Test          []string      `json:",omitempty"`
	Interval      time.Duration `json:",omitempty"`
	Timeout       time.Duration `json:",omitempty"`
	StartPeriod   time.Duration `json:",omitempty"`
	StartInterval time.Duration `json:",omitempty"`
	Retries       int           `json:",omitempty"`
}

// Description is an image as its engine has it.
type Description struct {
	// ID changes whenever the image's content does.
	ID string `json:"id"`
	// Architecture is, for example, "amd64".
	Architecture string `json:"architecture"`
	Config       Config `json:"config"`
}

const builtPrefix = "sandq-built:"

// Built is the name of a built image, whose files are in the snapshot with this id.
func Built(snapshot string) string { return builtPrefix + snapshot }

// SnapshotOf returns the id of the snapshot behind a built image's name. It is empty for any other name.
func SnapshotOf(image string) string {
	if id, found := strings.CutPrefix(image, builtPrefix); found {
		return id
	}
	return ""
}
