package fleetcmd

import (
	"cmp"
	"context"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/sandbox"
)

func (e *examination) checkConfig() []sandbox.Definition {
	defined, err := e.app.LoadConfig()
	if err != nil {
		e.report("config", "", failed, "%v", err)
		return nil
	}
	served, err := defined.Select(e.Sandbox...)
	if err != nil {
		e.report("config", "", failed, "--sandbox: %v", err)
		return nil
	}
	e.report("config", "", passed, "%s from %s", english.Plural(len(served), "sandbox", "sandboxes"),
		cmp.Or(defined.Path, "the built-in defaults"))
	return served
}

func (e *examination) checkRedis(ctx context.Context) {
	if e.app.Redis == "" {
		e.report("redis", "", warned,
			"not configured, so a command runs jobs in its own process; for a worker, set --redis or SANDQ_REDIS")
		return
	}
	var warnings []string
	st, err := store.Open(ctx, e.app.StoreOptions(nil))
	if err == nil {
		defer func() { _ = st.Close() }()
		warnings, err = st.Check(ctx)
	}
	if err == nil {
		_, err = st.Deployment(ctx) // a replica, or a user without rights, fails only now
	}
	if err != nil {
		e.report("redis", "", failed, "%v", err)
		return
	}
	e.report("redis", "", passed, "%s answers", e.app.Redis)
	for _, warning := range warnings {
		e.report("redis", "", warned, "%s", warning)
	}
}

func (e *examination) checkSandbox(ctx context.Context, definition sandbox.Definition) {
	name := definition.Name
	s, err := sandbox.Dial(ctx, definition, e.app.Host())
	if err != nil {
		e.report(cmp.Or(definition.Engine, e.app.Engine), name, failed, "%v", err)
		return
	}
	defer func() { _ = s.Close() }()
	if !e.checkHost(ctx, s) {
		return
	}
	e.reportEngine(s)

	missing, err := s.Check(ctx)
	if err != nil {
		e.report("limits", name, failed, "%v", err)
		return
	}
	e.report("limits", name, passed, "the engine can enforce them")
	fits := e.checkMemory(s)
	if len(missing) > 0 {
		e.report("images", name, warned, "the engine lacks %s; a worker pulls or builds that as it starts, and `worker build` does so now", strings.Join(missing, ", "))
		return
	}
	e.report("images", name, passed, "present")
	if fits {
		e.try(ctx, definition)
	}
}

func (e *examination) checkHost(ctx context.Context, s *sandbox.Sandbox) (usable bool) {
	name, usable := s.Definition().Name, true
	for _, found := range s.Diagnose(ctx) {
		switch {
		case found.Fatal:
			usable = false
			e.report(found.Topic, name, failed, "%s; %s", found.Found, found.Advice)
		case found.Advice != "":
			e.report(found.Topic, name, warned, "%s; %s", found.Found, found.Advice)
		default:
			e.report(found.Topic, name, passed, "%s", found.Found)
		}
	}
	return usable
}

func (e *examination) reportEngine(s *sandbox.Sandbox) {
	engine := s.Engine()
	product, cgroups := engine.Product, "cgroups off"
	if engine.Rootless {
		product = "rootless " + product
	}
	if engine.CgroupVersion != "" {
		cgroups = "cgroup v" + engine.CgroupVersion
	}
	e.report(s.Definition().Engine, s.Definition().Name, passed, "%s %s at %s, %s, %s",
		product, engine.Version, engine.Address, cgroups, english.Plural(engine.CPUs, "CPU", ""))
}

func (e *examination) checkMemory(s *sandbox.Sandbox) (fits bool) {
	name, physical := s.Definition().Name, s.Engine().Memory
	allowance := cmp.Or(e.Pool.MemoryAllowance, physical)
	each := s.Footprint(sandbox.Request{Budget: s.Definition().Budget})
	room := int(allowance / each)
	switch {
	case room == 0:
		e.report("memory", name, failed, "one job may use %v, but the allowance is %v; "+
			"lower budget.memory_bytes or raise --memory-allowance", each, allowance)
	case allowance > physical:
		e.report("memory", name, warned, "the allowance of %v is more than the engine's %v, "+
			"so jobs can exhaust its host; lower --memory-allowance", allowance, physical)
	case room < e.Pool.Concurrency:
		e.report("memory", name, warned, "the allowance of %v has room for %d of the %d slots; "+
			"lower budget.memory_bytes or --concurrency", allowance, room, e.Pool.Concurrency)
	default:
		e.report("memory", name, passed, "room for %s of %v", english.Plural(room, "container", ""), each)
	}
	return room > 0
}
