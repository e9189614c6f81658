package store

import (
	"fmt"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

// refusal turns a script's refusal code into an error.
func refusal(word string, limit int64) error {
	switch word {
	case "conflict":
		return fmt.Errorf("%w by a job with another body", fleet.ErrConflict)
	case "tenant":
		return fleet.TooManyJobs(int(limit))
	case "sessions":
		return fleet.TooManySessions(int(limit))
	case "jobs":
		return fmt.Errorf("%w: it holds its limit of %d jobs; try later or add workers", fleet.ErrQueueFull, limit)
	case "bytes":
		return fmt.Errorf("%w: this job would take it past its limit of %v; try later or add workers", fleet.ErrQueueFull,
			limits.Bytes(limit))
	case "stored":
		return fmt.Errorf("%w: detached batches may hold %v of jobs, and this tenant has its share; "+
			"delete finished ones, or run this one attached", fleet.ErrQueueFull, limits.Bytes(limit))
	case "results":
		return fmt.Errorf("%w: detached batches and their results have passed %v, and this tenant has its share; "+
			"delete finished ones", fleet.ErrQueueFull, limits.Bytes(limit))
	case "memory":
		return fmt.Errorf("%w: the rest of Redis's maxmemory is kept for results; try later or raise it", fleet.ErrQueueFull)
	case "replaced":
		return fmt.Errorf("%w by a later upload, or this one was deleted", fleet.ErrConflict)
	case "dismissed":
		return ErrDismissed
	default:
		return fleet.ErrNotFound
	}
}
