package store

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
)

// lockTTL is how long a lock outlasts a holder that has died.
const lockTTL = 10 * time.Second

var holdScript = redis.NewScript(source("lua/hold.lua"))

// Note returns nil if the tenant has none of that name.
func (s *Store) Note(ctx context.Context, tenant, name string) ([]byte, error) {
	note, err := s.client.Get(ctx, s.key("note", string(fleet.HashRef("note", tenant, name)))).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return note, err
}

// SaveNote keeps a small value for a time.
func (s *Store) SaveNote(ctx context.Context, tenant, name string, note []byte, lifetime time.Duration) error {
	return s.client.Set(ctx, s.key("note", string(fleet.HashRef("note", tenant, name))), note, lifetime).Err()
}

// TryLock returns nil if another holds the tenant's lock of that name. A lock can be lost in an outage, so it may
// only save work, and must not guard data.
func (s *Store) TryLock(ctx context.Context, tenant, name string) (unlock func(), _ error) {
	return s.tryLock(ctx, s.key("lock", string(fleet.HashRef("lock", tenant, name))), lockTTL)
}

// tryLock renews the lock until unlock is called.
func (s *Store) tryLock(ctx context.Context, key string, ttl time.Duration) (unlock func(), _ error) {
	keys, holder := []string{key}, uuid.NewString()
	hold := func(ctx context.Context, life time.Duration) (bool, error) {
		return holdScript.Run(ctx, s.client, keys, holder, life.Milliseconds()).Bool()
	}
	if held, err := hold(ctx, ttl); !held || err != nil {
		return nil, err
	}
	holding, stop := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for fleet.Sleep(holding, ttl/4) {
			_, _ = hold(holding, ttl) // the next turn tries again
		}
	}()
	return func() {
		stop()
		<-ended
		brief, stop := context.WithTimeout(context.WithoutCancel(ctx), Interval)
		defer stop()
		_, _ = hold(brief, 0) // or else it expires
	}, nil
}
