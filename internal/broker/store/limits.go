package store

import (
	"cmp"
	"time"

	"github.com/sandq/sandq/limits"
)

// Limits bound what an instance keeps in Redis. The newest worker sets
// them; a zero field takes its default.
type Limits struct {
	// MaxQueuedJobs bounds unfinished jobs; the default is 100,000.
	MaxQueuedJobs int
	// MaxQueuedBytes bounds their size; the default is 1 GiB.
	MaxQueuedBytes limits.Bytes
	// MaxStoredBytes bounds detached batches, half of it being kept for their
	// results; the default is 2 GiB. Past it, each tenant has an equal share.
	MaxStoredBytes limits.Bytes
	// ResultTTL is how long a result is kept; the default is an hour.
	ResultTTL time.Duration
}

func (l Limits) stored() map[string]int64 {
	return map[string]int64{
		"max_jobs":   int64(cmp.Or(l.MaxQueuedJobs, 100_000)),
		"max_bytes":  int64(cmp.Or(l.MaxQueuedBytes, limits.GiB)),
		"max_stored": int64(cmp.Or(l.MaxStoredBytes, 2*limits.GiB)),
		"result_ttl": max(cmp.Or(l.ResultTTL, time.Hour).Milliseconds(), 1),
	}
}
