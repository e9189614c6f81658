package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// version is set for releases, with
// -ldflags "-X github.com/sandq/sandq/internal/cli.version=v1.2.3".
var version string

// Version is the release, or else what Go recorded of the source: the version
// that "go install" fetched, or one made from the checkout's commit.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// VersionCommand is "sandq version".
type VersionCommand struct {
	JSON bool `name:"json" help:"Print it as a JSON object."`
}

type build struct {
	Version string `json:"version"`
	// Commit is empty if the source was not a git checkout.
	Commit   string `json:"commit,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Run prints one line.
func (c *VersionCommand) Run(app *App) error {
	built := build{Version: Version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				built.Commit = setting.Value
			case "vcs.modified":
				built.Modified = setting.Value == "true"
			}
		}
	}
	if c.JSON {
		return app.PrintJSON(built)
	}
	var details []string
	if built.Commit != "" {
		details = append(details, fmt.Sprintf("commit %.12s", built.Commit))
	}
	if built.Modified {
		details = append(details, "with uncommitted changes")
	}
	details = append(details, built.Go, built.Platform)
	_, err := fmt.Fprintf(app.Stdout, "%s %s (%s)\n", app.Name, built.Version, strings.Join(details, ", "))
	return err
}
