package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandq/sandq/internal/fleet"
)

const (
	// rememberTime is the least time for which a worker knows a request after it last heard of it.
	rememberTime = 2 * time.Minute
	// A request is stopped once its caller has not been listening at maxMissed looks in a row, or has sent no check
	// for maxPatience. One look would not do, since the caller may be reconnecting.
	maxMissed = 2
	// The latest answers are kept in case they were lost: many small ones, and a few of over smallAnswer bytes.
	smallAnswer, maxSmallAnswers = 2 << 10, 4096
)

// answerer is a worker's end of the requests to it.
type answerer struct {
	store        *Store
	worker       string
	table        fleet.Table
	tasks        sync.WaitGroup
	small, large *lru.Cache[string, *message]

	mu      sync.Mutex
	running map[string]*work
	// ended has the ids of finished requests, in two generations, so that none is carried out twice.
	ended, endedEarlier map[string]bool
	generationBegan     time.Time
}

// work is a request that is being carried out.
type work struct {
	caller string
	cancel context.CancelFunc
	// The answerer's mutex guards these.
	checked time.Time
	missed  int
}

// Answer serves the requests to a worker until the context ends. It calls connected whenever it has subscribed.
func (s *Store) Answer(ctx context.Context, worker string, table fleet.Table, connected func()) {
	a := &answerer{store: s, worker: worker, table: table, running: map[string]*work{}, ended: map[string]bool{}}
	a.small, _ = lru.New[string, *message](maxSmallAnswers)
	a.large, _ = lru.New[string, *message](maxLarge)
	defer a.tasks.Wait()
	a.tasks.Go(func() {
		for fleet.Sleep(ctx, Interval) {
			a.stopAbandoned(ctx)
		}
	})
	s.subscribe(ctx, s.key("calls", worker), connected, func(text string) {
		m, err := parseMessage(text)
		if err != nil {
			s.logger.Warn("could not read a request", "error", err)
			return
		}
		a.receive(ctx, m)
	})
}

func (a *answerer) receive(ctx context.Context, m *message) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.generationBegan) > rememberTime {
		a.ended, a.endedEarlier, a.generationBegan = map[string]bool{}, a.ended, time.Now()
	}
	running, ended := a.running[m.ID], a.ended[m.ID] || a.endedEarlier[m.ID]
	if ended {
		a.ended[m.ID] = true
	}
	reply := &message{ID: m.ID, From: a.worker, Sends: m.Sends}
	switch {
	case m.Kind == kindCancel && running != nil:
		running.cancel()
		return
	case m.Kind == kindCancel: // it may have overtaken its request
		a.ended[m.ID] = true
		return
	case running != nil:
		running.checked, running.missed = time.Now(), 0
		reply.Kind = kindWorking
	case m.Kind == kindCheck:
		reply.Kind = kindRepeat
	case ended:
		reply = a.earlierAnswer(m.ID)
	default:
		wanted, cancel := context.WithCancel(ctx)
		a.running[m.ID] = &work{caller: m.From, cancel: cancel, checked: time.Now()}
		a.tasks.Go(func() {
			defer cancel()
			a.serve(wanted, m)
		})
		return
	}
	a.tasks.Go(func() { _, _ = a.store.send(ctx, m.From, reply) }) // the caller checks again
}

func (a *answerer) serve(ctx context.Context, request *message) {
	answer := &message{Kind: kindAnswer, ID: request.ID, From: a.worker}
	if err := a.run(ctx, request, answer); err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("%w: its worker is stopping, or lost touch with the caller", fleet.ErrLost)
		}
		answer.Failure = failureOf(err)
	}
	repeatable := a.table[request.Method].Repeatable
	switch {
	case repeatable: // if its answer is lost, it runs again
	case len(answer.Value)+len(answer.bulk) > smallAnswer:
		a.large.Add(request.ID, answer)
	default:
		a.small.Add(request.ID, answer)
	}
	// A stopping worker still tells its callers. The request runs until the answer is sent, so that no reply to a
	// check overtakes it.
	_, _ = a.store.send(context.WithoutCancel(ctx), request.From, answer)
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.running, request.ID)
	if !repeatable {
		a.ended[request.ID] = true
	}
}

func (a *answerer) run(ctx context.Context, m, answer *message) error {
	handler, err := a.table.Find(m.Method)
	if err != nil {
		return err
	}
	request, reply := handler.New()
	if err := m.unpack(request); err != nil {
		return err
	}
	if err := handler.Run(ctx, request, reply); err != nil {
		return err
	}
	answer.pack(reply)
	return nil
}

func (a *answerer) earlierAnswer(id string) *message {
	for _, answers := range []*lru.Cache[string, *message]{a.small, a.large} {
		if answer, found := answers.Get(id); found {
			return answer
		}
	}
	lost := fmt.Errorf("%w: its answer did not arrive", fleet.ErrLost)
	return &message{Kind: kindAnswer, ID: id, From: a.worker, Failure: failureOf(lost)}
}

// stopAbandoned ends the requests of callers that died without a word.
func (a *answerer) stopAbandoned(ctx context.Context) {
	overdue := map[string][]*work{}
	a.mu.Lock()
	for _, running := range a.running {
		if time.Since(running.checked) > checkInterval {
			overdue[running.caller] = append(overdue[running.caller], running)
		}
	}
	a.mu.Unlock()
	for caller, all := range overdue {
		heard, err := a.store.publish(ctx, a.store.client, a.store.key("calls", caller), nil)
		if err != nil {
			return // with Redis away, nothing is known of any caller
		}
		a.mu.Lock()
		for _, running := range all {
			if !heard {
				running.missed++
			}
			if running.missed >= maxMissed || time.Since(running.checked) > maxPatience {
				running.cancel()
			}
		}
		a.mu.Unlock()
	}
}
