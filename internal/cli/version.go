package cli

import "runtime/debug"

// version is set for releases, with
// -ldflags "-X github.com/sandq/sandq/internal/cli.version=v1.2.3".
var version string

// Version is the release, or else what Go recorded of the source.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
