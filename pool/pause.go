package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/warmpool"
)

const (
	// leaseInterval is how often the pool looks for leases to pause, and for saved sessions to end.
	leaseInterval = 500 * time.Millisecond
	// pauseRetry is the wait after a session could not be paused at its lease's end.
	pauseRetry = 10 * time.Second
	// longestThaw bounds a thaw, which no caller may cut short.
	longestThaw = time.Minute
)

// Pause pauses a session once its running job has ended. A session with no lease gets one. A job with a
// lease resumes it, and so does any job if its lease has AutoResume.
func (p *Pool) Pause(ctx context.Context, key string, epoch int64, how jobs.Pause) error {
	if err := jobs.ValidateLifetime("lifetime_seconds", how.LifetimeSeconds); err != nil {
		return err
	}
	return p.withSession(ctx, key, epoch, func(ctx context.Context, s *session, running bool) error {
		return s.pause(ctx, how, running)
	})
}

// pause is a [sessionWork].
func (s *session) pause(ctx context.Context, how jobs.Pause, running bool) (err error) {
	note := func(record *sessions.Record) { record.Pause(time.Now(), how.Lifetime()) }
	s.change(func(record *sessions.Record) {
		switch {
		case !record.Held() || s.overdue():
			err = ErrNoSession
		case !running && record.State != sessions.Saved:
			err = warmpool.ErrGone
		case !running:
			note(record)
		case record.Lease == nil:
			record.Lease = s.lease()
			s.begin()
			record.Version++
		}
	})
	if err == nil {
		err = s.keep(ctx)
	}
	switch {
	case err != nil || !running:
		return err
	case !how.KeepsMemory():
		return s.save(ctx, note)
	}
	if err := s.freeze(ctx); err != nil {
		return err
	}
	s.change(note)
	return nil
}

// freeze stops the processes of a container that the caller holds. It is safe to repeat.
func (s *session) freeze(ctx context.Context) error {
	unlock, err := s.lockKeeping(ctx) // a frozen supervisor would never answer
	if err != nil {
		return err
	}
	s.cutCalls(ctx)
	unlock()
	err = s.container.Freeze(ctx)
	if err != nil && !s.read().Paused {
		return errors.Join(fmt.Errorf("freezing the session: %w", err), s.thaw(ctx))
	}
	return err
}

// thaw undoes freeze, and ends any pause. It tells the container of its lease, which it could not hear meanwhile.
func (s *session) thaw(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestThaw)
	defer cancel()
	if err := s.container.Thaw(ctx); err != nil {
		return fmt.Errorf("thawing the session: %w", err)
	}
	s.change(func(record *sessions.Record) {
		s.calls.open()
		if record.Paused {
			record.Resume(time.Now())
		}
	})
	return s.keep(ctx)
}

// refusePaused rejects a job that may not resume its paused session.
func (r *run) refusePaused(record *sessions.Record) error {
	if record.Admits(&r.job) {
		return nil
	}
	return refuse("session", "the %s is paused; resume it first", r.job.Scope)
}

// wake thaws the container that the job holds, if it is frozen and the job may.
func (r *run) wake(ctx context.Context) error {
	s, frozen := r.stay.session, false
	record := s.change(func(*sessions.Record) { frozen = s.frozen() })
	if !frozen {
		return nil
	}
	if err := r.refusePaused(&record); err != nil {
		return err
	}
	return s.thaw(ctx)
}

// watchLeases acts on the leases that the warm pool does not end, until the pool closes.
func (p *Pool) watchLeases() {
	ticker := time.NewTicker(leaseInterval)
	defer ticker.Stop()
	for {
		select {
		case <-p.lifetime.Done():
			return
		case <-ticker.C:
		}
		for _, s := range p.sessions.all() {
			if s.read().State == sessions.Saved {
				if why := s.Due(time.Since(s.since)); why != "" {
					s.endIfSaved(why)
				}
			}
			if s.claimAutoPause() {
				p.running.Go(s.autoPause)
			}
		}
	}
}

// mustAutoPause is called under the table's lock.
func (s *session) mustAutoPause() bool {
	return s.record.Held() && s.record.Linger() > 0 && s.table.hasPassed(s.record.Expires())
}

// claimAutoPause reports whether the caller is the one to call autoPause.
func (s *session) claimAutoPause() (claimed bool) {
	s.change(func(record *sessions.Record) {
		claimed = s.mustAutoPause() && time.Now().After(s.pauseAfter)
		if claimed {
			s.pauseAfter = record.Ends()
		}
	})
	return claimed
}

// autoPause pauses a session whose lease has ended, unless that is renewed while its running job ends.
func (s *session) autoPause() {
	p, record := s.sandbox.pool, s.read()
	pauseIfDue := func(ctx context.Context, now *session, running bool) error {
		due := false
		record := now.change(func(*sessions.Record) { due = now.mustAutoPause() })
		if !due {
			return nil
		}
		return now.pause(ctx, *record.Lease.AutoPause, running)
	}
	err := p.withSession(p.lifetime, record.Key, record.Epoch, pauseIfDue)
	var next time.Time
	if err != nil && !errors.Is(err, ErrNoSession) && p.lifetime.Err() == nil {
		p.loggerOf(&record).Warn("could not pause a session at its lease's end; trying again", "error", err)
		next = time.Now().Add(pauseRetry)
	}
	s.change(func(*sessions.Record) { s.pauseAfter = next })
}
