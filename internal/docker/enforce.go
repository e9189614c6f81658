package docker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/system"

	"github.com/sandq/sandq/internal/text/suggest"
)

// enforceable refuses an engine that would drop one of the definition's
// settings, which Docker does with no more than a warning.
func enforceable(s *Spec, info *system.Info) error {
	const advice = "enable that cgroup controller on the engine's host (rootless Docker needs cgroup v2 with delegation)"
	seccomp := slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
		return strings.HasPrefix(option, "name=seccomp") && !strings.Contains(option, "unconfined")
	})
	_, hasRuntime := info.Runtimes[s.Runtime]
	switch {
	case info.OSType != "linux":
		return fmt.Errorf("the engine runs %s containers; switch it to Linux containers", info.OSType)
	case !info.MemoryLimit:
		return errors.New("the engine cannot limit memory: " + advice)
	case !info.PidsLimit:
		return errors.New("the engine cannot limit pids: " + advice)
	case !info.CPUCfsQuota && s.CapsCPU:
		return errors.New("the engine cannot limit cpu: " + advice + ", or set cpu: 0 in budget and compile_budget")
	// On cgroup v1, a swappiness of zero does the same job.
	case !info.SwapLimit && info.CgroupVersion == "2" && !s.FloorOff:
		return errors.New("the engine cannot keep containers out of swap: enable swap accounting on its host, or set floor: off")
	case !seccomp && !s.FloorOff:
		return errors.New("the engine filters no system calls: enable its default seccomp profile, or set floor: off")
	// A containerd shim, like io.containerd.kata.v2, need not be registered.
	case s.Runtime != "" && !hasRuntime && !strings.Contains(s.Runtime, "."):
		return fmt.Errorf("the engine has no runtime %q; %s", s.Runtime, suggest.Hint(s.Runtime, slices.Sorted(maps.Keys(info.Runtimes))))
	}
	return nil
}
