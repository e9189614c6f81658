package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/broker/store"
)

// intake runs the asynq server. Left alone, asynq polls each queue in turn with
// a round trip, sleeps when all are empty, and dequeues without recording who
// took a task. So a hook on its client answers its dequeue command instead: it
// waits for a free slot and a wake-up, and claims from all queues in one script.
// The hook also answers the acknowledgement, which storing the result has done.
//
// It recognises both commands by asynq's private key names; a test fails if a
// new version of asynq changes them.
type intake struct {
	worker *Worker
	server *asynq.Server
	client *redis.Client
	// open lasts until stop.
	open context.Context
	shut context.CancelFunc

	// These belong to asynq's one dequeuing goroutine.
	claimed []*attempt
	// more is false while a wake-up is needed before another claim is worth a round trip.
	more  bool
	pause *backoff.ExponentialBackOff
}

func (w *Worker) startIntake() (*intake, error) {
	in := &intake{worker: w, client: w.store.NewClient(), more: true, pause: store.NewBackoff()}
	in.open, in.shut = context.WithCancel(w.life)
	in.client.AddHook(in)
	queues := map[string]int{}
	for _, name := range w.member.Queues() {
		queues[name] = 1
	}
	in.server = asynq.NewServerFromRedisClient(in.client, asynq.Config{
		Queues: queues, StrictPriority: true,
		// Beyond the slots, this bounds the results that wait to be stored.
		Concurrency: 2*w.description.Slots + 8,
		// No task is ever scheduled, retried or retained by asynq.
		DelayedTaskCheckInterval: time.Hour, JanitorInterval: time.Hour,
		TaskCheckInterval: time.Millisecond, Logger: asynqLog{w.logger}, LogLevel: asynq.WarnLevel,
	})
	if err := in.server.Start(asynq.HandlerFunc(in.handle)); err != nil {
		in.shut()
		return nil, errors.Join(err, in.client.Close())
	}
	return in, nil
}

// stop returns once no more jobs will start.
func (in *intake) stop() {
	in.shut()
	in.server.Stop()
	for _, a := range in.claimed {
		in.worker.forget(a)
	}
}

func (in *intake) close() {
	in.server.Shutdown()
	_ = in.client.Close()
}

// handle ignores asynq's context, which ends with asynq's 30-second lease. That
// starts before the wait for a job, and does not survive an outage.
func (in *intake) handle(_ context.Context, task *asynq.Task) error {
	token, _ := strconv.ParseInt(string(task.Payload()), 10, 64)
	in.worker.mu.Lock()
	a := in.worker.attempts[token]
	in.worker.mu.Unlock()
	a.run()
	return nil
}

// next blocks until it has claimed a job, or returns nil after stop.
func (in *intake) next() *attempt {
	w := in.worker
	for len(in.claimed) == 0 {
		if !in.more && !in.receive(w.wake) || !in.receive(w.slots) {
			return nil
		}
		want := 1
		for ; len(w.slots) > 0; want++ {
			<-w.slots
		}
		var err error
		in.claimed, in.more, err = w.claim(want)
		w.free(want - len(in.claimed))
		if err == nil {
			in.pause.Reset()
			continue
		}
		if w.store.Observe(err); !store.IsAway(err) {
			w.logger.Error("could not take jobs", "error", err)
		}
		// A claim whose reply was lost is undone by the next heartbeat, which also wakes us.
		store.Sleep(in.open, in.pause.NextBackOff())
	}
	a := in.claimed[0]
	in.claimed = in.claimed[1:]
	return a
}

func (in *intake) receive(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return in.open.Err() == nil
	case <-in.open.Done():
		return false
	}
}

// ProcessHook is part of [redis.Hook].
func (in *intake) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		script, ok := command.(*redis.Cmd)
		if !ok || command.Name() != "evalsha" {
			return next(ctx, command)
		}
		switch {
		case hasKey(script, 0, "}:pending") && hasKey(script, 1, "}:paused"):
			a := in.next()
			if a == nil {
				return redis.Nil
			}
			// The task's payload, protobuf's field 2, tells handle which claim it is.
			token := strconv.FormatInt(a.claim.Token, 10)
			script.SetVal(a.claim.Task + string([]byte{2<<3 | 2, byte(len(token))}) + token)
		case hasKey(script, 0, "}:active") && hasKey(script, 4, "}:processed"):
			script.SetVal("OK")
		default:
			return next(ctx, command)
		}
		return nil
	}
}

// DialHook is part of [redis.Hook].
func (in *intake) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessPipelineHook is part of [redis.Hook].
func (in *intake) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func hasKey(script *redis.Cmd, index int, suffix string) bool {
	const firstKey = 3 // after EVALSHA, the hash and the number of keys
	if args := script.Args(); firstKey+index < len(args) {
		key, _ := args[firstKey+index].(string)
		return strings.HasSuffix(key, suffix)
	}
	return false
}

// asynqLog logs at debug level: asynq complains only of outages, which the store reports once.
type asynqLog struct{ logger *slog.Logger }

func (l asynqLog) Debug(args ...any) { l.logger.Debug(fmt.Sprint(args...), "library", "asynq") }
func (l asynqLog) Info(args ...any)  { l.Debug(args...) }
func (l asynqLog) Warn(args ...any)  { l.Debug(args...) }
func (l asynqLog) Error(args ...any) { l.Debug(args...) }
func (l asynqLog) Fatal(args ...any) { l.logger.Error(fmt.Sprint(args...), "library", "asynq") }
