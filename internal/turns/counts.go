package turns

import (
	"context"
	"sync"
)

// Counts bounds how much of something each party has at once. Unlike [Slots], parties take nothing from each other.
// The zero value is ready, and it is safe for concurrent use.
type Counts struct {
	mu   sync.Mutex
	held map[string]int
	// left, if anybody waits, is closed when a count falls.
	left chan struct{}
}

// TryEnter counts one more for the party, until leave is called. It returns nil if the party has its limit.
func (c *Counts) TryEnter(name string, limit int) (leave func()) {
	leave, _ = c.enter(name, limit)
	return leave
}

// Enter waits until [Counts.TryEnter] succeeds.
func (c *Counts) Enter(ctx context.Context, name string, limit int) (leave func(), _ error) {
	for {
		leave, left := c.enter(name, limit)
		if leave != nil {
			return leave, nil
		}
		select {
		case <-left:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (c *Counts) enter(name string, limit int) (leave func(), left <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[name] >= limit {
		if c.left == nil {
			c.left = make(chan struct{})
		}
		return nil, c.left
	}
	if c.held == nil {
		c.held = map[string]int{}
	}
	c.held[name]++
	return func() { c.leave(name) }, nil
}

func (c *Counts) leave(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[name]--
	if c.held[name] == 0 {
		delete(c.held, name)
	}
	if c.left != nil {
		close(c.left)
		c.left = nil
	}
}
