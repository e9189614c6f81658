package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/google/uuid"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

var errClosed = errors.New("the sandbox is closed")

// Sandbox starts the containers of one [Definition]. It is safe for concurrent use.
type Sandbox struct {
	def    Definition
	host   Host
	engine *engine
	images *imageStore

	// imageName is the definition's image, or the tag of its build.
	imageName string
	policy    jobs.Policy
}

// Request says which container is wanted.
type Request struct {
	// Budget is complete: a zero CPU means no cap, and nothing else is zero.
	Budget limits.Budget
	// Image is one of allowed_images, or empty for the sandbox's own.
	Image string
	// Tenant and ScopeKey pick the workspace's subfolder. ScopeKey is empty in
	// execution scope.
	Tenant, ScopeKey string
	// Compiler asks for a bare container: no network, services, workspace or
	// variables from the host.
	Compiler bool
}

// Open validates the definition, connects to its engine, checks that the
// engine can enforce it, and pulls or builds the images that are missing.
func Open(ctx context.Context, def Definition, host Host) (*Sandbox, error) {
	s, err := dial(ctx, def, host)
	if err == nil {
		if err = s.prepare(ctx); err != nil {
			_ = s.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("sandbox %q: %w", def.Name, err)
	}
	return s, nil
}

// dial does the part of Open that changes nothing.
func dial(ctx context.Context, def Definition, host Host) (*Sandbox, error) {
	if err := def.Validate(); err != nil {
		return nil, err
	}
	host.Instance = cmp.Or(host.Instance, "default")
	host.Worker = cmp.Or(host.Worker, uuid.NewString())
	host.Logger = cmp.Or(host.Logger, slog.New(slog.DiscardHandler)).With("sandbox", def.Name)
	engine, err := connect(ctx, def.BaseURL)
	if err != nil {
		return nil, err
	}
	return &Sandbox{def: def, host: host, engine: engine, images: newImageStore(engine, host.Progress)}, nil
}

func (s *Sandbox) prepare(ctx context.Context) error {
	if err := enforceable(&s.def, &s.engine.info); err != nil {
		return err
	}
	s.imageName = s.def.Image
	image, err := s.images.get(ctx, s.imageName)
	if err != nil {
		return err
	}
	s.policy, err = s.def.policy(image.id)
	return err
}

func (d *Definition) policy(imageID string) (jobs.Policy, error) {
	whole, err := json.Marshal(d)
	writesWorkspace := d.Workspace != nil && !d.Workspace.ReadOnly
	return jobs.Policy{
		Sandbox: d.Name, Scope: d.Scope, AllowedScopes: d.AllowedScopes, AllowedImages: d.AllowedImages,
		TimeoutSeconds: d.TimeoutSeconds, MaxOutputBytes: d.MaxOutputBytes, Budget: d.Budget, NetworkPolicy: d.NetworkPolicy,
		// Docker options can mount or connect anything.
		SideEffects: d.NetworkPolicy != jobs.NetworkNone || writesWorkspace || len(d.DockerOptions) > 0,
		Image:       imageID, Revision: digest(string(whole))[:16],
	}, err
}

// digest hashes parts so that no two lists of them give the same result.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

// Definition is what the sandbox was opened with. Do not change it.
func (s *Sandbox) Definition() *Definition { return &s.def }

// Policy is what callers may know about the sandbox.
func (s *Sandbox) Policy() jobs.Policy { return s.policy }

// Engine describes the engine as it was at [Open].
func (s *Sandbox) Engine() EngineInfo { return s.engine.describe() }

// Ping reports whether the engine answers.
func (s *Sandbox) Ping(ctx context.Context) error {
	if _, err := s.engine.Ping(ctx); err != nil {
		return s.engine.unreachable(err)
	}
	return nil
}

// Footprint is the memory that the request's containers may use together.
func (s *Sandbox) Footprint(r Request) limits.Bytes {
	return r.Budget.Memory
}

// Anonymous reports whether a container can be started before its tenant and
// scope are known.
func (s *Sandbox) Anonymous() bool { return s.def.Workspace == nil }

// Close ends pulls in progress and disconnects. Remove the containers first.
func (s *Sandbox) Close() error {
	s.images.close()
	return s.engine.Close()
}
