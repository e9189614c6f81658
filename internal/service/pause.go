package service

import (
	"context"
	"errors"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// maxWakings bounds how often one request starts a session that keeps being saved or paused under it.
const maxWakings = 5

// waking is a router whose requests first start a session that is saved, or paused with auto_resume.
type waking struct {
	router
	jobs Runner
}

func (w waking) askOwner(
	ctx context.Context, caller Caller, scopeKey string, ask func(fleet.Callee, fleet.SessionRef) error,
) error {
	for range maxWakings {
		if err := w.router.askOwner(ctx, caller, scopeKey, ask); !errors.Is(err, fleet.ErrDormant) {
			return err
		}
		session, err := w.FindSession(ctx, scopeKey)
		if err == nil {
			err = wake(ctx, w.jobs, caller, &session, nil)
		}
		if err != nil {
			return err
		}
	}
	return fleet.NoRoom("the session was saved again each time that it had started")
}

// wake makes a session run again. A job does that, since it waits for room and follows the session to any worker.
// It never starts a new session.
func wake(ctx context.Context, runner Runner, caller Caller, session *fleet.Session, lease *jobs.Lease) error {
	_, err := startSession(ctx, runner, caller, &jobs.Job{
		Tenant: caller.Tenant, Sandbox: session.Sandbox, Scope: session.Scope, Identity: session.Identity,
		StartOnly: true, RequireState: true, Lease: lease, Retries: 2,
	})
	if refusal, refused := errors.AsType[*jobs.FieldError](err); refused {
		switch refusal.Field {
		case "require_state":
			return ErrNoSession
		case "session":
			return fleet.ErrPaused
		}
	}
	return err
}

// PauseSession implements [Leases].
func (r requests) PauseSession(
	ctx context.Context, caller Caller, scopeKey string, pause jobs.Pause,
) (fleet.Session, error) {
	if err := jobs.ValidateLifetime("lifetime_seconds", pause.LifetimeSeconds); err != nil {
		return fleet.Session{}, err
	}
	err := r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) error {
		_, err := fleet.PauseSession.Call(ctx, worker, fleet.SessionPause{SessionRef: session, Pause: pause})
		return err
	})
	if err != nil {
		return fleet.Session{}, missing(err, ErrNoSession)
	}
	return r.Session(ctx, caller, scopeKey)
}

// ResumeSession implements [Leases].
func (e *Embedded) ResumeSession(
	ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds,
) (fleet.Session, error) {
	return resumeSession(ctx, e, caller, scopeKey, lifetime)
}

// ResumeSession implements [Leases].
func (q *Queue) ResumeSession(
	ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds,
) (fleet.Session, error) {
	return resumeSession(ctx, q, caller, scopeKey, lifetime)
}

func resumeSession(
	ctx context.Context, s Service, caller Caller, scopeKey string, lifetime limits.Seconds,
) (fleet.Session, error) {
	if err := jobs.ValidateLifetime("lifetime_seconds", lifetime); err != nil {
		return fleet.Session{}, err
	}
	session, err := s.Session(ctx, caller, scopeKey)
	switch {
	case err != nil:
	case session.Paused || (session.Saved && lifetime > 0):
		err = wake(ctx, s, caller, &session, &jobs.Lease{LifetimeSeconds: lifetime})
	case session.Saved:
		err = wake(ctx, s, caller, &session, nil)
	case lifetime > 0:
		return s.ExtendSession(ctx, caller, scopeKey, lifetime)
	}
	if err != nil {
		return fleet.Session{}, err
	}
	return s.Session(ctx, caller, scopeKey)
}
