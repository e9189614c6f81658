package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
)

// Redis does not know which engines hold a snapshot: their workers are asked. It knows only which snapshots
// were deleted, since a copy may be on its way or on an engine with no worker, and which are being fetched.

// maxDeletionLife bounds how long a deletion is remembered. No user's snapshot lives as long.
const maxDeletionLife = 30 * 24 * time.Hour

// NoteDeletion remembers that a snapshot was deleted, until it would have expired. It reports whether that is news.
func (s *Store) NoteDeletion(ctx context.Context, snapshot fleet.Ref, expires time.Time) (bool, error) {
	life := min(time.Until(expires), maxDeletionLife) + time.Minute // clocks differ
	return s.client.SetNX(ctx, s.key("deleted", string(snapshot)), Format, max(life, time.Minute)).Result()
}

// Deleted reports, for each snapshot, whether [Store.NoteDeletion] was called.
func (s *Store) Deleted(ctx context.Context, snapshots ...fleet.Ref) ([]bool, error) {
	replies, err := s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, snapshot := range snapshots {
			pipe.Exists(ctx, s.key("deleted", string(snapshot)))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	deleted := make([]bool, len(replies))
	for i, reply := range replies {
		deleted[i] = reply.(*redis.IntCmd).Val() > 0
	}
	return deleted, nil
}

// TryFetchLock makes the caller the one that fetches a snapshot to its engine. It returns nil if another is. The lock
// outlasts a holder that has died by ttl.
func (s *Store) TryFetchLock(ctx context.Context, fetch fleet.Ref, ttl time.Duration) (unlock func(), _ error) {
	return s.tryLock(ctx, s.key("fetching", string(fetch)), ttl)
}
