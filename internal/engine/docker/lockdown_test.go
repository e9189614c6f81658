package docker

import (
	"testing"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/limits"
)

func capableEngine(cgroupVersion string) *system.Info {
	return &system.Info{
		OSType: "linux", NCPU: 4, CgroupVersion: cgroupVersion, MemoryLimit: true, SwapLimit: true, PidsLimit: true, CPUCfsQuota: true,
		SecurityOptions: []string{"name=seccomp,profile=builtin"}, Runtimes: map[string]system.RuntimeWithStatus{"runsc": {}},
	}
}

func TestTheLockdownKeepsToItsBudgetOnEitherCgroupVersion(t *testing.T) {
	budget := limits.Budget{CPU: 0.5, Memory: limits.GiB, PIDs: 9, Scratch: limits.MiB}
	host := lockdown(&images.Image{}, engine.Nobody, budget, capableEngine("2")).host
	assert.Equal(t, container.Resources{
		NanoCPUs: 5e8, Memory: 1 << 30, MemorySwap: 1 << 30, PidsLimit: new(int64(9)), Ulimits: []*container.Ulimit{{Name: "core"}},
	}, host.Resources)
	assert.Equal(t, container.CgroupnsModePrivate, host.CgroupnsMode)

	old := capableEngine("1")
	old.SwapLimit, budget.CPU = false, 64
	require.NoError(t, enforceable(&engine.Spec{CapsCPU: true}, &daemon.Engine{System: *old}))
	host = lockdown(&images.Image{}, engine.Nobody, budget, old).host
	assert.Equal(t, new(int64(0)), host.MemorySwappiness)
	assert.EqualValues(t, 4e9, host.NanoCPUs)
}

func TestAServiceNeverTakesRootFromItsImage(t *testing.T) {
	for user, want := range map[string]string{"": "65534:65534", "root": "65534:65534", "0": "65534:65534", "999": "999:999", "1000:0": "1000:65534"} {
		assert.Equal(t, want, new(engine.Service).Account(user).String())
	}
}

func TestUsageIsReadOnEitherCgroupVersion(t *testing.T) {
	for _, cache := range []string{"total_inactive_file", "inactive_file"} {
		stats := container.StatsResponse{PreRead: time.Unix(1, 0), Read: time.Unix(3, 0)}
		stats.CPUStats.CPUUsage.TotalUsage = uint64(time.Second)
		stats.MemoryStats = container.MemoryStats{Usage: 100, Limit: 200, Stats: map[string]uint64{cache: 30}}
		var info engine.ContainerInfo
		setUsage(&info, &stats)
		assert.Equal(t, engine.ContainerInfo{CPU: 0.5, Memory: 70, MemoryLimit: 200}, info)
	}
}
