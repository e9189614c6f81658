//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/engine/workspace"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func init() { shim.Serve(sweepAfterWorker) }

// Sandbox starts the containers of one spec. It is safe for concurrent use.
type Sandbox struct {
	*imageStore
	*platform
	spec   engine.Spec
	host   engine.Host
	demand engine.PythonDemand
	// tap lets a test stand between the worker and each stream.
	tap func(io.ReadWriteCloser) (io.ReadWriteCloser, error)

	// These are set by Prepare.
	hostVariables []string
	workspace     *workspace.Folder
	egress        *egress.Policy
}

var _ interface {
	engine.Engine
	engine.Resumer
	engine.ImageStore
	engine.SnapshotStore
	engine.Inspector
} = (*Sandbox)(nil)

// Dial opens the engine in host's EngineDir. The caller must have filled in Instance, Worker and Logger.
func Dial(ctx context.Context, spec engine.Spec, host engine.Host) (_ engine.Engine, err error) {
	if err := openEngineDir(host.EngineDir); err != nil {
		return nil, fmt.Errorf("the engine's folder (--engine-dir): %w", err)
	}
	s := &Sandbox{spec: spec, host: host, platform: examine(ctx, &spec, host.EngineDir)}
	s.imageStore, err = newImageStore(spec, host, s.startFrom)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// openEngineDir makes the folders that no other user may enter: they hold jobs' files and variables, and
// images' set-uid programs.
func openEngineDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var status unix.Stat_t
	if err := unix.Stat(dir, &status); err != nil {
		return err
	}
	if status.Mode&0o002 != 0 && status.Mode&unix.S_ISVTX == 0 {
		return fmt.Errorf("any user can replace what is in %s: chmod o-w it", dir)
	}
	for _, folder := range []string{containersIn(dir), filepath.Join(dir, "supervisor")} {
		if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
		if unix.Lstat(folder, &status) != nil || int(status.Uid) != os.Geteuid() {
			return fmt.Errorf("%s belongs to another user: give each user a folder of their own", folder)
		}
		if err := os.Chmod(folder, 0o700); err != nil {
			return err
		}
	}
	return nil
}

// Enforceable fails if the host lacks something, or the spec asks for what only Docker has.
func (s *Sandbox) Enforceable() error {
	if err := refuseSettings(&s.spec); err != nil {
		return err
	}
	var lacks []error
	for _, finding := range s.findings {
		if finding.Fatal {
			lacks = append(lacks, fmt.Errorf("%s: %s; %s", finding.Topic, finding.Found, finding.Advice))
		}
	}
	return errors.Join(lacks...)
}

func refuseSettings(spec *engine.Spec) error {
	switch {
	case len(spec.DockerOptions) > 0:
		return errors.New("docker_options: the oci engine has none; remove them, or use engine: docker")
	case spec.Network.Name != "":
		return errors.New("network.name: the oci engine has no named networks; remove it, or use engine: docker")
	case len(spec.Services) > 0 && spec.Network.Policy == jobs.NetworkUnrestricted && spec.Network.Internal:
		return errors.New("network.internal: on the oci engine services share the job's network, " +
			"so under unrestricted they too have a way out: set it to false, or use network_policy: allowlist")
	case slices.ContainsFunc(spec.CapAdd, func(name string) bool { return strings.EqualFold(name, "all") }):
		return errors.New("cap_add: on the oci engine, name each capability")
	}
	users := map[int]string{}
	for _, service := range spec.Services {
		for _, port := range service.Ports {
			if other, taken := users[port]; taken && other != service.Name {
				return fmt.Errorf("services %s and %s both use port %d, and on the oci engine they share an address: "+
					"give one another port", other, service.Name, port)
			}
			users[port] = service.Name
		}
	}
	return nil
}

// Prepare opens the workspace and gets the images, and returns the id of the sandbox's own.
func (s *Sandbox) Prepare(
	ctx context.Context, hostVariables []string, policy *egress.Policy,
) (imageID string, err error) {
	s.hostVariables, s.egress = hostVariables, policy
	if s.spec.Workspace != nil {
		s.workspace, err = workspace.Open(&s.spec, os.Geteuid() != 0 || onlyRoot(), &s.host)
		if err != nil {
			return "", engine.Within("workspace", err)
		}
	}
	imageID, err = s.prepareImages(ctx)
	if err != nil {
		return "", err
	}
	image, err := s.serviceImage(ctx, s.spec.Image)
	if err == nil && (foreign(image) || (s.workspace != nil && shim.IDs().Rootless)) {
		err = s.Try(ctx)
	}
	return imageID, err
}

// onlyRoot reports whether containers have no user but their root, which is the worker's user.
func onlyRoot() bool {
	ids := shim.IDs()
	return uint64(min(ids.UIDs, ids.GIDs)) <= engine.Nobody.UID
}

// Info describes the engine as it was at [Dial].
func (s *Sandbox) Info() engine.Info {
	hostname, _ := os.Hostname()
	info := engine.Info{
		Product: s.runtime.Name, Version: s.runtime.Version, Rootless: shim.IDs().Rootless,
		ID: text.Digest(hostname, s.EngineKey()), Address: s.host.EngineDir,
		CPUs: goruntime.NumCPU(), Memory: hostMemory(),
	}
	if s.spec.CgroupsOff || info.Rootless { // containers may then share the worker's own limit
		info.Memory = min(info.Memory, ownMemoryLimit())
	}
	switch {
	case s.spec.CgroupsOff:
	case unified():
		info.CgroupVersion = "2"
	default:
		info.CgroupVersion = "1"
	}
	return info
}

func hostMemory() limits.Bytes {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system)
	return limits.Bytes(system.Totalram) * limits.Bytes(system.Unit)
}

// Ping reports whether the engine's folder is still there.
func (s *Sandbox) Ping(context.Context) error {
	_, err := os.Stat(containersIn(s.host.EngineDir))
	return err
}

// Footprint is the memory that the request's containers may use together.
func (s *Sandbox) Footprint(r engine.Request) limits.Bytes {
	if s.runtime.gVisor() {
		return s.spec.Footprint(r, engine.GVisorMemory)
	}
	return s.spec.Footprint(r, 0)
}

// Close ends pulls in progress. Remove the containers first.
func (s *Sandbox) Close() error {
	s.close()
	if s.workspace != nil {
		return s.workspace.Root.Close()
	}
	return nil
}
