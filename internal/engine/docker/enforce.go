package docker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

const swapAdvice = "enable swap accounting on its host, or set floor: off"

// enforceable rejects an engine that cannot enforce one of the spec's settings. Engines drop such a
// setting with only a warning.
func enforceable(s *engine.Spec, e *daemon.Engine) error {
	info := &e.System
	advice := "enable that cgroup controller on the engine's host"
	if e.Rootless {
		advice = `a rootless engine needs cgroup v2, and "Delegate=cpu memory pids" in systemd's user@.service`
	}
	switch {
	case info.OSType != "linux":
		return fmt.Errorf("the engine runs %s containers; switch it to Linux containers", info.OSType)
	case !info.MemoryLimit:
		return errors.New("the engine cannot limit memory: " + advice)
	case !info.PidsLimit:
		return errors.New("the engine cannot limit pids: " + advice)
	case !info.CPUCfsQuota && s.CapsCPU:
		return errors.New("the engine cannot limit cpu: " + advice +
			"; a sandbox with no services can instead set cpu: 0 in budget and compile_budget")
	// On cgroup v1, a swappiness of zero does the same job.
	case !info.SwapLimit && info.CgroupVersion == "2" && !s.FloorOff:
		return errors.New("the engine cannot keep containers out of swap: " + swapAdvice)
	case e.Seccomp == daemon.SeccompUnavailable && !s.FloorOff:
		return errors.New("the engine filters no system calls: enable its default seccomp profile, or set floor: off")
	}
	return usableRuntime(s, e)
}

func usableRuntime(s *engine.Spec, e *daemon.Engine) error {
	_, registered := e.System.Runtimes[s.Runtime]
	switch {
	case e.Podman && s.Runtime != "" && s.Runtime != e.System.DefaultRuntime:
		return fmt.Errorf("through its Docker API, Podman ignores runtime %q and would use %q: "+
			"set runtime in the [engine] table of its containers.conf",
			s.Runtime, e.System.DefaultRuntime)
	// A containerd shim, like io.containerd.kata.v2, need not be registered.
	case s.Runtime != "" && !registered && !strings.Contains(s.Runtime, "."):
		return fmt.Errorf("the engine has no runtime %q; %s",
			s.Runtime, text.Hint(s.Runtime, slices.Sorted(maps.Keys(e.System.Runtimes))))
	case !e.GVisor(s.Runtime):
		return nil
	case e.RuntimeFlag(s.Runtime, "ignore-cgroups") == "true":
		return errors.New("gVisor runs with --ignore-cgroups, so no budget would hold: " +
			"remove that flag from its runtimeArgs in daemon.json")
	case e.RuntimeFlag(s.Runtime, "network") == "none" &&
		(len(s.Services) > 0 || s.Network.Policy == jobs.NetworkUnrestricted):
		return errors.New("gVisor runs with --network=none, so jobs could reach neither services nor other hosts: " +
			"remove that flag from its runtimeArgs in daemon.json")
	case e.RuntimeFlag(s.Runtime, "overlay2") != "none" && s.Machine:
		return errors.New("gVisor hides a container's files from the engine, " +
			"so a machine's snapshots would be empty and its disk " +
			"could not be measured: add --overlay2=none to its runtimeArgs in daemon.json")
	}
	return nil
}

// droppedLimit returns an error if the engine's warnings on creating a container show that it
// ignored a limit.
func droppedLimit(warnings []string, floorOff bool) error {
	for _, warning := range warnings {
		switch {
		case strings.Contains(warning, "discarded"):
			return fmt.Errorf("the engine dropped a limit: %s", warning)
		case strings.Contains(warning, "without swap") && !floorOff:
			return fmt.Errorf("the engine cannot keep containers out of swap (%s): %s", warning, swapAdvice)
		}
	}
	return nil
}
