package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"github.com/sandq/sandq/internal/text/suggest"
	"github.com/sandq/sandq/limits"
)

// callTimeout bounds a Docker call that no caller's context may cut short.
const callTimeout = 2 * time.Minute

// EngineInfo describes a Docker engine.
type EngineInfo struct {
	ID, Version   string
	Address       string
	CgroupVersion string
	CPUs          int
	Memory        limits.Bytes
}

// engine is a connection to Docker, and what it said about itself.
type engine struct {
	*client.Client
	address string
	info    system.Info
}

func connect(ctx context.Context, baseURL string) (*engine, error) {
	endpoint, err := findEndpoint(baseURL)
	if err != nil {
		return nil, err
	}
	options, err := endpoint.ClientOpts()
	if err != nil {
		return nil, fmt.Errorf("cannot use Docker at %s: %w", endpoint.Host, err)
	}
	e := &engine{address: endpoint.Host}
	if e.Client, err = client.NewClientWithOpts(options...); err != nil {
		return nil, fmt.Errorf("cannot use Docker at %s: %w", endpoint.Host, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if e.info, err = e.Info(ctx); err != nil {
		_ = e.Close()
		return nil, e.unreachable(err)
	}
	return e, nil
}

func (e *engine) unreachable(err error) error {
	advice := "start Docker, or point DOCKER_HOST or the sandbox's base_url at an engine"
	if errors.Is(err, os.ErrPermission) {
		advice = "add this user to the socket's group (usually docker)"
	}
	return fmt.Errorf("cannot reach Docker at %s; %s: %w", e.address, advice, err)
}

// failed words the failure of a Docker call.
func (e *engine) failed(action string, err error) error {
	switch {
	case err == nil:
		return nil
	case client.IsErrConnectionFailed(err):
		return e.unreachable(err)
	}
	return fmt.Errorf("%s: %w", action, err)
}

func (e *engine) describe() EngineInfo {
	return EngineInfo{
		ID: e.info.ID, Version: e.info.ServerVersion, Address: e.address, CgroupVersion: e.info.CgroupVersion,
		CPUs: e.info.NCPU, Memory: limits.Bytes(e.info.MemTotal),
	}
}

// now reads the engine's clock, which stamps its events and containers.
func (e *engine) now(ctx context.Context) (time.Time, error) {
	info, err := e.Info(ctx)
	if err != nil {
		return time.Time{}, e.failed("reading the engine's clock", err)
	}
	return time.Parse(time.RFC3339Nano, info.SystemTime)
}

// enforceable refuses an engine that would drop one of the definition's
// settings, which Docker does with no more than a warning.
func enforceable(d *Definition, info *system.Info) error {
	const advice = "enable that cgroup controller on the engine's host (rootless Docker needs cgroup v2 with delegation)"
	seccomp := slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
		return strings.HasPrefix(option, "name=seccomp") && !strings.Contains(option, "unconfined")
	})
	_, hasRuntime := info.Runtimes[d.Runtime]
	switch {
	case info.OSType != "linux":
		return fmt.Errorf("the engine runs %s containers; switch it to Linux containers", info.OSType)
	case !info.MemoryLimit:
		return errors.New("the engine cannot limit memory: " + advice)
	case !info.PidsLimit:
		return errors.New("the engine cannot limit pids: " + advice)
	case !info.CPUCfsQuota && (d.Budget.CPU != 0 || d.CompileBudget.CPU != 0 || len(d.Services) > 0):
		return errors.New("the engine cannot limit cpu: " + advice + ", or set cpu: 0 in budget and compile_budget")
	// On cgroup v1, a swappiness of zero does the same job.
	case !info.SwapLimit && info.CgroupVersion == "2" && d.Floor != floorOff:
		return errors.New("the engine cannot keep containers out of swap: enable swap accounting on its host, or set floor: off")
	case !seccomp && d.Floor != floorOff:
		return errors.New("the engine filters no system calls: enable its default seccomp profile, or set floor: off")
	// A containerd shim, like io.containerd.kata.v2, need not be registered.
	case d.Runtime != "" && !hasRuntime && !strings.Contains(d.Runtime, "."):
		return fmt.Errorf("the engine has no runtime %q; %s", d.Runtime, suggest.Hint(d.Runtime, slices.Sorted(maps.Keys(info.Runtimes))))
	}
	return nil
}
