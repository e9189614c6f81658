package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// Extend sets the end of a session's lease. A session with no lease gets one.
func (p *Pool) Extend(ctx context.Context, key string, until time.Time) error {
	s, record := p.sessions.find(key)
	if record.State != sessions.Running {
		return ErrNoSession
	}
	return s.renew(ctx, until, nil)
}

// ExpireUpTo lets the pool end only those leases that end before the horizon, until the next call.
// A worker that is out of touch uses it, since a lease may have been extended in its absence.
func (p *Pool) ExpireUpTo(horizon time.Time) {
	p.sessions.mu.Lock()
	defer p.sessions.mu.Unlock()
	p.sessions.horizon = horizon
}

// renew sets the lease's end and, unless they are nil, its labels.
func (s *session) renew(ctx context.Context, until time.Time, labels map[string]string) error {
	ended := false
	s.change(func(record *sessions.Record) {
		ended = record.State != sessions.Running || s.overdue() || !s.container.Alive()
		if ended {
			return
		}
		lease := *s.lease()
		lease.Expires = until.UTC().Truncate(time.Millisecond)
		if labels != nil {
			lease.Labels = labels
		}
		record.Lease, record.GraceMS = &lease, s.sandbox.pool.config.SessionGrace.Milliseconds()
		record.Version++
	})
	if ended {
		return ErrNoSession
	}
	return s.keep(ctx)
}

// keep tells the container of its lease, so that it waits that long for a worker.
func (s *session) keep(ctx context.Context) error {
	select {
	case s.keeping <- struct{}{}:
		defer func() { <-s.keeping }()
	case <-ctx.Done():
		return ctx.Err()
	}
	record := s.read()
	until := record.Expires()
	if until.IsZero() {
		until = time.Now().Add(s.sandbox.definition.IdleSeconds.Duration())
	}
	return s.container.Keep(ctx, until, time.Duration(record.GraceMS)*time.Millisecond)
}

// lease describes the lease that the session has, or would get. It is called under the table's lock.
func (s *session) lease() *jobs.LeaseInfo {
	lease := jobs.LeaseInfo{Created: time.UnixMilli(s.record.Epoch).UTC()}
	if s.record.Lease != nil {
		lease = *s.record.Lease
	}
	request := &s.container.request
	lease.Image, lease.Snapshot, lease.Budget = request.Image, request.Snapshot, request.Budget
	return &lease
}

// Resume takes over a session that is away on one of the pool's engines. The record has the term of
// this takeover. If a retry cannot help, the error is [sandbox.ErrNotResumable].
func (p *Pool) Resume(ctx context.Context, record sessions.Record) error {
	opened, err := p.open(ctx, record.Sandbox)
	if err != nil {
		return err
	}
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	// The pool may have it still, as after a long outage of its engine, or have an older epoch.
	if err := p.LetGo(ctx, record.Key, record.Epoch); err != nil {
		return err
	}
	container, request, err := opened.Resume(ctx, record.Container, record.Term)
	if errors.Is(err, sandbox.ErrNotResumable) {
		p.noteLoss(record, err)
	}
	if err != nil {
		return fmt.Errorf("resuming a session: %w", err)
	}
	record.State = sessions.Running
	s := newSession(opened, record)
	s.container = &pooledContainer{Container: container, request: request}
	need := warmpool.Need[*pooledContainer]{Kind: opened.kind(request), Session: s, Tenant: record.Tenant}
	err = container.SetNetwork(rulesOf(&record))
	if err == nil {
		err = s.keep(ctx)
	}
	if err == nil {
		err = opened.containers.Adopt(need, s.container)
	}
	if err != nil {
		container.LetGo()
		return errors.Join(err, container.Remove())
	}
	s.change(func(record *sessions.Record) {
		if record.State == sessions.Running {
			p.sessions.live[record.Key] = s
		}
	})
	return nil
}

// noteLoss records that a session which was away cannot be resumed. A container that only has other
// settings is left alone, so that its files are there until it is closed or its lease ends.
func (p *Pool) noteLoss(record sessions.Record, failure error) {
	record.GraceMS = 0
	record.End(sessions.ByLeaving)
	p.sessions.mu.Lock()
	defer p.sessions.mu.Unlock()
	p.sessions.ended.Add(record.Key, record)
}
