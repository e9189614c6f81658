package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker"
	"github.com/sandq/sandq/internal/engine/oci"
)

type (
	// EngineInfo describes an engine: its ID, Version, Address, CgroupVersion, CPUs and Memory.
	EngineInfo = engine.Info
	// ContainerInfo describes a container on an engine: its names, owner, state and usage.
	ContainerInfo = engine.ContainerInfo
	// Finding is what was Found about one Topic of a host. One with Advice is a lack, which may be Fatal.
	Finding = oci.Finding
)

// ErrNoContainer means that the instance has no container of that name on the engine.
var ErrNoContainer = engine.ErrNoContainer

// The engines.
const (
	EngineDocker = "docker"
	// EngineOCI calls an OCI runtime itself. It needs Linux, but no daemon and no root.
	EngineOCI = "oci"
)

const cgroupsOn, cgroupsOff = "on", "off"

// inherit fills in the settings that the definition leaves to the host.
func (d *Definition) inherit(host Host) {
	d.Engine = cmp.Or(d.Engine, host.Engine, os.Getenv("SANDQ_ENGINE"), EngineDocker)
	if d.Engine == EngineOCI {
		d.Runtime = cmp.Or(d.Runtime, host.Runtime, os.Getenv("SANDQ_RUNTIME"))
		d.Cgroups = cmp.Or(d.Cgroups, host.Cgroups, os.Getenv("SANDQ_CGROUPS"))
	}
}

// EngineDir returns the oci engine's folder as an absolute path, given a [Host]'s EngineDir.
func EngineDir(chosen string) (string, error) {
	if folder := cmp.Or(chosen, os.Getenv("SANDQ_ENGINE_DIR")); folder != "" {
		return filepath.Abs(folder)
	}
	if os.Geteuid() == 0 {
		return "/var/lib/sandq-engine", nil // not in /var/lib/sandq, which systemd gives to the worker's user
	}
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "sandq", "engine"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; name the engine's folder with --engine-dir or SANDQ_ENGINE_DIR", err)
	}
	return filepath.Join(home, ".local", "share", "sandq", "engine"), nil
}

// dial connects to the definition's engine.
func (s *Sandbox) dial(ctx context.Context) (err error) {
	if s.def.Engine == EngineOCI {
		s.host.SharedImages = cmp.Or(s.host.SharedImages, os.Getenv("SANDQ_SHARED_IMAGES"))
		s.host.EngineDir, err = EngineDir(s.host.EngineDir)
		if err == nil {
			s.engine, err = oci.Dial(ctx, s.def.spec(), s.host)
		}
		return err
	}
	s.engine, err = docker.Dial(ctx, s.def.spec(), s.host)
	if err != nil && runtime.GOOS == "linux" {
		return fmt.Errorf("%w; or use the engine that needs no daemon: --engine oci, or SANDQ_ENGINE=oci", err)
	}
	return err
}

// part returns one of the engine's optional interfaces.
func part[T any](s *Sandbox) (T, error) {
	found, ok := s.engine.(T)
	if !ok {
		return found, engine.ErrUnsupported
	}
	return found, nil
}

// Engine describes the engine as it was at [Open].
func (s *Sandbox) Engine() EngineInfo { return s.engine.Info() }

// Diagnose says what this host has and lacks for the oci engine. Docker needs nothing of it.
func (s *Sandbox) Diagnose(ctx context.Context) []Finding {
	if s.def.Engine != EngineOCI {
		return nil
	}
	return oci.Diagnose(ctx, s.def.spec(), s.host)
}

// Ping reports whether the engine answers.
func (s *Sandbox) Ping(ctx context.Context) error { return s.engine.Ping(ctx) }

// Containers lists the instance's containers on the sandbox's engine, or all
// of the engine's, oldest first. Measuring their CPU takes a second or two.
func (s *Sandbox) Containers(ctx context.Context, all bool) ([]ContainerInfo, error) {
	inspector, err := part[engine.Inspector](s)
	if err != nil {
		return nil, err
	}
	return inspector.Containers(ctx, all)
}

// DescribeContainer describes one of the instance's containers, named as for [Sandbox.Logs].
func (s *Sandbox) DescribeContainer(ctx context.Context, name string) (ContainerInfo, error) {
	inspector, err := part[engine.Inspector](s)
	if err != nil {
		return ContainerInfo{}, err
	}
	return inspector.DescribeContainer(ctx, name)
}

// Logs writes the last lines of one of the instance's services, named by its
// container's name, id or a prefix of that. Other containers keep no log.
func (s *Sandbox) Logs(ctx context.Context, name string, lines int, to io.Writer) error {
	inspector, err := part[engine.Inspector](s)
	if err != nil {
		return err
	}
	return inspector.Logs(ctx, name, lines, to)
}

// RemoveContainer removes one of the instance's containers, named as for
// [Sandbox.Logs]. A job that is running in it fails. A sandbox's container takes its services and
// networks with it, whichever worker owns it.
func (s *Sandbox) RemoveContainer(ctx context.Context, name string) error {
	inspector, err := part[engine.Inspector](s)
	if err != nil {
		return err
	}
	beside, _ := s.Beside(ctx, name)
	for _, id := range beside {
		_ = inspector.RemoveContainer(ctx, id) // one that stays ends with its lease
	}
	return inspector.RemoveContainer(ctx, name)
}

// Reap removes what dead workers of this instance and deployment left on the sandbox's engine, and
// returns the number of containers and networks removed.
//
// alive is called after the engine's objects have been listed, once for each worker but this one.
// It must return true if unsure. Regardless of its answer, objects are removed if their owning
// process on this host has exited, or if their sandbox container is gone and they are over ten
// minutes old. [Open] applies those two rules too. A running container that another worker may resume
// is never removed.
func (s *Sandbox) Reap(ctx context.Context, alive func(worker string) bool) (int, error) {
	return s.engine.Reap(ctx, alive)
}

// Try starts and removes one container, to show that the engine runs it as
// asked and that jobs can use the workspace. [Open] does so itself on engines
// that are known to need it.
func (s *Sandbox) Try(ctx context.Context) error {
	if s.policy.Sandbox == "" {
		return errNotOpen
	}
	inspector, err := part[engine.Inspector](s)
	if err == nil {
		err = inspector.Try(ctx)
	}
	return s.named(err)
}
