package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// carpool lets small scripts share round trips, each of which costs Redis and
// this process more than a script does.
type carpool struct {
	client *redis.Client

	mu      sync.Mutex
	waiting []*passenger
	// busy is true while a trip that passengers started is under way, and due
	// once one of those waiting has no patience left.
	busy, due bool
}

type passenger struct {
	ctx   context.Context
	hash  string
	keys  []string
	args  []any
	reply chan *redis.Cmd
}

// seat is a client whose scripts go through the carpool.
type seat struct {
	*redis.Client
	send func(*passenger) *redis.Cmd
}

func (s seat) EvalSha(ctx context.Context, hash string, keys []string, args ...any) *redis.Cmd {
	return s.send(&passenger{ctx, hash, keys, args, make(chan *redis.Cmd, 1)})
}

// Driver sends each script at once, and takes along those that wait.
func (s *Store) Driver() redis.Scripter { return seat{s.client, s.carpool.drive} }

// Passenger lets each script wait this long for a [Store.Driver]. After that it
// goes as soon as no other passenger's trip is under way.
func (s *Store) Passenger(patience time.Duration) redis.Scripter {
	return seat{s.client, func(p *passenger) *redis.Cmd { return s.carpool.ride(p, patience) }}
}

func (c *carpool) drive(driver *passenger) *redis.Cmd {
	passengers := c.board()
	if len(passengers) == 0 {
		return c.client.EvalSha(driver.ctx, driver.hash, driver.keys, driver.args...)
	}
	c.carry(append(passengers, driver))
	return <-driver.reply
}

func (c *carpool) ride(p *passenger, patience time.Duration) *redis.Cmd {
	c.mu.Lock()
	if patience == 0 && !c.busy {
		c.busy = true
		c.mu.Unlock()
		defer c.nextTrip()
		return c.drive(p)
	}
	c.waiting, c.due = append(c.waiting, p), c.due || patience == 0
	c.mu.Unlock()
	if patience > 0 {
		defer time.AfterFunc(patience, c.hurry).Stop()
	}
	select {
	case reply := <-p.reply:
		return reply
	case <-p.ctx.Done():
		return redis.NewCmdResult(nil, p.ctx.Err())
	}
}

func (c *carpool) hurry() {
	c.mu.Lock()
	idle := !c.busy
	c.busy, c.due = true, true
	c.mu.Unlock()
	if idle {
		c.nextTrip()
	}
}

// nextTrip is for whoever set busy.
func (c *carpool) nextTrip() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy = c.due; c.busy {
		go func() {
			c.carry(c.board())
			c.nextTrip()
		}()
	}
}

// board leaves behind those whose callers have given up.
func (c *carpool) board() []*passenger {
	c.mu.Lock()
	defer c.mu.Unlock()
	passengers := c.waiting
	c.waiting, c.due = nil, false
	return slices.DeleteFunc(passengers, func(p *passenger) bool { return p.ctx.Err() != nil })
}

// carry is bounded by the client's timeouts, and by no one caller's context.
func (c *carpool) carry(passengers []*passenger) {
	ctx, pipe := context.Background(), c.client.Pipeline()
	replies := make([]*redis.Cmd, len(passengers))
	for i, p := range passengers {
		replies[i] = pipe.EvalSha(ctx, p.hash, p.keys, p.args...)
	}
	_, _ = pipe.Exec(ctx) // each script has its own error
	for i, p := range passengers {
		p.reply <- replies[i]
	}
}
