package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/egress"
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

	machine string

	// These are set by Open, but not by Dial.
	policy        jobs.Policy
	hostVariables []string
	workspace     *workspace
	egress        *egress.Policy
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
	s := &Sandbox{def: def, host: host}
	err := def.Validate()
	if err == nil {
		s.engine, err = connect(ctx, def.BaseURL)
	}
	if err != nil {
		return nil, s.named(err)
	}
	s.images, s.machine = newImageStore(s.engine, host.Progress), machineID(s.engine.address)
	return s, nil
}

func (s *Sandbox) named(err error) error { return within(fmt.Sprintf("sandbox %q", s.def.Name), err) }

func (s *Sandbox) prepare(ctx context.Context) (err error) {
	if s.egress, err = s.checkSettings(); err != nil {
		return err
	}
	if s.def.Floor == floorOff {
		s.host.Logger.Warn("the security floor is off: untrusted code may be able to leave this sandbox")
	}
	s.hostVariables = s.def.hostVariables(s.host.Logger)
	if s.def.Workspace != nil {
		if s.workspace, err = openWorkspace(*s.def.Workspace, s.def.User); err != nil {
			return within("workspace", err)
		}
	}
	images, err := s.images.getAll(ctx, s.def.sources())
	if err != nil {
		return err
	}
	s.policy, err = s.def.policy(images[0].id)
	return err
}

// checkSettings refuses what the engine or this process cannot provide.
func (s *Sandbox) checkSettings() (*egress.Policy, error) {
	if err := enforceable(&s.def, &s.engine.info); err != nil || s.def.NetworkPolicy != jobs.NetworkAllowlist {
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
	for _, from := range s.def.sources() {
		present, err := s.images.has(ctx, from)
		if err != nil {
			return nil, s.named(err)
		}
		if !present {
			missing = append(missing, from.String())
		}
	}
	return missing, nil
}

// Build pulls or builds the definition's images, and returns their names, the
// sandbox's own first. With rebuild, every docker_path is built again without the cache.
func (s *Sandbox) Build(ctx context.Context, rebuild bool) (names []string, err error) {
	store := newImageStore(s.engine, s.host.Progress)
	store.rebuild = rebuild
	defer store.close()
	images, err := store.getAll(ctx, s.def.sources())
	for _, image := range images {
		names = append(names, image.name)
	}
	return names, s.named(err)
}

func (d *Definition) policy(imageID string) (jobs.Policy, error) {
	revision, verdictRevision, err := d.revisions()
	writesWorkspace := d.Workspace != nil && !d.Workspace.ReadOnly
	return jobs.Policy{
		Sandbox: d.Name, Scope: d.Scope, AllowedScopes: d.AllowedScopes, AllowedImages: d.AllowedImages,
		TimeoutSeconds: d.TimeoutSeconds, MaxOutputBytes: d.MaxOutputBytes, Budget: d.Budget, NetworkPolicy: d.NetworkPolicy,
		// Docker options can mount or connect anything.
		SideEffects: d.NetworkPolicy != jobs.NetworkNone || writesWorkspace || len(d.DockerOptions) > 0,
		Image:       imageID, Revision: revision, VerdictRevision: verdictRevision,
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
	total := r.Budget.Memory
	if r.Compiler {
		return total
	}
	for i := range s.def.Services {
		total += s.def.Services[i].budget().Memory
	}
	if s.def.NetworkPolicy == jobs.NetworkAllowlist {
		total += proxyBudget.Memory
	}
	return total
}

// Anonymous reports whether a container can be started before its tenant and
// scope are known.
func (s *Sandbox) Anonymous() bool { return s.def.Workspace == nil }

// Close ends pulls in progress and disconnects. Remove the containers first.
func (s *Sandbox) Close() error {
	s.images.close()
	if s.workspace != nil {
		_ = s.workspace.root.Close()
	}
	return s.engine.Close()
}
