package service

import (
	"context"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

// CreateSession implements [Leases].
func (q *Queue) CreateSession(ctx context.Context, caller Caller, request SessionRequest) (fleet.Session, bool, error) {
	return createSession(ctx, q, caller, &request)
}

// FindSession implements [Service].
func (q *Queue) FindSession(ctx context.Context, scopeKey string) (fleet.Session, error) {
	session, err := q.Store.Session(ctx, scopeKey)
	return session, missing(err, ErrNoSession)
}

// ExtendSession implements [Leases].
func (q *Queue) ExtendSession(
	ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds,
) (fleet.Session, error) {
	session, err := q.Session(ctx, caller, scopeKey)
	if err != nil {
		return fleet.Session{}, err
	}
	if err := validExtension(lifetime); err != nil {
		return fleet.Session{}, err
	}
	if err := q.Store.ExtendSession(ctx, session.Ref(), lifetime); err != nil {
		return fleet.Session{}, missing(err, ErrNoSession)
	}
	return q.Session(ctx, caller, scopeKey)
}
