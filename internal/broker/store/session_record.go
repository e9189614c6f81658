package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
)

// storedSession is a session's record as the scripts have it; see lua/sessions/1_record.lua. What
// they need not read stays JSON text, and times are in milliseconds.
type storedSession struct {
	sessions.Stamp
	Key       string          `json:"key"`
	Tenant    string          `json:"tenant"`
	Sandbox   string          `json:"sandbox"`
	Scope     jobs.Scope      `json:"scope"`
	Identity  string          `json:"identity"`
	State     sessions.State  `json:"state"`
	Ending    sessions.Ending `json:"ending,omitzero"`
	Untold    int             `json:"untold,omitzero"`
	Container string          `json:"container"`
	Engine    string          `json:"engine"`
	Grace     int64           `json:"grace,omitzero"`
	Lease     string          `json:"lease,omitzero"`
	Expires   int64           `json:"expires,omitzero"`
	Saved     string          `json:"saved,omitzero"`
	Restored  int             `json:"restored,omitzero"`
	Paused    int             `json:"paused,omitzero"`
	Linger    int64           `json:"linger,omitzero"`
	// Origin is reported, but not stored.
	Origin string `json:"origin,omitzero"`

	// The rest is the scripts' own.
	Owner   string `json:"owner,omitzero"`
	Worker  string `json:"worker,omitzero"`
	Used    int64  `json:"used,omitzero"`
	Claimed int64  `json:"claimed,omitzero"`
	Forgot  int    `json:"forgot,omitzero"`
	Jobs    int    `json:"jobs,omitzero"`
	// Silent means that its owner's heartbeats have stopped.
	Silent bool `json:"silent,omitzero"`
}

func storeSession(record *sessions.Record) storedSession {
	stored := storedSession{
		Stamp: record.Stamp, Key: record.Key, Tenant: record.Tenant, Sandbox: record.Sandbox, Scope: record.Scope,
		Identity: string(encode(record.Identity)), State: record.State, Ending: record.Ending,
		Container: record.Container, Engine: record.Engine, Grace: record.GraceMS, Saved: record.Saved,
		Untold: bit(record.Untold), Restored: bit(record.Restored), Paused: bit(record.Paused),
		Linger: record.Linger().Milliseconds(), Origin: record.Origin,
	}
	if record.Lease != nil {
		stored.Lease = string(encode(record.Lease))
	}
	if !record.Expires().IsZero() {
		stored.Expires = record.Expires().UnixMilli()
	}
	return stored
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (s *storedSession) record() (sessions.Record, error) {
	record := sessions.Record{
		Stamp: s.Stamp, Key: s.Key, Tenant: s.Tenant, Sandbox: s.Sandbox, Scope: s.Scope,
		State: s.State, Ending: s.Ending, Untold: s.Untold != 0, Restored: s.Restored != 0, Paused: s.Paused != 0,
		Container: s.Container, Engine: s.Engine, GraceMS: s.Grace, Saved: s.Saved,
	}
	if s.Identity != "" {
		if err := decode(s.Identity, &record.Identity); err != nil {
			return record, err
		}
	}
	if s.Scope == jobs.ScopeSession {
		record.Identity.Invocation = ""
	}
	if s.Lease == "" {
		return record, nil
	}
	record.Lease = &jobs.LeaseInfo{}
	err := decode(s.Lease, record.Lease)
	if s.Expires != 0 { // the scripts change this field, not the lease's JSON
		record.Lease.Expires = time.UnixMilli(s.Expires).UTC()
	}
	return record, err
}

// exists reports whether callers see the session.
func (s *storedSession) exists() bool {
	return slices.Contains([]sessions.State{sessions.Starting, sessions.Running, sessions.Saved, sessions.Away}, s.State)
}

// latestEpoch covers a container that a job which has been claimed is about to start.
func (s *storedSession) latestEpoch() int64 { return max(s.Epoch, s.Claimed) }

func (s *storedSession) describe() (fleet.Session, error) {
	record, err := s.record()
	session := fleet.SessionOf(&record)
	session.Worker, session.LastUsed, session.Jobs = cmp.Or(s.Owner, s.Worker), time.UnixMilli(s.Used).UTC(), s.Jobs
	if s.State == sessions.Starting {
		session.Epoch = s.latestEpoch()
	}
	if s.State == sessions.Away {
		session.Detail = s.awaited()
	}
	return session, err
}

// awaited says what a session that is away waits for.
func (s *storedSession) awaited() string {
	switch {
	case s.Owner != "" && !s.Silent:
		return "worker " + s.Owner + " is taking it over"
	case s.Saved != "":
		return "no worker has it; its saved files wait on their engine for one, until its lease ends"
	default:
		return "no worker has it; its container waits on its engine for one, until its lease ends"
	}
}
