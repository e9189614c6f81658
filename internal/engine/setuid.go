package engine

import "github.com/sandq/sandq/internal/supervisor/wire"

// SetUID is what a machine needs for sudo and other set-uid programs to work. They rule out no-new-privileges,
// without which the supervisor can add no seccomp filter. So the engine loads one that has all the rules.
type SetUID struct {
	// Profile takes the place of the engine's seccomp profile. It is in Docker's form.
	Profile string
	// Capabilities add to a machine's. Two are safe only under Profile, and the last is the supervisor's alone.
	Capabilities []string
}

// NewSetUID returns nil on a worker that cannot make the profile. rawFrames allows packet sockets, with which
// root could reach whatever is on its link, whatever its routes.
func NewSetUID(rawFrames bool) *SetUID {
	profile := machineProfile(rawFrames)
	if profile == "" {
		return nil
	}
	return &SetUID{Profile: profile, Capabilities: []string{"NET_RAW", "MKNOD", wire.OwnCapability}}
}
