package consumer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/sandbox"
)

const (
	resumesAtOnce = 8
	// maxResumeWait allows for saving a large container whose settings have changed.
	maxResumeWait = 30 * time.Minute
)

// keepResuming takes over what other workers have left on this worker's engines, or handed over to it.
func (w *Worker) keepResuming(ctx context.Context) {
	var settled string
	var removed []string
	// A session whose files take long to come must not hold up the others.
	resuming, done, turns := map[string]bool{}, make(chan string), semaphore.NewWeighted(resumesAtOnce)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	for {
		var mark string
		select {
		case <-ctx.Done():
			return
		case key := <-done:
			delete(resuming, key)
			settled = "" // if it failed, the next heartbeat finds it again
			continue
		case mark = <-w.leftBehind:
		}
		if mark == settled {
			continue
		}
		left, err := w.member.Take(ctx, removed, slices.Collect(maps.Keys(resuming))...)
		if err != nil {
			continue // the next heartbeat asks again
		}
		if len(left.Sessions)+len(left.Containers)+len(left.Saved) == 0 {
			settled = mark
		}
		for _, record := range left.Sessions {
			resuming[record.Key] = true
			tasks.Go(func() {
				w.resume(ctx, record, turns)
				select {
				case done <- record.Key:
				case <-ctx.Done():
				}
			})
		}
		removed = w.discard(ctx, &left)
	}
}

// discard removes what no session needs any more, and names what has gone.
func (w *Worker) discard(ctx context.Context, left *store.LeftBehind) (removed []string) {
	for _, container := range left.Containers {
		if w.pool.Discard(ctx, container) == nil {
			removed = append(removed, container)
		}
	}
	for _, saved := range left.Saved {
		if w.pool.DiscardSaved(ctx, saved.Sandbox, saved.Tenant, saved.ID) == nil {
			removed = append(removed, saved.Name)
		}
	}
	return removed
}

func (w *Worker) resume(ctx context.Context, record sessions.Record, turns *semaphore.Weighted) {
	logger := w.loggerOf(&record)
	if record.Saved != "" && record.Engine != w.offer(record.Sandbox).Engine {
		if err := w.fetchSaved(ctx, &record); err != nil {
			logger.Warn("could not fetch a session's saved files; they stay on their engine", "error", err)
			// Reported as away, it is for that engine's workers again.
			record.Version++
			_, _ = w.sendRecords(ctx, record) // otherwise it is taken and fetched again
			return
		}
	}
	if turns.Acquire(ctx, 1) != nil {
		return
	}
	defer turns.Release(1)
	bounded, cancel := context.WithTimeout(ctx, maxResumeWait)
	defer cancel()
	switch err := w.pool.Resume(bounded, record); {
	case err == nil:
		logger.Info("resumed a session")
	case errors.Is(err, sandbox.ErrNotResumable):
		logger.Warn("a session was lost with its worker", "error", err)
	default:
		if ctx.Err() == nil {
			logger.Warn("could not resume a session; trying again", "error", err)
		}
		return
	}
	_ = w.store.Retry(ctx, func() error { return w.report(ctx, record.Key) }) // otherwise a heartbeat will
}

// offerLatest replaces whatever a channel of capacity one holds. It has a single sender.
func offerLatest[T any](channel chan T, value T) {
	select {
	case <-channel:
	default:
	}
	channel <- value
}
