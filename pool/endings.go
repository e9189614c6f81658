package pool

import (
	"sync"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/warmpool"
)

// mostEndings bounds what a pool keeps if nobody takes them.
const mostEndings = 256

// ScopeEnding says why a session or invocation lost its container.
type ScopeEnding struct {
	Key, Sandbox, Tenant string
	Identity             jobs.Identity
	Why                  warmpool.Ending
}

type endingLog struct {
	mu      sync.Mutex
	endings []ScopeEnding
}

func (l *endingLog) add(ending ScopeEnding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endings = append(l.endings[max(len(l.endings)+1-mostEndings, 0):], ending)
}

// TakeEndings returns those since the last call, oldest first, and at most the last 256.
func (p *Pool) TakeEndings() []ScopeEnding {
	p.endings.mu.Lock()
	defer p.endings.mu.Unlock()
	taken := p.endings.endings
	p.endings.endings = nil
	return taken
}
