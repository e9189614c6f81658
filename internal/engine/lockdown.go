package engine

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Lockdown is what a container is allowed, on every engine. Beyond it, a container has its own
// namespaces, no swap, no core dumps, no way to gain privileges, and Docker's default devices, masked
// paths, seccomp filter and AppArmor profile. For a machine, an engine adds [SetUID] if it can.
type Lockdown struct {
	User Account
	// Budget gives its CPU, memory and pids.
	Budget       limits.Budget
	WritableRoot bool
	// Capabilities are all that it has, named as in cap_add.
	Capabilities []string
	// Scratch has the options of each tmpfs, by its path. Their pages count as memory.
	Scratch  map[string]string
	ShmBytes limits.Bytes
	// LargestFile is zero for no limit.
	LargestFile limits.Bytes
	Hostname    string
	Sysctls     map[string]string
}

// StreamUser brings a supervisor a new stream. It is no job's, so that only root in a machine could signal or
// inspect its process.
var StreamUser = Account{UID: 65533, GID: 65533}

// machineCapabilities are among those of "docker run". Package managers need them, and servers such as sshd
// to confine themselves, and the supervisor to kill any user's processes.
var machineCapabilities = []string{
	"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETUID", "SETGID", "KILL",
	"SYS_CHROOT", "SETFCAP", "SETPCAP", "NET_BIND_SERVICE",
}

// NewLockdown is what every container starts from, whatever its role. It covers the image's volumes,
// which would be unlimited space on the host's disk.
func NewLockdown(user Account, budget limits.Budget, volumes []string) *Lockdown {
	l := &Lockdown{User: user, Budget: budget, Scratch: map[string]string{}, ShmBytes: budget.Scratch}
	l.scratch(budget.Scratch, Account{}, append([]string{"/tmp"}, volumes...)...)
	return l
}

func (l *Lockdown) scratch(size limits.Bytes, owner Account, paths ...string) {
	inodes := max(4096, size/(4*limits.KiB))
	for _, folder := range paths {
		l.Scratch[path.Join("/", folder)] = fmt.Sprintf(
			"rw,exec,nosuid,nodev,size=%d,nr_inodes=%d,mode=1777,uid=%d,gid=%d", size, inodes, owner.UID, owner.GID)
	}
}

// JobLockdown is for a container that runs steps, with the operator's exceptions unless it is a
// compiler's. user is the jobs' unless the spec names one.
func (s *Spec) JobLockdown(r Request, volumes []string, user Account) *Lockdown {
	l := NewLockdown(Nobody, r.Budget, volumes)
	l.scratch(cmp.Or(s.HomeBytes, r.Budget.Scratch), Account{}, path.Dir(supervisor.HomeFolder))
	l.ShmBytes, l.Hostname = cmp.Or(s.ShmBytes, r.Budget.Scratch), supervisor.Hostname
	// A port in TIME_WAIT would fail the next job's bind.
	l.Sysctls = map[string]string{"net.ipv4.tcp_max_tw_buckets": "0"}
	if r.Compiler {
		return l
	}
	l.User, l.WritableRoot, l.Capabilities = user, s.WritableRoot, s.capabilities()
	if named, set := ParseAccount(s.User); set {
		l.User = named
	}
	if s.Workspace != nil {
		maps.DeleteFunc(l.Scratch, func(folder, _ string) bool { return InWorkspace(folder) })
	}
	if s.Machine {
		clear(l.Scratch)
		// The supervisor runs as root, to switch to each job's user.
		l.User, l.WritableRoot = Account{}, true
		// One fallocate could fill the disk before the watch on it noticed.
		l.LargestFile = r.Budget.Disk
	}
	return l
}

func (s *Spec) capabilities() []string {
	changesUser := func(name string) bool { return strings.TrimPrefix(strings.ToUpper(name), "CAP_") == "SETUID" }
	switch {
	case s.Machine:
		return slices.Concat(machineCapabilities, s.CapAdd)
	case slices.ContainsFunc(s.CapAdd, changesUser): // without KILL, another user's process would survive its timeout
		return append(slices.Clone(s.CapAdd), "KILL")
	}
	return s.CapAdd
}

// InWorkspace reports whether a container's path is the workspace's, or below it.
func InWorkspace(name string) bool { return strings.HasPrefix(name+"/", supervisor.Workspace+"/") }

// WritableScratch lists those of a container's tmpfs mounts that a scrub must empty.
func WritableScratch(scratch map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(scratch)), func(folder string) bool {
		return !strings.Contains(scratch[folder], "mode=1777")
	})
}

// SupervisorConfig describes a container that runs steps, but for its mounts. The image's user and
// folder, and the container's env, count only for a machine.
func (s *Spec) SupervisorConfig(r Request, cpus int, imageUser, imageFolder string, env []string) supervisor.Config {
	config := supervisor.Config{
		Workspace: s.Workspace != nil && !r.Compiler, Reusable: r.Compiler || s.Scrubbable(),
		Zygote: !r.Compiler, Preload: s.Preload, CPUs: min(r.Budget.CPU, float64(cpus)), Memory: r.Budget.Memory,
	}
	if s.Machine && !r.Compiler {
		config.Zygote, config.OwnStack = false, true
		config.Machine = &supervisor.Machine{
			User: cmp.Or(s.User, imageUser), Dir: imageFolder, Home: byName(env)["HOME"],
		}
	}
	return config
}

// Footprint is the memory that the request's containers may use together, if each adds the overhead.
func (s *Spec) Footprint(r Request, overhead limits.Bytes) limits.Bytes {
	total := r.Budget.Memory + overhead
	if r.Compiler {
		return total
	}
	for i := range s.Services {
		total += s.Services[i].Budget.Memory + overhead
	}
	return total
}

// GVisorMemory is added to a container's memory for gVisor's kernel, which shares its cgroup.
const GVisorMemory = 32 * limits.MiB

// GVisorPIDs is the cgroup's limit for a container of that many pids: gVisor crashes if it cannot start
// a thread. RLIMIT_NPROC, which gVisor counts for each container, enforces the budget instead.
func GVisorPIDs(pids int64, cpus int) int64 {
	const own, eachCPU, eachPID = 64, 4, 4
	return pids*eachPID + own + int64(cpus)*eachCPU
}

// ForeignImage refuses an image that the engine's host can neither run nor emulate. The supervisor is
// native and would start, and every job would then fail as if by its own fault.
func ForeignImage(name, architecture, native string) error {
	return &jobs.FieldError{Field: "image", Reason: fmt.Sprintf(
		"%s is for %s, which the engine (%s) cannot run: use an engine of that architecture, "+
			"or install QEMU's binfmt emulators on its host", name, architecture, native)}
}

// Within prefixes an error with the part of the sandbox that it is about.
func Within(part string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", part, err)
}
