package pool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// batchIdle is how long a batch's container waits for another job.
const batchIdle = time.Minute

// lazySandbox is a configured sandbox, which may not have been opened yet.
type lazySandbox struct {
	definition sandbox.Definition
	opening    singleflight.Group
	opened     atomic.Pointer[openSandbox]
}

// openSandbox is an open sandbox, with the pool's state for it.
type openSandbox struct {
	*sandbox.Sandbox
	pool       *Pool
	definition *sandbox.Definition
	policy     jobs.Policy
	// engine is the warm pool of the sandbox's engine, and containers is the sandbox's group in it.
	engine     *warmpool.Pool[*pooledContainer]
	containers *warmpool.Group[*pooledContainer]
	// builds is the pool's build cache, which all its sandboxes share.
	builds *judge.Builds
	warmer *warmer

	// endings is guarded by the session table's lock.
	endings map[sessions.Ending]uint64
}

// pooledContainer is what the warm pool holds: a container, with the request that set its budget and image.
type pooledContainer struct {
	*sandbox.Container
	request sandbox.Request
	// checkers is set for a job with a checker or an interactor.
	checkers *checkerContainer
	// services are the machines that a session has brought, by name. They are set before anything else can see it.
	services       map[string]*sandbox.Container
	servicesMemory limits.Bytes
}

func newSandboxes(definitions []sandbox.Definition) (map[string]*lazySandbox, error) {
	sandboxes := make(map[string]*lazySandbox, len(definitions))
	for _, definition := range definitions {
		if err := definition.Validate(); err != nil {
			return nil, fmt.Errorf("sandbox %q: %w", definition.Name, err)
		}
		if sandboxes[definition.Name] != nil {
			return nil, fmt.Errorf("sandbox %q is defined twice", definition.Name)
		}
		sandboxes[definition.Name] = &lazySandbox{definition: definition}
	}
	return sandboxes, nil
}

// Open returns one of the pool's sandboxes, opening it if this is its first
// use. An unknown name gives a [*jobs.FieldError].
func (p *Pool) Open(ctx context.Context, name string) (*sandbox.Sandbox, error) {
	opened, err := p.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return opened.Sandbox, nil
}

func (p *Pool) open(ctx context.Context, name string) (*openSandbox, error) {
	s := p.sandboxes[name]
	if s == nil {
		hint := text.Hint(name, slices.Sorted(maps.Keys(p.sandboxes)))
		return nil, &jobs.FieldError{Field: "sandbox", Reason: fmt.Sprintf("none is named %.64q; %s", name, hint)}
	}
	if opened := s.opened.Load(); opened != nil {
		return opened, nil
	}
	// Concurrent callers share one attempt, which goes on even if a caller's context ends.
	attempt := s.opening.DoChan("", func() (any, error) { return nil, p.openOnce(s) })
	select {
	case outcome := <-attempt:
		return s.opened.Load(), outcome.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *Pool) openOnce(s *lazySandbox) error {
	if s.opened.Load() != nil {
		return nil
	}
	ctx, leave, err := p.enter(context.Background())
	if err != nil {
		return err
	}
	defer leave()
	opened, err := sandbox.Open(ctx, s.definition, p.config.Host)
	if err != nil {
		return err
	}
	ready := &openSandbox{pool: p, definition: &s.definition, Sandbox: opened, policy: opened.Policy(), builds: p.builds}
	ready.warmer = &warmer{enter: p.enter, logger: p.config.Logger, layers: map[sandbox.Request]*layer{}}
	ready.engine, ready.endings = p.engine(opened.Engine()), map[sessions.Ending]uint64{}
	ready.containers = ready.engine.Group(p.rules(ready))
	s.opened.Store(ready)
	p.keepExpiringSnapshots(opened)
	return nil
}

func (p *Pool) rules(s *openSandbox) warmpool.Rules[*pooledContainer] {
	idle := s.definition.IdleSeconds.Duration()
	rules := warmpool.Rules[*pooledContainer]{
		MaxSessions: s.definition.MaxScopes,
		// Enough for two batches on every slot, each with a program's container and a compiler's.
		MaxShared: 4 * p.config.Concurrency, SharedIdle: min(idle, batchIdle),
		Spares: p.config.Concurrency, Spare: s.kind(sandbox.Request{Budget: s.definition.Budget}),
	}
	switch {
	case !s.Anonymous():
		rules.Spares = 0
	case s.definition.Spares != nil:
		rules.Spares = *s.definition.Spares
	}
	if !p.config.Spares {
		rules.SparesAfter = 2
	}
	return rules
}

func (s *openSandbox) kind(request sandbox.Request) warmpool.Kind[*pooledContainer] {
	if request.SnapshotID() == "" && (request.Compiler || (s.Anonymous() && request.Pod.Services == "")) {
		request.Tenant, request.ScopeKey = "", ""
	}
	return warmpool.Kind[*pooledContainer]{
		Name:      fmt.Sprintf("%#v", request),
		Footprint: s.Footprint(request) + s.servicesFootprint(&request),
		Start: func(ctx context.Context) (*pooledContainer, error) {
			container, err := s.Start(ctx, request)
			started := &pooledContainer{Container: container, request: request}
			if err == nil {
				err = s.startServices(ctx, started)
			}
			return started, err
		},
	}
}

// engine returns the engine's warm pool. Engines that draw on this host's memory share one, so that
// they do not each promise all of it.
func (p *Pool) engine(info sandbox.EngineInfo) *warmpool.Pool[*pooledContainer] {
	key := info.ID
	// A socket may lead into a virtual machine, which has another amount of memory.
	if strings.HasPrefix(info.Address, "unix://") || filepath.IsAbs(info.Address) {
		key = fmt.Sprint("local ", int64(info.Memory))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.engines[key] == nil {
		p.engines[key] = warmpool.New[*pooledContainer](warmpool.Config{
			Allowance: cmp.Or(p.config.MemoryAllowance, info.Memory), Logger: p.config.Logger,
		})
	}
	return p.engines[key]
}

func (p *Pool) allEngines() []*warmpool.Pool[*pooledContainer] {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.engines))
}

// openSandboxes lists the sandboxes that are open, in the order of their definitions.
func (p *Pool) openSandboxes() (sandboxes []*openSandbox) {
	for i := range p.config.Sandboxes {
		if opened := p.sandboxes[p.config.Sandboxes[i].Name].opened.Load(); opened != nil {
			sandboxes = append(sandboxes, opened)
		}
	}
	return sandboxes
}

// Sandbox returns the named sandbox, if it is open.
func (p *Pool) Sandbox(name string) (*sandbox.Sandbox, bool) {
	if s := p.sandboxes[name]; s != nil && s.opened.Load() != nil {
		return s.opened.Load().Sandbox, true
	}
	return nil, false
}

// Sandboxes lists the sandboxes that are open.
func (p *Pool) Sandboxes() (sandboxes []*sandbox.Sandbox) {
	for _, s := range p.openSandboxes() {
		sandboxes = append(sandboxes, s.Sandbox)
	}
	return sandboxes
}
