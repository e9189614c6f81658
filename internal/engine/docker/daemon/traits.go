package daemon

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"
)

// Traits are the ways in which an engine differs from a default Docker.
type Traits struct {
	Podman bool
	// Rootless is set if a container's root is the user who runs the engine.
	Rootless bool
	// Remapped is set if a container's user ids are not the host's, as with Rootless.
	Remapped bool
	// Snap is Ubuntu's confined package of Docker.
	Snap bool
	// SELinux is set if the engine gives each container a label of its own.
	SELinux bool
	// Seccomp says how to get system calls filtered.
	Seccomp Seccomp
	// OwnSeccomp is set if the engine's default profile is a file of its operator's.
	OwnSeccomp bool
}

// Seccomp is the state of an engine's system call filter.
type Seccomp int

// The states of an engine's filter.
const (
	SeccompByDefault Seccomp = iota
	// SeccompOnRequest means no filter unless a container asks for the built-in profile.
	SeccompOnRequest
	SeccompUnavailable
)

// builtinSeccompAPI came with Docker 23, the first to know "seccomp=builtin".
const builtinSeccompAPI = "1.42"

func (e *Engine) identify(ctx context.Context) (err error) {
	e.System, err = e.Info(ctx)
	if err != nil {
		return err
	}
	version, err := e.ServerVersion(ctx)
	if err != nil {
		return err
	}
	e.Traits = traitsOf(&e.System, &version)
	if e.Podman {
		return e.readPodmanControllers(ctx)
	}
	return nil
}

func traitsOf(info *system.Info, version *types.Version) Traits {
	option := func(name string) (settings string, found bool) {
		for _, option := range info.SecurityOptions {
			if first, rest, _ := strings.Cut(option, ","); first == "name="+name {
				return rest, true
			}
		}
		return "", false
	}
	_, rootless := option("rootless")
	_, remapped := option("userns")
	_, selinux := option("selinux")
	traits := Traits{
		Podman: slices.ContainsFunc(version.Components, func(part types.ComponentVersion) bool {
			return part.Name == "Podman Engine"
		}),
		Rootless: rootless, Remapped: rootless || remapped, Snap: strings.HasPrefix(info.DockerRootDir, "/var/snap/"),
		SELinux: selinux,
	}
	switch profile, built := option("seccomp"); {
	case built && profile != "profile=unconfined":
		traits.Seccomp = SeccompByDefault
		traits.OwnSeccomp = profile != "profile=default" && profile != "profile=builtin"
	case built && !traits.Podman && versions.GreaterThanOrEqualTo(version.APIVersion, builtinSeccompAPI):
		traits.Seccomp = SeccompOnRequest
	default:
		traits.Seccomp = SeccompUnavailable
	}
	return traits
}

// GVisor reports whether a runtime is gVisor. An empty name means the engine's default.
func (e *Engine) GVisor(runtime string) bool {
	runtime = cmp.Or(runtime, e.System.DefaultRuntime)
	registered := e.System.Runtimes[runtime]
	return strings.Contains(runtime+" "+path.Base(registered.Path)+" "+registered.Type, "runsc")
}

// Plain reports whether containers of a runtime are Docker's, run by runc with no SELinux.
func (e *Engine) Plain(runtime string) bool {
	return !e.Podman && !e.SELinux && !e.GVisor(runtime) && cmp.Or(runtime, e.System.DefaultRuntime) == "runc"
}

// BindsOwnFiles reports whether a bind mount is known to reach the daemon's own files. Products for
// desktops rewrite its path.
func (e *Engine) BindsOwnFiles() bool {
	system := e.System.OperatingSystem
	return !e.Remapped && !e.Snap && !strings.Contains(system, "Desktop") && !strings.Contains(system, "OrbStack")
}

// ContainerdStore reports whether Docker keeps its images in containerd, as it does by default from 29.
func (e *Engine) ContainerdStore() bool {
	return slices.Contains(e.System.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
}

// Foreign reports whether an image of the given architecture would need an emulator.
func (e *Engine) Foreign(architecture string) bool {
	native := strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace
	return architecture != "" && native(architecture) != native(e.System.Architecture)
}

// RuntimeFlag returns the value of a flag in a runtime's configured arguments: "true" if the flag
// has no value, or "" if it is absent.
func (e *Engine) RuntimeFlag(runtime, flag string) (value string) {
	args := e.System.Runtimes[cmp.Or(runtime, e.System.DefaultRuntime)].Args
	for i, arg := range args {
		name, given, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case name != flag || !strings.HasPrefix(arg, "-"):
		case joined:
			value = given
		case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			value = args[i+1]
		default:
			value = "true"
		}
	}
	return value
}
