// Package sessions has the record of a session or invocation, and the rules by which it changes.
// The pool that holds a session's container is the only one to apply them. Redis keeps a copy of
// the record, to route jobs by and for the next owner.
package sessions

import (
	"math"
	"time"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// State says whether a session has a container, and a worker that serves it.
type State string

// The states of a session. One that nobody has heard of has the empty state, which is like Closed.
const (
	// Starting means that its first job is getting it a container.
	Starting State = "starting"
	Running  State = "running"
	// Saved means that it has no container, and that a worker holds the files from which it starts again.
	Saved State = "saved"
	// Away means that its container or its saved files have outlived their worker, and wait for another.
	Away State = "away"
	// Lost means that its container has gone without a close.
	Lost   State = "lost"
	Closed State = "closed"
)

// Ending says why a pool no longer holds a container.
type Ending string

// The reasons for which a pool gives up a session's container.
const (
	ByClose    Ending = "closed"
	ByEviction Ending = "evicted"
	ByIdleness Ending = "idle"
	ByExpiry   Ending = "expired"
	ByBreakage Ending = "broken"
	// ByLeaving means that the worker has stopped, or that another has taken the container.
	ByLeaving Ending = "worker_lost"
)

// Stamp orders the records of one session.
type Stamp struct {
	// Epoch names one life of the session's files. It is the time of its start in milliseconds, or more,
	// so that it rises even if the previous epoch has been forgotten.
	Epoch int64 `json:"epoch"`
	// Term rises each time that a worker takes the session over. It fences off former owners.
	Term int64 `json:"term"`
	// Version counts the owner's changes to the record.
	Version int64 `json:"version"`
}

// Record is all that is known of a session's latest epoch.
type Record struct {
	Stamp
	// Key is its [jobs.Job.ScopeKey].
	Key      string        `json:"key"`
	Tenant   string        `json:"tenant"`
	Sandbox  string        `json:"sandbox"`
	Scope    jobs.Scope    `json:"scope"`
	Identity jobs.Identity `json:"identity"`

	State State `json:"state"`
	// Ending is why the container has gone.
	Ending Ending `json:"ending,omitzero"`
	// Untold means that a container was lost, and that no result has said so yet.
	Untold bool `json:"untold,omitzero"`
	// Restored means that its processes and variables were left behind, and that no result has said so yet.
	Restored bool `json:"restored,omitzero"`
	// Paused means that nothing runs in it until it is resumed. If it has a container, that is frozen.
	Paused bool `json:"paused,omitzero"`

	// A session that exists has either a Container, or the id of its Saved files.
	Container string `json:"container,omitzero"`
	Saved     string `json:"saved,omitzero"`
	// Origin is the id of the saved files that the container started from. They can go once the queue knows of it.
	Origin string `json:"origin,omitzero"`
	// Engine is the key of the engine that has them.
	Engine string `json:"engine,omitzero"`
	// GraceMS is how long the container outlives both its worker and its lease. Without it the
	// container ends with its worker.
	GraceMS int64 `json:"grace,omitzero"`
	// Lease is nil if the session can be evicted. It is replaced, never changed in place.
	Lease *jobs.LeaseInfo `json:"lease,omitzero"`
}

// Expires is when the session's lease ends. It is zero if no caller has given it a lifetime.
func (r *Record) Expires() time.Time {
	if r.Lease == nil {
		return time.Time{}
	}
	return r.Lease.Expires
}

// Held reports whether a worker holds the session.
func (r *Record) Held() bool { return r.State == Running || r.State == Saved }

// Ordinary reports whether the session has no lease of its own.
func (r *Record) Ordinary() bool { return r.Lease == nil || r.Lease.ForMove }

// Linger is how long the session outlasts its lease, by pausing then.
func (r *Record) Linger() time.Duration {
	if r.Paused || r.Expires().IsZero() || r.Lease.AutoPause == nil {
		return 0
	}
	return r.Lease.AutoPause.Lifetime()
}

// Ends is when the session ends if nobody acts. It is zero if Expires is.
func (r *Record) Ends() time.Time { return r.Expires().Add(r.Linger()) }

// Pause records a pause. The session must have a lease.
func (r *Record) Pause(now time.Time, lifetime time.Duration) {
	lease := *r.Lease
	if !r.Paused && !lease.Expires.IsZero() {
		left := limits.Seconds(math.Ceil(lease.Expires.Sub(now).Seconds()))
		lease.ResumeSeconds = max(lease.ResumeSeconds, left)
	}
	lease.Expires, lease.ForMove = now.Add(lifetime).UTC().Truncate(time.Millisecond), false
	r.Lease, r.Paused = &lease, true
	r.Version++
}

// Resume records the end of a pause.
func (r *Record) Resume(now time.Time) {
	lease := *r.Lease
	lease.Expires = time.Time{}
	if lease.ResumeSeconds > 0 {
		lease.Expires = now.Add(lease.ResumeSeconds.Duration()).UTC().Truncate(time.Millisecond)
	}
	r.Lease, r.Paused = &lease, false
	r.Version++
}

// Save records that the session's container has given way to its saved files.
func (r *Record) Save(id string) {
	r.State, r.Saved, r.Restored = Saved, id, true
	r.Container, r.Origin = "", ""
	// Its callers have not agreed to a restore, and may rely on require_state for its processes and variables.
	r.Untold = r.Untold || r.Ordinary()
	r.Version++
}

// EndMove takes away the lease that a drain gave the session, if that is what it has.
func (r *Record) EndMove() {
	if r.Lease != nil && r.Lease.ForMove {
		r.Lease, r.GraceMS = nil, 0
		r.Version++
	}
}

// Supersedes reports whether r shows that the container of another record must no longer be used.
func (r *Record) Supersedes(other *Record) bool {
	if r.Epoch != other.Epoch {
		return r.Epoch > other.Epoch
	}
	return r.State == Closed || r.Ending == ByExpiry
}

// Next returns the record of the container that a job starts after r's has gone. now is the time
// in milliseconds.
func (r *Record) Next(job *jobs.Job, now int64) Record {
	next := Record{
		Stamp: Stamp{Epoch: max(r.Epoch+1, now)},
		Key:   job.ScopeKey(), Tenant: job.Tenant, Sandbox: job.Sandbox, Scope: job.Scope, Identity: job.Identity,
		State: Starting,
		// A job with a lease asks for a new container, and its result says whether it got one.
		Untold: r.Untold && job.Lease == nil,
	}
	if job.Scope == jobs.ScopeSession {
		next.Identity.Invocation = ""
	}
	return next
}

// End records that the pool no longer holds the session.
func (r *Record) End(why Ending) {
	r.Version++
	switch {
	case why == ByClose:
		r.State, r.Ending, r.Untold = Closed, why, false
	case why == ByLeaving && r.GraceMS > 0:
		r.State = Away
	default:
		r.State, r.Ending, r.Untold = Lost, why, true
	}
}

// Tell records that a result has reported the loss, or that the session was restored.
func (r *Record) Tell() {
	if r.Untold || r.Restored {
		r.Untold, r.Restored = false, false
		r.Version++
	}
}

// Admits reports whether the job may run as far as a pause goes. A job with a lease resumes the session.
func (r *Record) Admits(job *jobs.Job) bool {
	return !r.Paused || job.Lease != nil || r.Lease.AutoResume
}

// Refusal returns why the job must not run in the session as it is, or nil. The refusal itself
// reports the loss, so [Record.Tell] follows it.
func (r *Record) Refusal(job *jobs.Job) error {
	var why string
	switch {
	case r.State == Running && r.Untold && job.RequireState && !job.StartOnly:
		why = " lost its container, and the present one has had no job"
	case r.Held():
		return nil
	case r.State == Lost && !r.Expires().IsZero() && (job.Lease == nil || job.RequireState):
		why = "'s lease has ended, or its container was lost; create it again, or close it"
	case job.RequireState:
		why = " has no container: it is new, or was closed, evicted, idle for too long or lost with its worker"
	default:
		return nil
	}
	return &jobs.FieldError{Field: "require_state", Reason: "the " + string(job.Scope) + why}
}

// Placement is what a queue knows of a session when it hands one of its jobs to a pool.
type Placement struct {
	// Record is the queue's copy. It stands for any record of the pool's but one that it holds.
	Record Record
	// Now is the epoch for a container that the job starts.
	Now int64
	// Forgot means that the queue had forgotten an earlier container when it let this one start.
	Forgot bool
}
