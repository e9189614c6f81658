package service

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
)

// Queue sends jobs through Redis to workers.
type Queue struct {
	producer.Backend
	Store *store.Store
	requests
	// background has the goroutines that cancel jobs whose callers have gone.
	background sync.WaitGroup
}

// OpenQueue fails at once if Redis does not answer. Later outages are waited out.
func OpenQueue(ctx context.Context, options store.Options) (*Queue, error) {
	st, err := store.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	p, err := producer.New(ctx, st)
	if err != nil {
		return nil, errors.Join(err, st.Close())
	}
	q := &Queue{Backend: producer.Backend{Producer: p}, Store: st}
	q.router, q.locks = waking{q, q}, q
	return q, nil
}

// Sessions implements [Service].
func (q *Queue) Sessions(ctx context.Context, caller Caller) ([]fleet.Session, error) {
	all, err := q.Store.Sessions(ctx)
	return slices.DeleteFunc(all, func(session fleet.Session) bool { return session.Tenant != caller.Tenant }), err
}

// CloseSession implements [Service].
func (q *Queue) CloseSession(ctx context.Context, scopeKey string) error {
	return q.Store.CloseSession(ctx, scopeKey)
}

// Durable implements [Service].
func (q *Queue) Durable() bool { return true }

// Ready implements [Service].
func (q *Queue) Ready(ctx context.Context) error { return q.Store.Ping(ctx) }

// Fleet implements [Service].
func (q *Queue) Fleet() *store.Store { return q.Store }

// Close implements [admit.Backend]. The jobs go on.
func (q *Queue) Close() error {
	q.background.Wait()
	return errors.Join(q.Producer.Close(), q.Store.Close())
}
