package pool

import "sync"

// mostPasts bounds how many scopes a pool remembers: twice this.
const mostPasts = 1 << 16

// Past is what is known of a scope's last container, in case it has gone without being closed.
type Past struct {
	// Ran means that a job has started in it.
	Ran bool
	// Seen means that a job has since been rejected for its loss.
	Seen bool
	// Created means that a caller leased it, and so only another lease may replace it.
	Created bool
}

// pasts remembers the scopes that were last used. When recent is full, it replaces older.
type pasts struct {
	mu            sync.Mutex
	recent, older map[string]Past
}

func (p *pasts) get(key string) Past {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.find(key)
}

func (p *pasts) find(key string) Past {
	if past, found := p.recent[key]; found {
		return past
	}
	return p.older[key]
}

func (p *pasts) update(key string, change func(*Past)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	past := p.find(key)
	change(&past)
	if p.recent == nil || len(p.recent) >= mostPasts {
		p.recent, p.older = map[string]Past{}, p.recent
	}
	p.recent[key] = past
}

func (p *pasts) forget(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.recent, key)
	delete(p.older, key)
}
