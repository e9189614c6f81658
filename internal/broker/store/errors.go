package store

import (
	"errors"
	"fmt"

	"github.com/sandq/sandq/limits"
)

// Errors that callers tell apart with [errors.Is].
var (
	ErrConflict    = errors.New("the id is already in use")
	ErrQueueFull   = errors.New("the queue is full")
	ErrTenantLimit = errors.New("too many jobs in flight")
	ErrNotFound    = errors.New("not found")
	ErrDiscarded   = errors.New("the result was saved by its producer and is no longer in Redis")
	ErrNoWorker    = errors.New("the worker is not connected")
)

// refusal turns a script's refusal code into an error.
func refusal(word string, limit int64) error {
	switch word {
	case "conflict":
		return fmt.Errorf("%w by a job with another body", ErrConflict)
	case "tenant":
		return fmt.Errorf("%w: the limit is %d; wait for some to finish", ErrTenantLimit, limit)
	case "jobs":
		return fmt.Errorf("%w: it holds its limit of %d jobs; try later or add workers", ErrQueueFull, limit)
	case "bytes":
		return fmt.Errorf("%w: this job would take it past its limit of %v; try later or add workers", ErrQueueFull, limits.Bytes(limit))
	case "stored":
		return fmt.Errorf("%w: detached batches may hold %v of jobs, and this tenant has its share; delete finished ones, or run this one attached", ErrQueueFull, limits.Bytes(limit))
	case "results":
		return fmt.Errorf("%w: detached batches and their results have passed %v, and this tenant has its share; delete finished ones", ErrQueueFull, limits.Bytes(limit))
	case "memory":
		return fmt.Errorf("%w: the rest of Redis's maxmemory is kept for results; try later or raise it", ErrQueueFull)
	case "replaced":
		return fmt.Errorf("%w by a later upload, or this one was deleted", ErrConflict)
	case "dismissed":
		return ErrDismissed
	default:
		return ErrNotFound
	}
}
