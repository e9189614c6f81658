package pool

import (
	"container/list"
	"context"
	"slices"
	"sync"

	"github.com/sandq/sandq/jobs"
)

// semaphore hands out slots by priority, then in order of asking.
type semaphore struct {
	size int

	mu      sync.Mutex
	used    int
	waiting [3]list.List // of chan struct{}, by rank in jobs.Priorities
}

// ask takes a place in line at once. The function that it returns waits for
// the slot; after nil from that, the caller must release.
func (s *semaphore) ask(priority jobs.Priority) (wait func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used < s.size {
		s.used++
		return func(context.Context) error { return nil }
	}
	line, granted := &s.waiting[slices.Index(jobs.Priorities(), priority)], make(chan struct{})
	place := line.PushBack(granted)
	return func(ctx context.Context) error {
		select {
		case <-granted:
			return nil
		case <-ctx.Done():
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		select {
		case <-granted:
			return nil
		default:
			line.Remove(place)
			return ctx.Err()
		}
	}
}

func (s *semaphore) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for rank := range s.waiting {
		if line := &s.waiting[rank]; line.Len() > 0 {
			close(line.Remove(line.Front()).(chan struct{}))
			return
		}
	}
	s.used--
}

func (s *semaphore) inUse() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}
