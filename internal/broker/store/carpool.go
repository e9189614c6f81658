package store

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Carpool sends a script at once if none is under way, and otherwise with all
// the others that come meanwhile. It suits small scripts that hold up no slot.
type Carpool struct {
	*redis.Client
	// road is held for each round trip.
	road sync.Mutex

	mu   sync.Mutex
	next *ride
}

type ride struct {
	pipe    redis.Pipeliner
	arrived chan struct{}
}

// Carpool is the one that carries this store's results.
func (s *Store) Carpool() *Carpool { return s.carpool }

// EvalSha returns once the script has its reply, which the client's timeouts bound.
func (c *Carpool) EvalSha(ctx context.Context, hash string, keys []string, args ...any) *redis.Cmd {
	c.mu.Lock()
	first := c.next == nil
	if first {
		c.next = &ride{pipe: c.Pipeline(), arrived: make(chan struct{})}
	}
	r := c.next
	reply := r.pipe.EvalSha(ctx, hash, keys, args...)
	c.mu.Unlock()
	if first {
		c.road.Lock()
		c.mu.Lock()
		c.next = nil
		c.mu.Unlock()
		_, _ = r.pipe.Exec(context.WithoutCancel(ctx)) // each script has its own error
		c.road.Unlock()
		close(r.arrived)
	}
	<-r.arrived
	return reply
}
