package pool

import "github.com/sandq/sandq/sandbox"

// Visit returns the container of a tenant's session or invocation, by its [jobs.Job.ScopeKey], for
// process and file calls outside its jobs. It takes no slot, and resets the idle timer. The
// container may end at any time.
func (p *Pool) Visit(tenant, scopeKey string) (_ *sandbox.Container, found bool) {
	for _, containers := range p.allEngines() {
		if held, found := containers.Visit(tenant, scopeKey); found {
			return held.Container, true
		}
	}
	return nil, false
}
