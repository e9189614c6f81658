package docker

import (
	"errors"
	"testing"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/jobs"
)

func TestAnEngineThatWouldDropASettingIsRefused(t *testing.T) {
	spec := engine.Spec{Runtime: "runsc", CapsCPU: true, Network: engine.Network{Policy: jobs.NetworkUnrestricted}}
	require.NoError(t, enforceable(&spec, &daemon.Engine{System: *capableEngine("2")}))
	spec.Machine = true
	runsc := func(args ...string) func(*daemon.Engine) {
		return func(e *daemon.Engine) {
			e.System.Runtimes["runsc"] = system.RuntimeWithStatus{Runtime: system.Runtime{Args: args}}
		}
	}
	for want, weaken := range map[string]func(*daemon.Engine){
		"Linux containers":       func(e *daemon.Engine) { e.System.OSType = "windows" },
		"cannot limit memory":    func(e *daemon.Engine) { e.System.MemoryLimit = false },
		"cannot limit pids":      func(e *daemon.Engine) { e.System.PidsLimit = false },
		"cannot limit cpu":       func(e *daemon.Engine) { e.System.CPUCfsQuota = false },
		"Delegate=cpu":           func(e *daemon.Engine) { e.System.CPUCfsQuota, e.Rootless = false, true },
		"out of swap":            func(e *daemon.Engine) { e.System.SwapLimit = false },
		"seccomp":                func(e *daemon.Engine) { e.Seccomp = daemon.SeccompUnavailable },
		`no runtime "runsc"`:     func(e *daemon.Engine) { e.System.Runtimes = nil },
		"Podman ignores runtime": func(e *daemon.Engine) { e.Podman, e.System.DefaultRuntime = true, "crun" },
		"--ignore-cgroups":       runsc("-ignore-cgroups", "--debug"),
		"--network=none":         runsc("--network", "none"),
		"--overlay2=none":        runsc(),
	} {
		e := &daemon.Engine{System: *capableEngine("2")}
		weaken(e)
		assert.ErrorContains(t, enforceable(&spec, e), want)
	}
}

func TestAWarningThatALimitWasDroppedIsAnError(t *testing.T) {
	const swap = "Your kernel does not support swap limit capabilities or the cgroup is not mounted. Memory limited without swap."
	assert.ErrorContains(t, droppedLimit([]string{swap}, false), "swap accounting")
	assert.NoError(t, droppedLimit([]string{swap}, true))
	assert.Error(t, droppedLimit([]string{"Your kernel does not support pids limit capabilities. PIDs limit discarded."}, true))
	assert.NoError(t, droppedLimit([]string{"IPv4 forwarding is disabled. Networking will not work."}, false))
}

func TestTheSnapsFailureToStartAProgramIsExplained(t *testing.T) {
	failure := errors.New("running a program: exec /.sandq/current/supervisor: operation not permitted")
	assert.ErrorContains(t, explainSnap(failure, daemon.Traits{Snap: true}), "install Docker from apt")
	assert.Equal(t, failure, explainSnap(failure, daemon.Traits{}))
	assert.True(t, (&Sandbox{engine: &daemon.Engine{Traits: daemon.Traits{Snap: true}}}).needsTrial())
}
