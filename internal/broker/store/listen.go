package store

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
)

// Interval is the default time between a worker's heartbeats, and between a waiting producer's sweeps.
const Interval = time.Second

// A subscriber sends itself an empty message every echoInterval, and subscribes again once maxEchoes in a row have
// brought nothing. A large message on a slow link may hold them up.
const echoInterval, maxEchoes = time.Second, 10

// NoticeKind is the first byte of a message to a worker or a producer.
type NoticeKind byte

// The kinds of notice.
const (
	// NoticeConnected comes first on each connection: notices may have been missed.
	NoticeConnected NoticeKind = 0
	NoticeWake      NoticeKind = 'w' // to a worker: there are tasks, in the queue Text if that is set
	NoticeDrive     NoticeKind = 'd' // to a worker: a detached batch needs a driver
	NoticeCancel    NoticeKind = 'x' // to a worker: stop the job
	NoticeResult    NoticeKind = 'r' // to a producer: Text is for [DecodeResult]
	NoticeCheck     NoticeKind = 'c' // to a producer: look at the job again
	NoticeOutput    NoticeKind = 'o' // to a producer: there is more output
)

// Notice is a pub/sub message that saves polling. It can be lost, so the keys stay the source of truth.
type Notice struct {
	Kind NoticeKind
	Ref  fleet.Ref
	Text string
}

// Listen passes on the notices for a worker or watcher, reconnecting as need
// be, until the context ends. handle must not block.
func (s *Store) Listen(ctx context.Context, id string, handle func(Notice)) {
	s.subscribe(ctx, s.key("to", id), func() { handle(Notice{Kind: NoticeConnected}) }, func(text string) {
		if notice, ok := parseNotice(text); ok {
			handle(notice)
		}
	})
}

func parseNotice(text string) (Notice, bool) {
	if len(text) <= fleet.RefLength {
		return Notice{Kind: NoticeWake}, text == string(NoticeWake)
	}
	return Notice{
		Kind: NoticeKind(text[0]), Ref: fleet.Ref(text[1 : 1+fleet.RefLength]), Text: text[1+fleet.RefLength:],
	}, true
}

// subscribe passes on a channel's messages until the context ends. Each channel has its own connection, so that a
// file transfer delays no result. go-redis replaces a connection that breaks, and awaitDeafness finds the others.
func (s *Store) subscribe(ctx context.Context, channel string, connected func(), handle func(text string)) {
	for pause := fleet.NewBackoff(); ctx.Err() == nil; fleet.Sleep(ctx, pause.NextBackOff()) {
		subscription := s.client.Subscribe(ctx, channel)
		// The channel would reconnect twenty times a second throughout an outage, so it waits for a first success.
		if _, err := subscription.ReceiveTimeout(ctx, networkTimeout); err != nil {
			_ = subscription.Close()
			continue
		}
		pause.Reset()
		connected()
		var unanswered atomic.Int32
		var watching sync.WaitGroup
		watch, stop := context.WithCancel(ctx)
		watching.Go(func() {
			s.awaitDeafness(watch, channel, &unanswered)
			_ = subscription.Close()
		})
		for received := range subscription.ChannelWithSubscriptions(redis.WithChannelHealthCheckInterval(0)) {
			unanswered.Store(0)
			if message, ok := received.(*redis.Message); !ok {
				connected()
			} else if message.Payload != "" {
				handle(message.Payload)
			}
		}
		stop()
		watching.Wait()
	}
}

// awaitDeafness returns when a subscription is no use: Redis is away, the network drops its packets, or a failover has
// left it on what is now a replica. A Redis that is only slow keeps it, with the messages that are on their way.
func (s *Store) awaitDeafness(ctx context.Context, channel string, unanswered *atomic.Int32) {
	for fleet.Sleep(ctx, echoInterval) && unanswered.Add(1) <= maxEchoes {
		if heard, err := s.publish(ctx, s.client, channel, nil); !heard && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// publish reports whether the channel has a subscriber at the primary. A replica would take the message too, and pass
// it to nobody, so a write that changes nothing goes with it: go-redis drops a connection that refuses one.
func (s *Store) publish(ctx context.Context, client *redis.Client, channel string, text []byte) (heard bool, _ error) {
	pipe := client.Pipeline()
	pipe.Del(ctx, s.key("nothing"))
	listeners := pipe.Publish(ctx, channel, text)
	if _, err := pipe.Exec(ctx); redis.IsReadOnlyError(err) {
		return false, err
	}
	return listeners.Val() > 0, listeners.Err()
}
