//go:build linux

package oci

import (
	"fmt"
	"maps"
	"math"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/moby/profiles/seccomp"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// These are Docker's.
var (
	maskedPaths = []string{
		"/proc/asound", "/proc/acpi", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
		"/proc/timer_list", "/proc/timer_stats", "/proc/sched_debug", "/proc/scsi", "/sys/firmware",
		"/sys/devices/virtual/powercap",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// bundle is a lockdown as a runtime takes it, for a container whose first process is the supervisor. Binds
// come from the host. A service has the network namespace at the given path, and any other container its own.
func (s *Sandbox) bundle(
	l *engine.Lockdown, r *record, arguments []string, binds []specs.Mount, network string,
) (_ *specs.Spec, err error) {
	var capabilities []string
	names, setUID := l.Capabilities, s.setUID(r)
	if setUID != nil {
		names = slices.Concat(names, setUID.Capabilities)
	}
	for _, name := range names {
		capabilities = append(capabilities, "CAP_"+strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	b := &specs.Spec{
		Version: "1.0.2", Hostname: l.Hostname, Root: &specs.Root{Path: "root", Readonly: !l.WritableRoot},
		Process: &specs.Process{
			Args: append([]string{supervisor.Program}, arguments...), Env: r.Env, Cwd: "/",
			User: specs.User{UID: uint32(l.User.UID), GID: uint32(l.User.GID), Umask: new(uint32(0o022))},
			Capabilities: &specs.LinuxCapabilities{
				Bounding: capabilities, Permitted: capabilities, Effective: capabilities,
			},
			NoNewPrivileges: setUID == nil, ApparmorProfile: s.appArmor,
			// A core dump may be handed to a program on the host.
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_CORE"}},
		},
		Mounts: mounts(l, binds, r.Cgroup != "", network == ""),
		Linux: &specs.Linux{
			MaskedPaths: maskedPaths, ReadonlyPaths: readOnlyPaths,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace},
				{Type: specs.UTSNamespace}, {Type: specs.NetworkNamespace, Path: network},
			},
		},
	}
	if network == "" {
		b.Linux.Sysctl = map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}
		if ids := shim.IDs(); !onlyRoot() {
			b.Linux.Sysctl["net.ipv4.ping_group_range"] = fmt.Sprint("0 ", ids.GIDs-1)
		}
		maps.Copy(b.Linux.Sysctl, l.Sysctls)
	}
	if confinesRoot(l) {
		b.Linux.ReadonlyPaths = []string{"/proc"}
	}
	if l.LargestFile > 0 {
		addRlimit(b, "RLIMIT_FSIZE", int64(l.LargestFile))
	}
	budget := l.Budget
	budget.PIDs += supervisor.ExtraPIDs
	if r.Cgroup == "" {
		limitWithoutCgroup(b, budget)
	} else {
		s.limitByCgroup(b, budget, r.Cgroup)
	}
	if setUID != nil {
		b.Linux.Seccomp, err = seccomp.LoadProfile(setUID.Profile, b)
		return b, err
	}
	b.Linux.Seccomp, err = seccomp.GetDefaultProfile(b)
	if err != nil {
		return nil, err
	}
	// The supervisor refuses the calls of 32-bit programs anyway, and their tables are most of the filter's cost.
	b.Linux.Seccomp.Architectures = nil
	return b, nil
}

// setUID is nil but for a machine. gVisor loads no profile, and a machine with one user has no other to become.
func (s *Sandbox) setUID(r *record) *engine.SetUID {
	if r.Supervisor.Machine == nil || s.runtime.gVisor() || onlyRoot() {
		return nil
	}
	return engine.NewSetUID(true) // its only links are loopback and its own router
}

// confinesRoot reports whether jobs are their container's root only for want of another user. They then own
// /proc and /dev, which must be read-only if the container is to be reused.
func confinesRoot(l *engine.Lockdown) bool {
	return onlyRoot() && !l.WritableRoot && len(l.Capabilities) == 0
}

func addRlimit(b *specs.Spec, name string, limit int64) {
	rlimit := specs.POSIXRlimit{Type: name, Soft: uint64(limit), Hard: uint64(limit)}
	b.Process.Rlimits = append(b.Process.Rlimits, rlimit)
}

func (s *Sandbox) limitByCgroup(b *specs.Spec, budget limits.Budget, c cgroup) {
	const period = 100_000
	memory, pids := int64(budget.Memory), budget.PIDs
	if s.runtime.gVisor() {
		addRlimit(b, "RLIMIT_NPROC", pids)
		memory, pids = memory+int64(engine.GVisorMemory), engine.GVisorPIDs(pids, goruntime.NumCPU())
	}
	resources := &specs.LinuxResources{
		Memory: &specs.LinuxMemory{Limit: &memory}, Pids: &specs.LinuxPids{Limit: &pids},
		// The runtime adds the few that every container has.
		Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
	}
	if s.controllers.swap {
		resources.Memory.Swap = &memory // memory and swap together, so no swap
	} else if !unified() {
		resources.Memory.Swappiness = new(uint64(0))
	}
	if cpus := min(budget.CPU, float64(goruntime.NumCPU())); cpus > 0 {
		resources.CPU = &specs.LinuxCPU{Quota: new(int64(cpus * period)), Period: new(uint64(period))}
	}
	b.Linux.CgroupsPath, b.Linux.Resources = string(c), resources
	if unified() { // or the supervisor would read the host's counters as its own
		b.Linux.Namespaces = append(b.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
}

// limitWithoutCgroup bounds processes by RLIMIT_NPROC, which the kernel counts for each user of each user
// namespace. So the container gets one of its own, to which the shim gives the same ids.
func limitWithoutCgroup(b *specs.Spec, budget limits.Budget) {
	own := unix.Rlimit{Max: math.MaxInt64}
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &own)
	addRlimit(b, "RLIMIT_NPROC", int64(min(uint64(budget.PIDs), own.Max)))
	b.Linux.Namespaces = append(b.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
}

func mounts(l *engine.Lockdown, binds []specs.Mount, cgroups, ownNetwork bool) []specs.Mount {
	mount := func(kind, target, options string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: target, Options: strings.Split(options, ",")}
	}
	const inert = "nosuid,noexec,nodev"
	terminals := "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"
	devices := "nosuid,strictatime,mode=755,size=65536k"
	if !onlyRoot() {
		terminals += ",gid=5"
	} else if confinesRoot(l) {
		devices, terminals = devices+",ro", terminals+",ro"
	}
	// An image's volumes come first, so that ours cover them wherever their links lead.
	var all, last []specs.Mount
	for _, target := range slices.Sorted(maps.Keys(l.Scratch)) {
		if scratch := mount("tmpfs", target, l.Scratch[target]); strings.HasPrefix(l.Scratch[target], "ro") {
			last = append(last, scratch)
		} else {
			all = append(all, scratch)
		}
	}
	all = append(all,
		mount("proc", "/proc", inert),
		mount("tmpfs", "/dev", devices),
		mount("devpts", "/dev/pts", terminals),
		mount("mqueue", "/dev/mqueue", inert),
		mount("tmpfs", "/dev/shm", fmt.Sprintf("%s,mode=1777,size=%d", inert, l.ShmBytes)),
	)
	if cgroups || ownNetwork { // only the user namespace that made a network's may mount its sysfs
		all = append(all, mount("sysfs", "/sys", inert+",ro"))
	}
	if cgroups {
		all = append(all, mount("cgroup", cgroupRoot, inert+",ro"))
	}
	return slices.Concat(all, binds, last)
}

// bind mounts a file or folder of the host, without the mounts below it.
func bind(source, target string, writable bool) specs.Mount {
	m := specs.Mount{Type: "bind", Source: source, Destination: target}
	m.Options = []string{"bind", "private", "nosuid", "nodev"}
	if !writable {
		m.Options = append(m.Options, "ro")
	}
	return m
}
