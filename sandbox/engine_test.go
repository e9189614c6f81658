package sandbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func capableEngine(cgroupVersion string) *system.Info {
	return &system.Info{
		OSType: "linux", NCPU: 4, CgroupVersion: cgroupVersion, MemoryLimit: true, SwapLimit: true, PidsLimit: true, CPUCfsQuota: true,
		SecurityOptions: []string{"name=seccomp,profile=builtin"}, Runtimes: map[string]system.RuntimeWithStatus{"runsc": {}},
	}
}

func TestAnEngineThatWouldDropASettingIsRefused(t *testing.T) {
	def := Default("test")
	def.Runtime = "runsc"
	require.NoError(t, enforceable(&def, capableEngine("2")))
	for want, weaken := range map[string]func(*system.Info){
		"Linux containers":    func(info *system.Info) { info.OSType = "windows" },
		"cannot limit memory": func(info *system.Info) { info.MemoryLimit = false },
		"cannot limit pids":   func(info *system.Info) { info.PidsLimit = false },
		"cannot limit cpu":    func(info *system.Info) { info.CPUCfsQuota = false },
		"out of swap":         func(info *system.Info) { info.SwapLimit = false },
		"seccomp":             func(info *system.Info) { info.SecurityOptions = []string{"name=seccomp,profile=unconfined"} },
		`no runtime "runsc"`:  func(info *system.Info) { info.Runtimes = nil },
	} {
		info := capableEngine("2")
		weaken(info)
		assert.ErrorContains(t, enforceable(&def, info), want)
	}
}

func TestTheLockdownKeepsToItsBudgetOnEitherCgroupVersion(t *testing.T) {
	budget := limits.Budget{CPU: 0.5, Memory: limits.GiB, PIDs: 9, Scratch: limits.MiB}
	host := lockdown(&image{}, nobody, budget, capableEngine("2")).host
	assert.Equal(t, container.Resources{
		NanoCPUs: 5e8, Memory: 1 << 30, MemorySwap: 1 << 30, PidsLimit: new(int64(9)), Ulimits: []*container.Ulimit{{Name: "core"}},
	}, host.Resources)

	old := capableEngine("1")
	old.SwapLimit, budget.CPU = false, 64
	require.NoError(t, enforceable(new(Default("test")), old))
	host = lockdown(&image{}, nobody, budget, old).host
	assert.Equal(t, new(int64(0)), host.MemorySwappiness)
	assert.EqualValues(t, 4e9, host.NanoCPUs)
}

func TestAServiceNeverTakesRootFromItsImage(t *testing.T) {
	for user, want := range map[string]string{"": "65534:65534", "root": "65534:65534", "0": "65534:65534", "999": "999:999", "1000:0": "1000:65534"} {
		assert.Equal(t, want, new(Service).account(&image{user: user}).String())
	}
}

func TestUsageIsReadOnEitherCgroupVersion(t *testing.T) {
	for _, cache := range []string{"total_inactive_file", "inactive_file"} {
		stats := container.StatsResponse{PreRead: time.Unix(1, 0), Read: time.Unix(3, 0)}
		stats.CPUStats.CPUUsage.TotalUsage = uint64(time.Second)
		stats.MemoryStats = container.MemoryStats{Usage: 100, Limit: 200, Stats: map[string]uint64{cache: 30}}
		var info ContainerInfo
		info.setUsage(&stats)
		assert.Equal(t, ContainerInfo{CPU: 0.5, Memory: 70, MemoryLimit: 200}, info)
	}
}

// ownDockerConfig gives the test an empty ~/.docker.
func ownDockerConfig(t *testing.T) string {
	usual, folder := config.Dir(), t.TempDir()
	config.SetDir(folder)
	t.Cleanup(func() { config.SetDir(usual) })
	return folder
}

func TestTheEngineIsFoundAsTheDockerCommandFindsIt(t *testing.T) {
	folder := ownDockerConfig(t)
	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONTEXT", "")
	found := func(baseURL string) string {
		endpoint, err := findEndpoint(baseURL)
		require.NoError(t, err)
		return endpoint.Host
	}
	assert.Equal(t, "unix:///var/run/docker.sock", found(""))
	for _, name := range []string{"current", "named"} {
		testenv.Output(t, "docker", "--config", folder, "context", "create", name, "--docker", "host=unix:///"+name)
	}
	testenv.Output(t, "docker", "--config", folder, "context", "use", "current")
	assert.Equal(t, "unix:///current", found(""))
	t.Setenv("DOCKER_CONTEXT", "missing")
	_, err := findEndpoint("")
	assert.ErrorContains(t, err, `Docker context "missing"`)
	t.Setenv("DOCKER_CONTEXT", "named")
	assert.Equal(t, "unix:///named", found(""))
	t.Setenv("DOCKER_HOST", "unix:///variable")
	assert.Equal(t, "unix:///variable", found(""))
	assert.Equal(t, "unix:///own", found("unix:///own"))
}

func TestJobsRunOnAnEngineBehindSSH(t *testing.T) {
	// This ssh connects to nothing: it runs the remote end's command here.
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "ssh"), []byte("#!/bin/sh\nexec docker system dial-stdio\n"), 0o755))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	def := local(t, "python")
	def.BaseURL = "ssh://engine.invalid"
	assert.Equal(t, "42", succeed(t, start(t, open(t, def), Request{}), python("print(6 * 7)")))
}

func TestAnEngineThatIsDownSaysWhatToDo(t *testing.T) {
	def := Default("test")
	def.BaseURL = "unix://" + filepath.Join(t.TempDir(), "s")
	_, err := Open(t.Context(), def, Host{})
	assert.ErrorContains(t, err, "cannot reach Docker at "+def.BaseURL+"; start Docker")
}
