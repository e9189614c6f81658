package docker

import (
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"
)

// allowSetUID lets a machine's set-uid programs work, if the engine can. Its networks must be set.
func (t *topology) allowSetUID(b *blueprint) {
	// Podman takes a profile only as a path on its host, and gVisor loads none. Nor may ours replace an operator's.
	if e := t.engine; e.Podman || e.GVisor(t.spec.Runtime) || e.OwnSeccomp || setsOwnSecurity(t.spec.DockerOptions) {
		return
	}
	// On an internal bridge, raw frames would reach the host; on a named network, other scopes.
	setUID := engine.NewSetUID(!b.internal && t.spec.Network.Name == "")
	if setUID == nil {
		return
	}
	b.host.SecurityOpt = []string{"seccomp=" + setUID.Profile}
	b.host.CapAdd = slices.Concat(b.host.CapAdd, setUID.Capabilities)
}

func setsOwnSecurity(options map[string]any) bool {
	fields := []string{"securityopt", "capadd", "capdrop", "privileged", "networkmode", "runtime"}
	for name := range options {
		if slices.Contains(fields, strings.ToLower(name)) {
			return true
		}
	}
	return false
}
