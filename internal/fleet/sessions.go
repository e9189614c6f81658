package fleet

import (
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
)

// Session is a session or invocation that a worker holds.
type Session struct {
	Key      string        `json:"key"` // its [jobs.Job.ScopeKey]
	Tenant   string        `json:"tenant,omitempty"`
	Sandbox  string        `json:"sandbox"`
	Scope    jobs.Scope    `json:"scope"`
	Identity jobs.Identity `json:"identity"`
	Worker   string        `json:"worker"`
	// LastUsed is when its latest job was taken from the queue.
	LastUsed time.Time `json:"last_used"`
	// Jobs counts those that are running or waiting.
	Jobs   int          `json:"jobs"`
	State  SessionState `json:"state" enum:"starting,running,paused,saved,away"`
	Paused bool         `json:"paused,omitempty" doc:"Also set for a paused session that is away."`
	Saved  bool         `json:"saved,omitempty" doc:"It has no container, and only its files are kept."`
	Detail string       `json:"detail,omitempty" doc:"What a session that is away waits for."`
	Lease  *Lease       `json:"lease,omitempty" doc:"Absent for one that can be evicted."`
	// Engine is the key of the engine that has its container or its files.
	Engine    string `json:"-"`
	Container string `json:"-"`
	Epoch     int64  `json:"-"`
}

// SessionOf describes a record. The caller adds what only the queue or the pool knows.
func SessionOf(record *sessions.Record) Session {
	session := Session{
		Key: record.Key, Tenant: record.Tenant, Sandbox: record.Sandbox, Scope: record.Scope, Identity: record.Identity,
		State: record.State, Lease: record.Lease, Engine: record.Engine, Container: record.Container, Epoch: record.Epoch,
	}
	if record.State != sessions.Starting {
		session.Paused, session.Saved = record.Paused, record.Saved != ""
	}
	if record.Held() && record.Paused {
		session.State = SessionPaused
	}
	return session
}

// SessionState says whether a session has a container and a worker.
type SessionState = sessions.State

// The states that callers see.
const (
	SessionStarting = sessions.Starting
	SessionRunning  = sessions.Running
	// SessionSaved means that it has no container, and starts again from its files when it is next used.
	SessionSaved = sessions.Saved
	// SessionPaused is what callers see of a running or saved session whose record is paused.
	SessionPaused SessionState = "paused"
	// SessionAway means that its worker has stopped, and that another may yet resume it.
	SessionAway = sessions.Away
)

// Lease describes a session's lease.
type Lease = jobs.LeaseInfo

// Ending says that a session or invocation has lost its container.
type Ending struct {
	Key      string        `json:"key"`
	Tenant   string        `json:"tenant,omitempty"`
	Sandbox  string        `json:"sandbox"`
	Identity jobs.Identity `json:"identity"`
	Worker   string        `json:"worker"`
	// Why is closed, idle or expired, or for a loss evicted, broken or worker_lost.
	Why string `json:"why"`
	// Ended is when Redis learned of it.
	Ended time.Time `json:"ended,omitzero"`
}

// History is what has lately happened to one session or invocation, the latest first.
type History struct {
	Jobs    []RecentJob `json:"jobs"`
	Endings []Ending    `json:"endings"`
}

// UnfinishedJob is a running or waiting job of a session or invocation.
type UnfinishedJob struct {
	Ref     Ref    `json:"ref"`
	ID      string `json:"id"`
	Running bool   `json:"running"`
}
