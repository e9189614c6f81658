package pool

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

// Extend sets the end of a session's lease. For a paused session that is the end of its pause. A
// session with no lease gets one.
func (p *Pool) Extend(ctx context.Context, key string, until time.Time) error {
	for {
		s, record := p.sessions.find(key)
		if !record.Held() {
			return ErrNoSession
		}
		err := s.renew(ctx, until, nil)
		if now, record := p.sessions.find(key); now == s || !record.Held() {
			return err
		}
		// It was saved meanwhile.
	}
}

// LeaseForMove lets an ordinary session outlive the pool, so that a drain can hand it on like a leased one.
func (p *Pool) LeaseForMove(ctx context.Context, key string) error {
	s, _ := p.sessions.find(key)
	if s == nil || p.config.SessionGrace == 0 {
		return ErrNoSession
	}
	record := s.change(func(record *sessions.Record) {
		if record.State == sessions.Running && record.Lease == nil {
			record.Lease = s.lease()
			record.Lease.ForMove = true
			s.begin()
			record.Version++
		}
	})
	if record.State != sessions.Running {
		return ErrNoSession
	}
	return s.keep(ctx)
}

// ExpireUpTo lets the pool end only those leases that end before the horizon, until the next call.
// A worker that is out of touch uses it, since a lease may have been extended in its absence.
func (p *Pool) ExpireUpTo(horizon time.Time) {
	p.sessions.mu.Lock()
	defer p.sessions.mu.Unlock()
	p.sessions.horizon = horizon
}

// renew sets the lease's end, and whatever else a job's lease asks for, if there is one.
func (s *session) renew(ctx context.Context, until time.Time, asked *jobs.Lease) error {
	ended := false
	s.change(func(record *sessions.Record) {
		ended = !record.Held() || s.overdue() || (s.container != nil && !s.container.Alive())
		if ended {
			return
		}
		lease := *s.lease()
		lease.Expires, lease.ForMove = until.UTC().Truncate(time.Millisecond), false
		if asked != nil {
			lease.ResumeSeconds, lease.AutoPause = asked.LifetimeSeconds, cmp.Or(asked.AutoPause, lease.AutoPause)
			lease.AutoResume = lease.AutoResume || asked.AutoResume
		}
		if asked != nil && asked.Labels != nil {
			lease.Labels = asked.Labels
		}
		record.Lease, record.GraceMS = &lease, s.sandbox.pool.config.SessionGrace.Milliseconds()
		record.Version++
	})
	if ended {
		return ErrNoSession
	}
	return s.keep(ctx)
}

// keep tells the container or the saved files of the lease, so that they wait that long for a worker. A
// frozen container cannot end by itself, and is told when it thaws.
func (s *session) keep(ctx context.Context) error {
	unlock, err := s.lockKeeping(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	frozen := false
	record := s.change(func(*sessions.Record) { frozen = s.frozen() })
	switch {
	case record.Saved != "":
		err := s.sandbox.keepFiles(ctx, &record)
		if errors.Is(err, sandbox.ErrNoSnapshot) && s.read().State == sessions.Running {
			return nil // it has just started again, and tells its container next
		}
		return err
	case frozen:
		return nil
	case record.Lease == nil: // it has moved here, and ends with this worker
		return s.container.Keep(ctx, time.Now(), 0)
	}
	return s.container.Keep(ctx, s.sandbox.endOfLease(&record), time.Duration(record.GraceMS)*time.Millisecond)
}

func (s *session) lockKeeping(ctx context.Context) (unlock func(), _ error) {
	select {
	case s.keeping <- struct{}{}:
		return func() { <-s.keeping }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// endOfLease is when a session ends if it is not used from now on.
func (s *openSandbox) endOfLease(record *sessions.Record) time.Time {
	if record.Expires().IsZero() {
		return time.Now().Add(s.definition.IdleSeconds.Duration())
	}
	return record.Ends()
}

// lease describes the lease that the session has, or would get. It is called under the table's lock.
func (s *session) lease() *jobs.LeaseInfo {
	lease := jobs.LeaseInfo{Created: time.UnixMilli(s.record.Epoch).UTC()}
	if s.record.Lease != nil {
		lease = *s.record.Lease
	}
	if s.container != nil {
		request := &s.container.request
		lease.Image, lease.Snapshot, lease.Budget = request.Image, request.Snapshot, request.Budget
	}
	return &lease
}
