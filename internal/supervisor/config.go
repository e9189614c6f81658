package supervisor

import (
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

const (
	// ExtraPIDs is what a container needs above its budget, so that the supervisor's threads count as one.
	ExtraPIDs = wire.Threads - 1
	// openFiles is below the hard limit of any engine, rootless ones included.
	openFiles = 16384
	// maxThreads is the thread count for maths libraries in a container without a CPU cap: one for
	// each core of a large host would use up the pids budget.
	maxThreads = 8
)

// Config describes the container to its supervisor.
type Config struct {
	// Mounts lists every writable mount but the workspace. The supervisor finds those that the engine adds.
	Mounts []string
	// Workspace makes steps start in the mounted workspace.
	Workspace bool
	// CPUs is the container's cap; zero means none.
	CPUs float64
	// Memory is the container's limit.
	Memory limits.Bytes
	// WatchMemory has the supervisor enforce Memory, since no cgroup does.
	WatchMemory bool `json:",omitzero"`
	// Reusable is false if a scrub could not reach all that a job can change.
	Reusable bool
	// Zygote starts the Python zygote ahead of the first step that needs it.
	Zygote bool
	// Preload lists modules to import besides the usual ones.
	Preload []string
	// OwnStack and OwnOpenFiles keep the supervisor from changing the container's stack and
	// open-file rlimits.
	OwnStack, OwnOpenFiles bool
	// OwnSeccomp says that the operator has replaced the engine's default profile.
	OwnSeccomp bool
	// Machine is set for a container that runs its image as it is. The supervisor must then be root.
	Machine *Machine
	// ProxyVariables names those that lead jobs to the proxy. With none, the supervisor does not listen for it.
	ProxyVariables []string `json:"-"`
}

// Machine holds the image's settings for starting programs.
type Machine struct {
	// User is as in a Dockerfile; empty means root.
	User string
	// Dir is made if need be; empty means the usual folder of jobs.
	Dir string
	// Home is empty unless the image sets HOME.
	Home string
}

// folder is where steps start, unless they have one of their own.
func (c *Config) folder() string {
	switch {
	case c.Workspace:
		return Workspace
	case c.Machine != nil && c.Machine.Dir != "":
		return path.Join("/", c.Machine.Dir)
	default:
		return wire.JobFolder
	}
}

func (c *Config) encode() []byte {
	config := wire.Config{
		Mounts: c.Mounts, Preload: c.Preload, Reusable: c.Reusable, Zygote: c.Zygote, OwnSeccomp: c.OwnSeccomp,
		SpareMemory: c.Memory >= 256*limits.MiB, MilliCPUs: int64(c.CPUs * 1000), Folder: c.folder(),
		ProxyVariables: c.ProxyVariables,
	}
	if c.Machine != nil {
		config.Machine, config.User, config.Home, config.Reusable = true, c.Machine.User, c.Machine.Home, false
	}
	if c.WatchMemory {
		config.WatchedMemory = int64(c.Memory)
	}
	if !c.OwnStack {
		config.StackBytes = int64(c.Memory / limits.MiB * limits.MiB)
	}
	if !c.OwnOpenFiles {
		config.OpenFiles = openFiles
	}
	return wire.Encode(&config)
}

// Env is the environment that every step starts from.
func Env(cpus float64, memory limits.Bytes) []string {
	threads := maxThreads
	if cpus > 0 {
		threads = int(math.Ceil(cpus))
	}
	// Heap limit for Go and Node. The rest of the budget is for the runtime's own code and stacks,
	// the job's files and the supervisor.
	heap := strconv.FormatInt(int64(max(memory*3/4, memory-128*limits.MiB)/limits.MiB), 10)
	env := []string{
		"HOME=" + HomeFolder, "USER=sandq", "LOGNAME=sandq", "LANG=C.UTF-8",
		"PYTHONHASHSEED=0",   // forks share one seed anyway, and a fixed one makes verdicts reproducible
		"PYTHONUNBUFFERED=1", // what a killed program printed is kept; see python/_sandq/printing.py
		// A .pyc file notes its source's time in whole seconds, so after a quick edit the old code would run.
		"PYTHONDONTWRITEBYTECODE=1",
		// A garbage collector that does not know the memory limit lets the heap grow into an OOM kill.
		"GOMEMLIMIT=" + heap + "MiB", "NODE_OPTIONS=--max-old-space-size=" + heap,
		"SANDQ_MEMORY_BYTES=" + strconv.FormatInt(int64(memory), 10),
	}
	for _, name := range []string{
		"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "GOMAXPROCS",
	} {
		env = append(env, name+"="+strconv.Itoa(threads))
	}
	return env
}

// MachineEnv is [Env] without the variables that a machine takes from its image.
func MachineEnv(cpus float64, memory limits.Bytes) []string {
	return slices.DeleteFunc(Env(cpus, memory), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains([]string{"HOME", "USER", "LOGNAME", "LANG"}, name) ||
			(strings.HasPrefix(name, "PYTHON") && name != "PYTHONUNBUFFERED")
	})
}

// Abilities says which optimizations and measurements work in a container, and why any do not.
type Abilities wire.Abilities

// String is one line for an operator.
func (a Abilities) String() string {
	parts := []string{"Python jobs are forked from " + a.Python, "batch containers are reused"}
	if a.NoFork != "" {
		parts[0] = "Python jobs are not forked (" + a.NoFork + ")"
	}
	if a.NoReuse != "" {
		parts[1] = "batch containers are not reused (" + a.NoReuse + ")"
	}
	if a.NoLoadFreeClock != "" {
		parts = append(parts, "run time includes waiting for a CPU ("+a.NoLoadFreeClock+")")
	}
	if a.NoOOMCounter != "" {
		parts = append(parts, "only the death of a whole container is seen as out_of_memory ("+a.NoOOMCounter+")")
	}
	return strings.Join(parts, "; ")
}
