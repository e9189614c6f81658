package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/sandq/sandq/internal/engine"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

var errNotOpen = errors.New("a sandbox from Dial starts no containers: use Open")

// Sandbox starts the containers of one [Definition]. It is safe for concurrent use.
type Sandbox struct {
	def    Definition
	host   Host
	engine engine.Engine
	// policy is set by Open, but not by Dial.
	policy jobs.Policy
}

type (
	// Host describes the process that owns containers: its Instance, Deployment
	// and Worker, the Engine, EngineDir, Runtime and Cgroups for sandboxes that set none, a Progress
	// writer for pulls and builds, and a Logger. All are optional.
	Host = engine.Host
	// Request says which container is wanted. Its Budget must be complete.
	Request = engine.Request
	// Container runs the steps of one scope. Its Remove method also removes its services and networks.
	Container = engine.Container
)

// Open validates the definition, connects to its engine, checks that the
// engine can enforce it, and pulls or builds the images that are missing. It
// also removes what a killed process left behind; see [Sandbox.Reap].
func Open(ctx context.Context, def Definition, host Host) (*Sandbox, error) {
	s, err := Dial(ctx, def, host)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(ctx); err != nil {
		_ = s.Close()
		return nil, s.named(err)
	}
	if _, err := s.Reap(ctx, func(string) bool { return true }); err != nil {
		s.host.Logger.Warn("could not remove abandoned containers", "error", err)
	}
	return s, nil
}

// Dial only validates the definition and connects to its engine. It is for
// tools that look at an engine or build images: the result starts no containers.
func Dial(ctx context.Context, def Definition, host Host) (*Sandbox, error) {
	host.Instance = cmp.Or(host.Instance, "default")
	host.Worker = cmp.Or(host.Worker, uuid.NewString())
	host.Logger = cmp.Or(host.Logger, slog.New(slog.DiscardHandler)).With("sandbox", def.Name)
	def.inherit(host)
	s := &Sandbox{def: def, host: host}
	err := def.Validate()
	if err == nil {
		err = s.dial(ctx)
	}
	if err != nil {
		return nil, s.named(err)
	}
	return s, nil
}

func (s *Sandbox) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sandbox %q: %w", s.def.Name, err)
}

func (s *Sandbox) prepare(ctx context.Context) error {
	rules, err := s.checkSettings()
	if err != nil {
		return err
	}
	if s.def.Floor == floorOff {
		s.host.Logger.Warn("the security floor is off: untrusted code may be able to leave this sandbox")
	}
	imageID, err := s.engine.Prepare(ctx, s.def.hostVariables(s.host.Logger), rules)
	if err != nil {
		return err
	}
	s.policy, err = s.def.policy(imageID)
	return err
}

// checkSettings refuses what the engine or this process cannot provide.
func (s *Sandbox) checkSettings() (*egress.Policy, error) {
	if err := s.engine.Enforceable(); err != nil {
		return nil, err
	}
	return s.def.egressPolicy()
}

// Check changes nothing. It fails if the engine cannot enforce the definition
// or a credential is not set, and lists the images that Open would pull and
// the folders that it would build.
func (s *Sandbox) Check(ctx context.Context) (missing []string, err error) {
	if _, err := s.checkSettings(); err != nil {
		return nil, s.named(err)
	}
	if store, ok := s.engine.(engine.ImageStore); ok {
		missing, err = store.MissingImages(ctx)
	}
	return missing, s.named(err)
}

// Build pulls or builds the definition's images, and returns their names, the
// sandbox's own first. With rebuild, every docker_path is built again without the cache.
func (s *Sandbox) Build(ctx context.Context, rebuild bool) (names []string, err error) {
	store, err := part[engine.ImageStore](s)
	if err == nil {
		names, err = store.Build(ctx, rebuild)
	}
	return names, s.named(err)
}

// Start returns a container that is ready to run steps, its services ready
// too. If it fails, or ctx ends first, nothing is left.
func (s *Sandbox) Start(ctx context.Context, r Request) (*Container, error) {
	if s.policy.Sandbox == "" {
		return nil, errNotOpen
	}
	if err := completeBudget("budget", r.Budget); err != nil {
		return nil, err
	}
	return s.engine.Start(ctx, r)
}

func (d *Definition) policy(imageID string) (jobs.Policy, error) {
	revision, verdictRevision, err := d.revisions()
	writesWorkspace := d.Workspace != nil && !d.Workspace.ReadOnly
	return jobs.Policy{
		Sandbox: d.Name, Scope: d.Scope, AllowedScopes: d.AllowedScopes, AllowedImages: d.AllowedImages,
		TimeoutSeconds: d.TimeoutSeconds, MaxOutputBytes: d.MaxOutputBytes, Budget: d.Budget,
		NetworkPolicy: d.NetworkPolicy,
		Profile:       d.Profile, MaxServices: d.maxServices(),
		MemoryCeiling: d.MemoryCeiling, OutputCeiling: d.OutputCeiling,
		// Docker options can mount or connect anything.
		SideEffects: d.NetworkPolicy != jobs.NetworkNone || writesWorkspace || len(d.DockerOptions) > 0,
		Image:       imageID, Revision: revision, VerdictRevision: verdictRevision,
	}, err
}

// Definition is what the sandbox was opened with, and what it took from the [Host]. Do not change it.
func (s *Sandbox) Definition() *Definition { return &s.def }

// Policy is what callers may know about the sandbox.
func (s *Sandbox) Policy() jobs.Policy { return s.policy }

// Footprint is the memory that the request's containers may use together.
func (s *Sandbox) Footprint(r Request) limits.Bytes { return s.engine.Footprint(r) }

// Anonymous reports whether a container can be started before its tenant and scope are known, as a
// spare is. A workspace mount rules that out.
func (s *Sandbox) Anonymous() bool { return s.def.Workspace == nil }

// Close ends pulls in progress and disconnects. Remove the containers first.
func (s *Sandbox) Close() error { return s.engine.Close() }
