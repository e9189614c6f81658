package pool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandq/sandq/internal/buildcache"
	"github.com/sandq/sandq/internal/text/suggest"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// batchIdle is how long a batch's container waits for another job.
const batchIdle = time.Minute

// site is a sandbox that the pool serves.
type site struct {
	definition sandbox.Definition
	opening    singleflight.Group
	opened     atomic.Pointer[openSite]
}

type openSite struct {
	pool       *Pool
	definition *sandbox.Definition
	sandbox    *sandbox.Sandbox
	policy     jobs.Policy
	// containers are the sandbox's part of those on its engine.
	engine     *warmpool.Pool[*box]
	containers *warmpool.Group[*box]
	// builds is the pool's, which all its sandboxes share.
	builds *buildcache.Cache[build]
	warmer *warmer

	endingsMu sync.Mutex
	endings   map[warmpool.Ending]uint64
}

// box is a container, with the request that fixed its budget and image.
type box struct {
	*sandbox.Container
	request sandbox.Request
	// checkers is set in the box of a job with a checker or an interactor.
	checkers *checkerBox

	// scope is set in the box of a session or invocation.
	scope atomic.Pointer[scopeRecord]
	// lossUntold means that it replaces a lost one, of which no job has been told, and
	// announced that OnLease knows of it. Both belong to whoever has leased the box.
	lossUntold, announced bool
}

func newSites(definitions []sandbox.Definition) (map[string]*site, error) {
	sites := make(map[string]*site, len(definitions))
	for _, definition := range definitions {
		if err := definition.Validate(); err != nil {
			return nil, fmt.Errorf("sandbox %q: %w", definition.Name, err)
		}
		if sites[definition.Name] != nil {
			return nil, fmt.Errorf("sandbox %q is defined twice", definition.Name)
		}
		sites[definition.Name] = &site{definition: definition}
	}
	return sites, nil
}

// Open returns one of the pool's sandboxes, opening it if this is its first
// use. An unknown name gives a [*jobs.FieldError].
func (p *Pool) Open(ctx context.Context, name string) (*sandbox.Sandbox, error) {
	opened, err := p.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return opened.sandbox, nil
}

func (p *Pool) open(ctx context.Context, name string) (*openSite, error) {
	s := p.sites[name]
	if s == nil {
		hint := suggest.Hint(name, slices.Sorted(maps.Keys(p.sites)))
		return nil, &jobs.FieldError{Field: "sandbox", Reason: fmt.Sprintf("none is named %.64q; %s", name, hint)}
	}
	if opened := s.opened.Load(); opened != nil {
		return opened, nil
	}
	// Callers share one attempt, which no single caller's impatience may end.
	attempt := s.opening.DoChan("", func() (any, error) { return nil, p.openOnce(s) })
	select {
	case outcome := <-attempt:
		return s.opened.Load(), outcome.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *Pool) openOnce(s *site) error {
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
	ready := &openSite{pool: p, definition: &s.definition, sandbox: opened, policy: opened.Policy(), builds: p.builds}
	ready.warmer = &warmer{enter: p.enter, logger: p.config.Logger, layers: map[sandbox.Request]*layer{}}
	ready.engine, ready.endings = p.engine(opened.Engine()), map[warmpool.Ending]uint64{}
	ready.containers = ready.engine.Group(p.rules(ready))
	s.opened.Store(ready)
	if s.definition.Profile == jobs.ProfileMachine {
		p.keepExpiringSnapshots(opened)
	}
	return nil
}

func (p *Pool) rules(s *openSite) warmpool.Rules[*box] {
	idle := s.definition.IdleSeconds.Duration()
	rules := warmpool.Rules[*box]{
		MaxScopes: s.definition.MaxScopes, ScopeIdle: idle, OnEnding: s.noteEnding,
		// Room for two batches on every slot, each with its compilers.
		MaxShared: 4 * p.config.Concurrency, SharedIdle: min(idle, batchIdle),
		Spares: p.config.Concurrency, Spare: s.kind(sandbox.Request{Budget: s.definition.Budget}),
	}
	switch {
	case !s.sandbox.Anonymous():
		rules.Spares = 0
	case s.definition.Spares != nil:
		rules.Spares = *s.definition.Spares
	}
	if !p.config.Spares {
		rules.SparesAfter = 2
	}
	return rules
}

func (s *openSite) kind(request sandbox.Request) warmpool.Kind[*box] {
	if request.Compiler || (s.sandbox.Anonymous() && request.Snapshot == "") {
		request.Tenant, request.ScopeKey = "", ""
	}
	return warmpool.Kind[*box]{
		Name:      fmt.Sprintf("%#v", request),
		Footprint: s.sandbox.Footprint(request),
		Start: func(ctx context.Context) (*box, error) {
			container, err := s.sandbox.Start(ctx, request)
			return &box{Container: container, request: request}, err
		},
	}
}

func (p *Pool) engine(info sandbox.EngineInfo) *warmpool.Pool[*box] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.engines[info.ID] == nil {
		p.engines[info.ID] = warmpool.New[*box](warmpool.Config{
			Allowance: cmp.Or(p.config.MemoryAllowance, info.Memory), OnScopeEnd: p.config.OnScopeEnd, Logger: p.config.Logger,
		})
	}
	return p.engines[info.ID]
}

func (p *Pool) allEngines() []*warmpool.Pool[*box] {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.engines))
}

// openSites lists the sites that are open, in the order of their definitions.
func (p *Pool) openSites() (sites []*openSite) {
	for i := range p.config.Sandboxes {
		if opened := p.sites[p.config.Sandboxes[i].Name].opened.Load(); opened != nil {
			sites = append(sites, opened)
		}
	}
	return sites
}

// Sandbox returns the named sandbox, if it is open.
func (p *Pool) Sandbox(name string) (*sandbox.Sandbox, bool) {
	if s := p.sites[name]; s != nil && s.opened.Load() != nil {
		return s.opened.Load().sandbox, true
	}
	return nil, false
}

// Sandboxes lists the sandboxes that are open.
func (p *Pool) Sandboxes() (sandboxes []*sandbox.Sandbox) {
	for _, s := range p.openSites() {
		sandboxes = append(sandboxes, s.sandbox)
	}
	return sandboxes
}
