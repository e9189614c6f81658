package fleet

import (
	"errors"
	"fmt"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Quota bounds what a tenant holds, on all servers and workers together. A zero field is no bound.
type Quota struct {
	MaxSessions      int          `json:"max_sessions,omitempty"`
	MaxSnapshotBytes limits.Bytes `json:"max_snapshot_bytes,omitempty"`
	MaxBuilds        int          `json:"max_builds,omitempty"`
}

// ErrQuota is for a request that the tenant's [Quota] refuses. Unlike [ErrTenantLimit], it lasts until the tenant
// gives something up.
var ErrQuota = errors.New("the tenant is at a limit of its token")

// QuotaError is an [ErrQuota] that names the limit, as the tokens file does.
type QuotaError struct{ Limit, Reason string }

func (e *QuotaError) Error() string { return e.Limit + ": " + e.Reason }

// Is implements the interface of [errors.Is].
func (*QuotaError) Is(target error) bool { return target == ErrQuota }

// TooManySessions refuses a new session to a tenant that has its limit.
func TooManySessions(limit int) error {
	reason := fmt.Sprintf("the tenant is at its limit of sessions, which is %d; close one first", limit)
	return &QuotaError{Limit: "max_sessions", Reason: reason}
}

// TooManyJobs is an [ErrTenantLimit].
func TooManyJobs(limit int) error {
	return fmt.Errorf("%w: the limit is %d (max_in_flight); wait for some to finish", ErrTenantLimit, limit)
}

// UsageDays is for how many days, today included, usage is kept.
const UsageDays = 400

// Spent is what a tenant's jobs and sessions have used.
type Spent struct {
	Jobs              int64   `json:"jobs" doc:"Jobs whose program started."`
	CPUSeconds        float64 `json:"cpu_seconds"`
	MemoryByteSeconds float64 `json:"memory_byte_seconds" doc:"Memory in use, times how long it was."`
}

// Add adds more to it.
func (s *Spent) Add(more Spent) {
	s.Jobs += more.Jobs
	s.CPUSeconds += more.CPUSeconds
	s.MemoryByteSeconds += more.MemoryByteSeconds
}

// SpentBy is what a job adds to its tenant's usage. A session's processor time and memory are left out, since
// they are read from its container. A job with start_only has no program.
func SpentBy(result *jobs.Result, scope jobs.Scope, startOnly bool) (spent Spent) {
	if result.Started && !startOnly {
		spent.Jobs = 1
	}
	if scope.KeepsState() {
		return spent
	}
	spent.CPUSeconds = result.Usage.CPUMS / 1000
	if result.Compile != nil {
		spent.CPUSeconds += result.Compile.CPUMS / 1000
	}
	spent.MemoryByteSeconds = float64(result.Usage.MaxRSSBytes) * result.Timing.RunMS / 1000
	return spent
}

// Spending has what each tenant has spent.
type Spending map[string]Spent

// Add adds to a tenant's.
func (s Spending) Add(tenant string, more Spent) {
	if more == (Spent{}) {
		return
	}
	more.Add(s[tenant])
	s[tenant] = more
}

// Usage is what a tenant has used lately, and what it holds now.
type Usage struct {
	Tenant string `json:"tenant"`
	Since  string `json:"since" format:"date" doc:"The first day that is counted, in UTC."`
	Spent
	Sessions    int          `json:"sessions" doc:"Those that it has now."`
	StoredBytes limits.Bytes `json:"stored_bytes" doc:"The sum of stored."`
	Stored      Stored       `json:"stored"`
	Incomplete  bool         `json:"incomplete,omitempty" doc:"A worker did not answer, so stored may be too low."`
	Days        []DayUsage   `json:"days" nullable:"false" doc:"Those with any usage, oldest first."`
}

// DayUsage is what a tenant spent in one day of UTC.
type DayUsage struct {
	Date string `json:"date" format:"date"`
	Spent
}

// Stored is what a tenant keeps. What several engines hold counts once.
type Stored struct {
	Snapshots  limits.Bytes `json:"snapshot_bytes" doc:"Snapshots and tagged images: what max_snapshot_bytes bounds."`
	BuildCache limits.Bytes `json:"build_cache_bytes"`
	Sessions   limits.Bytes `json:"saved_session_bytes"`
	Batches    limits.Bytes `json:"batch_bytes" doc:"Detached batches and their results."`
}
