package pool

import "sync"

// mostPasts is the size of each of the two generations in pasts.
const mostPasts = 1 << 16

// Past is what is known of a scope's previous container. It lets a job be told of lost state when
// that container went without the scope being closed.
type Past struct {
	// Ran means that a job has started in it.
	Ran bool
	// Seen means that the loss has been reported, by rejecting a job.
	Seen bool
	// Created means that the scope was leased, so only a job with a new lease may recreate it.
	Created bool
}

// pasts is a bounded cache of Past by scope key, in two generations: when recent is full, it
// becomes older, and the previous older is dropped.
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
