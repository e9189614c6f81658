package warmpool

import "time"

// Visit returns the container of a tenant's retained scope, whether or not it
// is leased. That counts as a use, but does not keep the container from ending.
func (p *Pool[C]) Visit(tenant, key string) (container C, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.scope(key)
	if e == nil || e.state != ready || e.tenant != tenant || !e.container.Alive() {
		return container, false
	}
	e.lastUsed = time.Now()
	return e.container, true
}
