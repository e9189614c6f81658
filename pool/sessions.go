package pool

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/sessions"
)

// ErrNoSession means that the session or invocation has no container in this pool.
var ErrNoSession = errors.New("the session has no container")

// AnyEpoch names whichever container a session has.
const AnyEpoch = 0

// Session describes a running or saved session or invocation.
type Session struct {
	sessions.Record
	Busy     bool
	LastUsed time.Time
	// Image is the image that its first job named, if any.
	Image string
}

// Sessions lists the sessions and invocations that are running or saved.
func (p *Pool) Sessions() (running []Session) {
	p.sessions.mu.Lock()
	keys := slices.Sorted(maps.Keys(p.sessions.live))
	p.sessions.mu.Unlock()
	for _, key := range keys {
		if found, err := p.Session(key); err == nil {
			running = append(running, found)
		}
	}
	return running
}

// Session finds one of [Pool.Sessions] by its [jobs.Job.ScopeKey].
func (p *Pool) Session(key string) (Session, error) {
	s, record := p.sessions.find(key)
	if record.State == sessions.Saved {
		return Session{Record: record, LastUsed: s.since, Image: record.Lease.Image}, nil
	}
	if record.State != sessions.Running {
		return Session{}, ErrNoSession
	}
	busy, lastUsed := s.sandbox.engine.Use(s)
	return Session{Record: record, Busy: busy, LastUsed: lastUsed, Image: s.container.request.Image}, nil
}

// Record returns a session's latest record, whatever its state. Its epoch is zero if there is none.
func (p *Pool) Record(key string) sessions.Record {
	s, record := p.sessions.find(key)
	if record.State == sessions.Starting {
		record = s.former
	}
	record.Key = key
	return record
}

// Keys lists the sessions that are running or saved and, with ended, all others that have a [Pool.Record].
func (p *Pool) Keys(ended bool) (keys []string) {
	t := p.sessions
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, s := range t.live {
		if s.record.Held() {
			keys = append(keys, key)
		}
	}
	if ended {
		keys = append(keys, t.ended.Keys()...)
	}
	return keys
}

// ExpectJobs keeps these sessions from being evicted for a few seconds, since a queue holds jobs for them.
func (p *Pool) ExpectJobs(keys []string) {
	for _, key := range keys {
		if s, _ := p.sessions.find(key); s != nil {
			s.expectJob()
		}
	}
}

// CloseSession removes a session's container or saved files once its running job has ended, and forgets any loss.
// It leaves an epoch later than the given one alone, so a close is safe to repeat.
func (p *Pool) CloseSession(ctx context.Context, key string, epoch int64) error {
	if s, record := p.sessions.find(key); s != nil && (epoch == AnyEpoch || record.Epoch <= epoch) {
		s.change(func(record *sessions.Record) {
			// From now on the lease's end stops the running job, where a pause would wait for it.
			if record.Linger() > 0 {
				lease := *record.Lease
				lease.AutoPause, record.Lease = nil, &lease
				record.Version++
			}
		})
	}
	if err := p.endSession(ctx, key, epoch, sessions.ByClose); err != nil {
		return err
	}
	t := p.sessions
	t.mu.Lock()
	defer t.mu.Unlock()
	record, found := t.ended.Peek(key)
	if found && record.State == sessions.Lost && (epoch == AnyEpoch || record.Epoch <= epoch) {
		record.End(sessions.ByClose)
		t.ended.Add(key, record)
	}
	return nil
}

// LetGo is like CloseSession, but leaves a session that can outlive the pool for another to resume.
func (p *Pool) LetGo(ctx context.Context, key string, epoch int64) error {
	return p.endSession(ctx, key, epoch, sessions.ByLeaving)
}

func (p *Pool) endSession(ctx context.Context, key string, epoch int64, why sessions.Ending) error {
	var ended *session
	for {
		s, record := p.sessions.find(key)
		if s == nil || s == ended || (epoch != AnyEpoch && record.Epoch > epoch) {
			return nil
		}
		if s.endIfSaved(why) {
			return nil
		}
		if err := s.sandbox.engine.End(ctx, s, why); err != nil {
			return err
		}
		ended, epoch = s, record.Epoch // it may have been saved meanwhile
	}
}
