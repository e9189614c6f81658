package service

import (
	"context"
	"slices"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

func sessionOf(running *pool.Session) fleet.Session {
	session := fleet.SessionOf(&running.Record)
	session.LastUsed = running.LastUsed
	if running.Busy {
		session.Jobs = 1
	}
	return session
}

// Sessions implements [Service].
func (e *Embedded) Sessions(_ context.Context, caller Caller) ([]fleet.Session, error) {
	sessions := []fleet.Session{}
	for _, running := range e.Pool.Sessions() {
		if running.Tenant == caller.Tenant {
			sessions = append(sessions, sessionOf(&running))
		}
	}
	slices.SortFunc(sessions, func(a, b fleet.Session) int { return b.LastUsed.Compare(a.LastUsed) })
	return sessions, nil
}

// CreateSession implements [Leases].
func (e *Embedded) CreateSession(ctx context.Context, caller Caller, request SessionRequest) (fleet.Session, bool, error) {
	return createSession(ctx, e, caller, &request)
}

// FindSession implements [Service].
func (e *Embedded) FindSession(_ context.Context, scopeKey string) (fleet.Session, error) {
	running, err := e.Pool.Session(scopeKey)
	if err != nil {
		return fleet.Session{}, ErrNoSession
	}
	return sessionOf(&running), nil
}

// ExtendSession implements [Leases].
func (e *Embedded) ExtendSession(
	ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds,
) (fleet.Session, error) {
	err := e.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) error {
		err := validExtension(lifetime)
		if err == nil {
			_, err = fleet.ExtendSession.Call(ctx, worker, fleet.SessionLifetime{SessionRef: session, Lifetime: lifetime})
		}
		return err
	})
	if err != nil {
		return fleet.Session{}, missing(err, ErrNoSession)
	}
	return e.Session(ctx, caller, scopeKey)
}
