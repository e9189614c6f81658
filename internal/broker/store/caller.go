package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
)

const (
	// checkInterval is how often a caller asks after a request that has no answer.
	checkInterval = 2 * time.Second
	// defaultPatience is how long Redis or a worker may be silent before a request counts as lost. maxPatience
	// keeps that within the time for which a worker remembers the request.
	defaultPatience, maxPatience = 10 * time.Second, rememberTime / 2
	// Redis drops a subscriber that is 32 MB behind. So only maxLarge large messages are on their way at once;
	// but a request that takes longer than maxCrossing is waiting for something else.
	maxLarge, maxCrossing = 16, 500 * time.Millisecond
)

// caller is a store's end of its requests to workers. It subscribes at the first of them.
type caller struct {
	id string
	// client sends all requests and answers. Its connections are its own, so that no job or heartbeat waits for one
	// behind them. bulk shares those, and allows time for large messages.
	client, bulk *redis.Client
	subscribe    func()
	// connected is closed once the subscription has worked.
	connected chan struct{}
	life      context.Context
	stop      context.CancelFunc
	listening sync.WaitGroup
	large     chan struct{}
	// waiting has the *exchange of each request, by id.
	waiting sync.Map
	// heard is when each worker last sent anything. On a slow link, one answer may wait long behind others.
	heard *lru.Cache[string, time.Time]
}

func newCaller(s *Store) *caller {
	c := &caller{id: uuid.NewString(), connected: make(chan struct{}), large: make(chan struct{}, maxLarge)}
	c.client = s.NewClient()
	c.bulk = c.client.WithTimeout(2 * time.Minute)
	c.heard, _ = lru.New[string, time.Time](4096)
	c.life, c.stop = context.WithCancel(context.Background())
	c.subscribe = sync.OnceFunc(func() {
		connected := sync.OnceFunc(func() { close(c.connected) })
		c.listening.Go(func() { s.subscribe(c.life, s.key("calls", c.id), connected, c.receive) })
	})
	return c
}

// close fails the requests that are waiting.
func (c *caller) close() {
	c.stop()
	c.subscribe() // so that no request is starting the subscription
	c.listening.Wait()
	_ = c.client.Close()
}

func (c *caller) receive(text string) {
	m, err := parseMessage(text)
	if err != nil {
		return
	}
	c.heard.Add(m.From, time.Now())
	waiting, found := c.waiting.Load(m.ID)
	if !found || m.Kind == kindWorking {
		return
	}
	inbox := waiting.(*exchange).repeats
	if m.Kind == kindAnswer {
		inbox = waiting.(*exchange).answers
	}
	select {
	case inbox <- m:
	default:
	}
}

// Callee is the worker with the given id, for [fleet.Method.Call]. A request fails with [fleet.ErrNoWorker] if the
// worker is not listening, and with [fleet.ErrLost] if the worker dies, or if it or Redis is silent for as long as
// patience. Zero means ten seconds.
func (s *Store) Callee(worker string, patience time.Duration) fleet.Callee {
	return remoteWorker{s, worker, min(cmp.Or(patience, defaultPatience), maxPatience)}
}

type remoteWorker struct {
	store    *Store
	id       string
	patience time.Duration
}

// exchange is one request, from its first sending to its answer.
type exchange struct {
	remoteWorker
	request          message
	answers, repeats chan *message
	// sends counts those that may have reached the worker.
	sends int
}

func (w remoteWorker) Call(ctx context.Context, method string, request, reply any) error {
	c := w.store.caller
	c.subscribe()
	select {
	case <-c.connected:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(w.patience):
		return fmt.Errorf("%w: cannot subscribe to answers", fleet.ErrNoWorker)
	}
	if sized, ok := request.(interface{ Large() bool }); ok && sized.Large() {
		select {
		case c.large <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		release := sync.OnceFunc(func() { <-c.large })
		defer release()
		defer time.AfterFunc(maxCrossing, release).Stop()
	}

	e := &exchange{remoteWorker: w, answers: make(chan *message, 1), repeats: make(chan *message, 1)}
	e.request = message{Kind: kindRequest, ID: uuid.NewString(), From: c.id, Method: method}
	e.request.pack(request)
	c.waiting.Store(e.request.ID, e)
	defer c.waiting.Delete(e.request.ID)
	answer, err := e.await(ctx)
	if err == nil {
		return answer.unpack(reply)
	}
	if e.sends > 0 {
		brief, stop := context.WithTimeout(context.WithoutCancel(ctx), Interval/2)
		defer stop()
		_, _ = w.store.send(brief, w.id, e.note(kindCancel)) // or else the worker misses our checks
	}
	return err
}

func (e *exchange) note(kind messageKind) *message {
	return &message{Kind: kind, ID: e.request.ID, From: e.request.From, Sends: e.sends}
}

func (e *exchange) await(ctx context.Context) (*message, error) {
	c := e.store.caller
	since := time.Now()
	for next := &e.request; ; {
		pause := checkInterval
		err := e.send(ctx, next)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case IsUnavailable(err) || errors.Is(err, errAway):
			pause = Interval / 10
		case err != nil:
			return nil, err
		case next.Kind == kindRequest && e.sends == 1:
			since = time.Now() // a large request may have taken long to send
		}
		next = e.note(kindCheck)
		sent := time.Now()
		select {
		case answer := <-e.answers:
			return answer, nil
		case repeat := <-e.repeats:
			if repeat.Sends == e.sends {
				next = &e.request
			}
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.life.Done():
			return nil, fmt.Errorf("%w: the client is closing", fleet.ErrLost)
		}
		if len(e.answers) > 0 {
			return <-e.answers, nil
		}
		heard, _ := c.heard.Peek(e.id)
		wasFrozen := time.Since(sent) > maxPatience // and so the worker may have forgotten the request
		if wasFrozen || min(time.Since(since), time.Since(heard)) > e.patience {
			return nil, fmt.Errorf("%w: %w", fleet.ErrLost, errAway)
		}
	}
}

var errAway = errors.New("its worker does not answer")

// send fails with errAway if the worker is not listening, but may come back with the answer.
func (e *exchange) send(ctx context.Context, m *message) error {
	heard, err := e.store.send(ctx, e.id, m)
	if !heard && err == nil && e.sends == 0 {
		return fmt.Errorf("%.80q: %w", e.id, fleet.ErrNoWorker)
	}
	if m.Kind == kindRequest {
		e.sends++
	}
	if heard || err != nil {
		return err
	}
	living, err := e.store.living(ctx)
	if err == nil && !slices.Contains(living, e.id) {
		return fmt.Errorf("%w: its worker has stopped", fleet.ErrLost)
	}
	return errAway
}
