package pool

import (
	"sync"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/warmpool"
)

// mostEndings caps the log of endings, in case TakeEndings is never called.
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

// TakeEndings returns and clears the endings recorded since the last call, oldest first. Only the
// last 256 are kept.
func (p *Pool) TakeEndings() []ScopeEnding {
	p.endings.mu.Lock()
	defer p.endings.mu.Unlock()
	taken := p.endings.endings
	p.endings.endings = nil
	return taken
}
