package docker

import (
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"

	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/limits"
)

// blueprint is everything that Docker needs to create a container.
type blueprint struct {
	config   container.Config
	host     container.HostConfig
	networks network.NetworkingConfig
	// internal is set if the container's first network has no way out.
	internal bool
	// labels add to those of every container.
	labels map[string]string
}

// lockdown is the configuration of a container that has no more than any other.
func lockdown(image *images.Image, user engine.Account, budget limits.Budget, info *system.Info) *blueprint {
	return newBlueprint(engine.NewLockdown(user, budget, image.Volumes), image, info)
}

// newBlueprint puts a lockdown in Docker's terms.
func newBlueprint(l *engine.Lockdown, image *images.Image, info *system.Info) *blueprint {
	budget := l.Budget
	b := &blueprint{
		config: container.Config{
			Image:    image.ID,
			User:     l.User.String(),
			Hostname: l.Hostname,
			// An image's health check would start processes of its own.
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		},
		host: container.HostConfig{
			CapDrop: []string{"ALL"},
			CapAdd:  l.Capabilities,
			// Stops set-uid programs from gaining privileges.
			SecurityOpt:    []string{"no-new-privileges"},
			ReadonlyRootfs: !l.WritableRoot,
			NetworkMode:    network.NetworkNone,
			IpcMode:        container.IPCModePrivate,
			// An engine-wide init would displace the supervisor from PID 1, the only process that
			// jobs cannot kill.
			Init: new(false),
			// The default driver would copy all output to the host's disk.
			LogConfig: container.LogConfig{Type: "none"},
			Tmpfs:     l.Scratch,
			ShmSize:   int64(l.ShmBytes),
			Sysctls:   l.Sysctls,
			Resources: container.Resources{
				Memory:     int64(budget.Memory),
				MemorySwap: int64(budget.Memory), // memory and swap together, so no swap
				PidsLimit:  new(budget.PIDs),
				// Docker refuses a cap above its number of CPUs.
				NanoCPUs: int64(min(budget.CPU, float64(info.NCPU)) * float64(time.Second)),
				// A core dump may be handed to a program on the host.
				Ulimits: []*container.Ulimit{{Name: "core"}},
			},
		},
	}
	if largest := int64(l.LargestFile); largest > 0 {
		b.host.Ulimits = append(b.host.Ulimits, &container.Ulimit{Name: "fsize", Soft: largest, Hard: largest})
	}
	if info.CgroupVersion == "2" {
		// Some engines default to the host's cgroup namespace, where the supervisor would read the
		// host's counters as its own.
		b.host.CgroupnsMode = container.CgroupnsModePrivate
	}
	if !info.SwapLimit {
		b.host.MemorySwap = -1
		if info.CgroupVersion != "2" {
			b.host.MemorySwappiness = new(int64(0))
		}
	}
	return b
}

// runAttached makes command the container's PID 1, with its stdin attached to the worker. When that
// stream closes, the command exits and the container is auto-removed, even if the worker was
// killed.
func (b *blueprint) runAttached(command []string) {
	b.config.Entrypoint, b.config.Cmd, b.config.WorkingDir = command[:1], command[1:], "/"
	b.config.OpenStdin, b.config.StdinOnce = true, true
	b.config.AttachStdin, b.config.AttachStdout, b.config.AttachStderr = true, true, true
	b.host.AutoRemove = true
}
