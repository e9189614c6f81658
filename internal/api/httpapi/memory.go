package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/limits"
)

// smallBody is the largest that is not counted: the number of connections bounds those.
const smallBody = 64 * limits.KiB

var errNoMemory = errors.New("the server is busy with other large requests; try again")

// budget counts the bytes of large bodies in memory. A request waits for its
// share. A response is never held back, since it is in memory already, so it may
// overdraw the budget; past the same amount again, small requests wait too.
type budget struct {
	total limits.Bytes

	mu   sync.Mutex
	free limits.Bytes
	// freed is closed, and replaced, when free grows.
	freed chan struct{}
}

func newBudget(total limits.Bytes) *budget {
	return &budget{total: total, free: total, freed: make(chan struct{})}
}

func (b *budget) add(size limits.Bytes) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free += size; size > 0 {
		close(b.freed)
		b.freed = make(chan struct{})
	}
}

// take returns nil if it took the bytes, and otherwise when to try again.
func (b *budget) take(size limits.Bytes) (retry <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free < size && (size > 0 || b.free < -b.total) {
		return b.freed
	}
	b.free -= size
	return nil
}

// lease is one request's share of a budget.
type lease struct {
	budget *budget
	held   limits.Bytes
}

// reserve replaces the share. It holds nothing while it waits, so that requests
// cannot wait for each other. A size above the whole budget takes it all.
func (l *lease) reserve(ctx context.Context, size limits.Bytes, patience time.Duration) error {
	l.shrink(0)
	if size <= smallBody {
		size = 0
	}
	size = min(size, l.budget.total)
	var timeUp <-chan time.Time
	for retry := l.budget.take(size); retry != nil; retry = l.budget.take(size) {
		if timeUp == nil {
			timeUp = time.After(patience)
		}
		select {
		case <-retry:
		case <-timeUp:
			return errNoMemory
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	l.held = size
	return nil
}

func (l *lease) shrink(to limits.Bytes) {
	if l.held > to {
		l.budget.add(l.held - to)
		l.held = to
	}
}

// readBody returns the whole body, whose memory stays reserved until the request ends.
func (s *Server) readBody(ctx context.Context, limit limits.Bytes) ([]byte, error) {
	c := callOf(ctx)
	body, err := c.bounded(limit)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	size := limits.Bytes(c.length)
	if size < 0 { // a body that was not announced is small, or else may be as large as any
		if _, err := data.ReadFrom(io.LimitReader(body, int64(smallBody)+1)); err != nil {
			return nil, readProblem(err)
		}
		if size = limits.Bytes(data.Len()); size > smallBody {
			size = limit
		}
	}
	if err := c.lease.reserve(ctx, size, s.config.Patience); err != nil {
		_, _ = io.Copy(io.Discard, body) // most clients read no answer until they have sent it all
		return nil, err
	}
	data.Grow(int(max(c.length, 0)) + bytes.MinRead)
	if _, err := data.ReadFrom(body); err != nil {
		return nil, readProblem(err)
	}
	c.lease.shrink(limits.Bytes(data.Len()))
	return data.Bytes(), nil
}

// bounded refuses an announced excess before any of it is read.
func (c *call) bounded(limit limits.Bytes) (io.Reader, error) {
	if c.length > int64(limit) {
		return nil, readProblem(&http.MaxBytesError{Limit: int64(limit)})
	}
	return http.MaxBytesReader(nil, c.body, int64(limit)), nil
}

func readProblem(err error) error {
	if excess, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fieldProblem(http.StatusRequestEntityTooLarge, "body", fmt.Sprintf("is larger than the limit of %v", limits.Bytes(excess.Limit)))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return huma.NewError(http.StatusRequestTimeout, fmt.Sprintf("the body stalled, or came at less than %v a second", slowestRate))
	}
	return fieldProblem(http.StatusBadRequest, "body", err.Error())
}

// awaitMemory comes before reading a result, whose size is not known beforehand.
func (s *Server) awaitMemory(ctx context.Context) error {
	return callOf(ctx).lease.reserve(ctx, 0, s.config.Patience)
}
