package warmpool

import (
	"time"

	"github.com/sandq/sandq/internal/engine/strays"
)

// retryRemoval keeps trying to remove a container that has left the pool, with
// one last attempt when the pool closes. It is called under the lock.
func (p *Pool[C]) retryRemoval(container C) {
	p.strays++
	p.tasks.Go(func() {
		if err := strays.Remove(p.lifetime, time.Second, container.Remove); err != nil {
			p.config.Logger.Warn("a container was left behind", "error", err)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.strays--
	})
}

// Strays counts the containers whose removal failed and is being retried. They do not count against
// the allowance, so that a stuck one cannot block the pool.
func (p *Pool[C]) Strays() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.strays
}
