package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/jobs"
)

// MethodCloseScope asks a worker to remove the container of a scope, by its key.
const MethodCloseScope = "close_scope"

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
	Jobs  int          `json:"jobs"`
	State SessionState `json:"state" enum:"starting,running,away"`
	Lease *Lease       `json:"lease,omitempty" doc:"Absent for one that can be evicted."`
	// Container is known only for a leased one.
	Container string `json:"-"`
}

// NeverStarted reports that the session has no container and no jobs left, as when its only jobs
// were rejected. Its worker is about to drop it.
func (s Session) NeverStarted() bool { return s.State == SessionStarting && s.Jobs == 0 }

// SessionState says whether a session has a container and a worker.
type SessionState string

// The states of a session.
const (
	SessionStarting SessionState = "starting"
	SessionRunning  SessionState = "running"
	// SessionAway means that its worker has stopped, and that another may yet resume it.
	SessionAway SessionState = "away"
)

// Sessions lists every tenant's sessions and invocations, the latest used first.
func (s *Store) Sessions(ctx context.Context) ([]Session, error) {
	workers, err := s.Workers(ctx)
	if err != nil {
		return []Session{}, err
	}
	var owned []string
	for _, worker := range workers {
		for _, sandbox := range worker.Sandboxes {
			owned = append(owned, s.key("owned", worker.ID, sandbox))
		}
	}
	var held *redis.StringSliceCmd
	replies, err := s.client.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.ZRange(ctx, s.key("away"), 0, -1)
		held = pipe.SUnion(ctx, append(owned, s.key("nothing"))...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	sessions, err := s.sessions(ctx, slices.Concat(replies[0].(*redis.StringSliceCmd).Val(), held.Val()))
	sessions = slices.DeleteFunc(sessions, Session.NeverStarted)
	slices.SortFunc(sessions, func(a, b Session) int { return b.LastUsed.Compare(a.LastUsed) })
	return sessions, err
}

// Session finds one by its key. The caller checks its tenant.
func (s *Store) Session(ctx context.Context, key string) (Session, error) {
	found, err := s.sessions(ctx, []string{key})
	if err != nil {
		return Session{}, err
	} else if len(found) == 0 {
		return Session{}, ErrNotFound
	}
	return found[0], nil
}

func (s *Store) sessions(ctx context.Context, keys []string) ([]Session, error) {
	replies, err := s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.HGetAll(ctx, s.key("scope", key))
			pipe.LLen(ctx, s.key("lane", key))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	sessions := make([]Session, 0, len(keys))
	for i, key := range keys {
		f := replies[2*i].(*redis.MapStringStringCmd).Val()
		if f["owner"] == "" {
			continue
		}
		session := Session{
			Key: key, Tenant: f["tenant"], Sandbox: f["sandbox"], Scope: jobs.Scope(f["scope"]), Worker: f["owner"],
			LastUsed: moment(f["used"]), Jobs: int(replies[2*i+1].(*redis.IntCmd).Val()),
		}
		if err := decode(f["identity"], &session.Identity); err != nil {
			return nil, err
		}
		if err := session.readLease(f); err != nil {
			return nil, err
		}
		if session.Scope == jobs.ScopeSession {
			session.Identity.Invocation = ""
		}
		sessions = append(sessions, session)
	}
	return sessions, nil
}

// CloseScope has a scope's container removed, after its running job. Jobs that
// still wait get a new one. Closing a scope that has none is no error.
func (s *Store) CloseScope(ctx context.Context, key string) error {
	for {
		session, err := s.Session(ctx, key)
		away := session.State == SessionAway
		if err == nil && !away {
			err = s.Ask(ctx, session.Worker, MethodCloseScope, key, nil)
		}
		if err == nil || errors.Is(err, ErrNotFound) {
			if closed, err := s.run(ctx, scopeClosedScript, key, session.Worker, away).Bool(); closed || session.Worker == "" || err != nil {
				return err
			}
			continue // it has changed hands meanwhile
		}
		if err := s.awaitOwner(ctx, err); err != nil {
			return err
		}
	}
}

// awaitOwner pauses and returns nil if the failed request should be retried: a disconnected owner
// either reconnects or is declared dead.
func (s *Store) awaitOwner(ctx context.Context, failure error) error {
	if !errors.Is(failure, ErrNoWorker) || !Sleep(ctx, Interval/4) {
		return failure
	}
	return s.Sweep(ctx, Interval)
}
