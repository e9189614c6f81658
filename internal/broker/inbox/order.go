package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/broker/store"
)

// longestHold bounds the wait for the previous task, which asynq may never have handed over, or a
// full queue may be refusing.
const longestHold = 2 * time.Second

// inOrder is the Redis client of the inbox's server. asynq starts its handlers at
// once, in any order; this holds each dequeue back until the last task's job has
// been submitted, so that a worker keeps a session's steps in order.
type inOrder struct {
	*redis.Client
	open  context.Context
	queue store.TaskQueue
	// handled is signalled once a task's job has been submitted.
	handled chan struct{}
	// holding belongs to asynq's one dequeuing goroutine.
	holding bool
}

func newInOrder(open context.Context, client *redis.Client, queue store.TaskQueue) *inOrder {
	return &inOrder{Client: client, open: open, queue: queue, handled: make(chan struct{}, 1)}
}

func (o *inOrder) submitted() {
	select {
	case o.handled <- struct{}{}:
	default:
	}
}

func (o *inOrder) EvalSha(ctx context.Context, hash string, keys []string, args ...any) *redis.Cmd {
	return o.pace(keys, func() *redis.Cmd { return o.Client.EvalSha(ctx, hash, keys, args...) })
}

func (o *inOrder) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return o.pace(keys, func() *redis.Cmd { return o.Client.Eval(ctx, script, keys, args...) })
}

func (o *inOrder) pace(keys []string, send func() *redis.Cmd) *redis.Cmd {
	if len(keys) < 2 || keys[0] != o.queue.PendingKey() || keys[1] != o.queue.PausedKey() {
		return send()
	}
	if o.holding {
		select {
		case <-o.handled:
		case <-time.After(longestHold):
		case <-o.open.Done():
		}
	}
	select {
	case <-o.handled: // it came late, for an earlier task
	default:
	}
	reply := send()
	err := reply.Err()
	if o.holding = err == nil; err != nil && !errors.Is(err, redis.Nil) && !errors.Is(err, redis.ErrNoScript) {
		store.Sleep(o.open, store.Interval/2) // asynq would try again at once
	}
	return reply
}
