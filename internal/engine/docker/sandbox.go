// Package docker is the engine that speaks Docker's API, to Docker or Podman. With its subpackages, it is
// the only code that does.
//
// A scope's containers and networks are its topology: one container for jobs
// and, if the spec asks for them, services and bridges.
package docker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/moby/sys/userns"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/bytecode"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/engine/workspace"
	"github.com/sandq/sandq/limits"
)

// Sandbox starts the containers of one spec. It is safe for concurrent use.
type Sandbox struct {
	spec    engine.Spec
	host    engine.Host
	engine  *daemon.Engine
	images  *images.Store
	machine string
	// identity is the value of labelEngine. Prepare sets it if Dial found none.
	identity string
	// unfit has the layers that no image can hold, and making a channel for each image that is being made.
	unfit  *lru.Cache[string, bool]
	making sync.Map

	volume   supervisorVolume
	bytecode *bytecode.Images
	demand   engine.PythonDemand
	// noQuota is set once the engine has rejected a disk quota.
	noQuota atomic.Bool
	// life ends at Close, which waits for the removals of failed starts.
	life     context.Context
	end      context.CancelFunc
	removals sync.WaitGroup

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

// Dial connects to the spec's engine. The caller must have filled in host's Instance, Worker and Logger.
func Dial(ctx context.Context, spec engine.Spec, host engine.Host) (*Sandbox, error) {
	connected, err := daemon.Connect(ctx, spec.BaseURL)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	s := &Sandbox{
		spec: spec, host: host, engine: connected, life: life, end: end,
		images: newImageStore(connected, host), machine: machineID(connected.Address),
		bytecode: bytecode.New(host.Logger),
	}
	s.unfit, _ = lru.New[string, bool](4096)
	s.images.Layers = s.heldBytes
	if err := s.readIdentity(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Enforceable fails if the engine cannot enforce the spec.
func (s *Sandbox) Enforceable() error { return enforceable(&s.spec, s.engine) }

// Prepare opens the workspace and gets the images, and returns the id of the sandbox's own.
func (s *Sandbox) Prepare(
	ctx context.Context, hostVariables []string, policy *egress.Policy,
) (imageID string, err error) {
	s.hostVariables, s.egress = hostVariables, policy
	if err := s.provideIdentity(ctx); err != nil {
		return "", err
	}
	if s.spec.Workspace != nil {
		// A worker that is itself in a container of a rootless engine has the same ids as the jobs.
		s.workspace, err = workspace.Open(&s.spec, s.engine.Rootless && !userns.RunningInUserNS(), &s.host)
		if err != nil {
			return "", engine.Within("workspace", err)
		}
	}
	all, err := s.images.GetAll(ctx, s.spec.Sources())
	if err == nil && (s.needsTrial() || s.engine.Foreign(all[0].Architecture)) {
		err = s.Try(ctx)
	}
	if err != nil {
		return "", err
	}
	if !s.spec.Machine {
		s.prepareBytecode(ctx, all[0])
	}
	return all[0].ID, nil
}

// MissingImages lists the images that Prepare would pull and the folders that it would build.
func (s *Sandbox) MissingImages(ctx context.Context) (missing []string, err error) {
	for _, from := range s.spec.Sources() {
		present, err := s.images.Has(ctx, from)
		if err != nil {
			return nil, err
		}
		if !present {
			missing = append(missing, from.String())
		}
	}
	return missing, nil
}

// Build pulls or builds the spec's images, and returns their names.
func (s *Sandbox) Build(ctx context.Context, rebuild bool) (names []string, err error) {
	store := images.NewStore(s.engine, s.host.Progress)
	store.Rebuild = rebuild
	defer store.Close()
	all, err := store.GetAll(ctx, s.spec.Sources())
	for _, image := range all {
		names = append(names, image.Name)
	}
	return names, err
}

// Info describes the engine as it was at [Dial].
func (s *Sandbox) Info() engine.Info {
	info := s.engine.Describe()
	info.ID = s.EngineKey()
	return info
}

// Ping reports whether the engine answers.
func (s *Sandbox) Ping(ctx context.Context) error {
	if _, err := s.engine.Ping(ctx); err != nil {
		return s.engine.Unreachable(err)
	}
	return nil
}

// Footprint is the memory that the request's containers may use together.
func (s *Sandbox) Footprint(r engine.Request) limits.Bytes {
	if s.engine.GVisor(s.spec.Runtime) {
		return s.spec.Footprint(r, engine.GVisorMemory)
	}
	return s.spec.Footprint(r, 0)
}

// Close ends pulls in progress and disconnects. Remove the containers first.
func (s *Sandbox) Close() error {
	s.bytecode.Close()
	s.end()
	s.removals.Wait()
	s.images.Close()
	if s.workspace != nil {
		_ = s.workspace.Root.Close()
	}
	return s.engine.Close()
}
