package docker

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
)

// adapt adjusts a blueprint for this engine, so that the container behaves as it would on a default Docker.
func (b *blueprint) adapt(e *daemon.Engine) {
	asksSeccomp := slices.ContainsFunc(b.host.SecurityOpt, func(option string) bool {
		return strings.HasPrefix(option, "seccomp")
	})
	if e.Seccomp == daemon.SeccompOnRequest && !asksSeccomp {
		b.host.SecurityOpt = append(b.host.SecurityOpt, "seccomp=builtin")
	}
	if e.Podman {
		b.adaptToPodman()
	}
	if e.GVisor(b.host.Runtime) {
		b.adaptToGVisor(e.System.NCPU)
	}
}

func (b *blueprint) adaptToPodman() {
	b.config.StopTimeout = new(0)                       // or a forced removal would send SIGTERM and wait ten seconds
	b.host.Tmpfs = maps.Collect(maps.All(b.host.Tmpfs)) // docker_options may have made it nil
	if b.host.ReadonlyRootfs {
		// Podman would mount these writable, with no bound but memory.
		for _, folder := range []string{"/run", "/var/tmp"} {
			b.host.Tmpfs[folder] = cmp.Or(b.host.Tmpfs[folder], "ro,size=4096")
		}
	}
	for folder, options := range b.host.Tmpfs {
		b.host.Tmpfs[folder] = podmanTmpfs(options)
	}
	if b.internal {
		// Podman leaves link-local IPv6 on, and the host's end of the bridge has such an address.
		b.host.Sysctls = maps.Collect(maps.All(b.host.Sysctls))
		b.host.Sysctls["net.ipv6.conf.eth0.disable_ipv6"] = "1"
	}
}

// podmanTmpfs rewrites the options that Podman refuses. Without nr_inodes, the
// memory budget still bounds the number of files.
func podmanTmpfs(options string) string {
	kept := []string{"notmpcopyup"} // by default it would start with the image's files
	for option := range strings.SplitSeq(options, ",") {
		switch name, value, _ := strings.Cut(option, "="); {
		case name == "uid" && value != "0":
			kept = append(kept, "U") // owned by the container's user
		case !slices.Contains([]string{"", "uid", "gid", "nr_inodes"}, name):
			kept = append(kept, option)
		}
	}
	return strings.Join(kept, ",")
}

// adaptToGVisor raises the cgroup's limits by gVisor's overhead. The pids limit is enforced inside
// instead, by RLIMIT_NPROC, which gVisor counts per container.
func (b *blueprint) adaptToGVisor(cpus int) {
	if b.host.Memory > 0 {
		b.host.Memory += int64(engine.GVisorMemory)
	}
	if b.host.MemorySwap > 0 {
		b.host.MemorySwap += int64(engine.GVisorMemory)
	}
	if limit := b.host.PidsLimit; limit != nil && *limit > 0 {
		b.host.PidsLimit = new(engine.GVisorPIDs(*limit, cpus))
		if !slices.ContainsFunc(b.host.Ulimits, func(own *container.Ulimit) bool { return own.Name == "nproc" }) {
			b.host.Ulimits = append(b.host.Ulimits, &container.Ulimit{Name: "nproc", Soft: *limit, Hard: *limit})
		}
	}
}
