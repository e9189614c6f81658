package methods

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// The methods about sessions and their snapshots, beside [fleet.CloseSession] and [fleet.ExtendSession].
var (
	// Inside passes a call about a session's processes or files to its supervisor.
	Inside = fleet.Method[InsideRequest, Frames]{Name: "inside"}
	// SaveSnapshot waits for the session's running job. A zero lifetime means a day.
	SaveSnapshot = fleet.Method[fleet.SessionLifetime, sandbox.Snapshot]{Name: "save_snapshot"}
	// Snapshots lists a tenant's snapshots on the worker's engines.
	Snapshots      = fleet.Method[SnapshotRef, []sandbox.Snapshot]{Name: "snapshots"}
	DeleteSnapshot = fleet.Method[SnapshotRef, fleet.None]{Name: "delete_snapshot"}
)

// InsideRequest is a call for a session's supervisor.
type InsideRequest struct {
	fleet.SessionRef
	// Service names one of the session's services, whose machine is meant.
	Service string `json:"service,omitzero"`
	// Request is an encoded [wire.Request], whose text need not be UTF-8.
	Request []byte `json:"request"`
	Input   []byte `json:"-"`
	// Transfer says that it moves a piece of a file, one way or the other.
	Transfer bool `json:"-"`
}

// Bulk implements [fleet.Bulky].
func (r *InsideRequest) Bulk() *[]byte { return &r.Input }

// Large reports whether the request or its answer may be hundreds of kilobytes.
func (r *InsideRequest) Large() bool { return r.Transfer || len(r.Request)+len(r.Input) > wire.Chunk }

// Frames is a supervisor's answer.
type Frames struct {
	Data []byte `json:"-"`
}

// Bulk implements [fleet.Bulky].
func (f *Frames) Bulk() *[]byte { return &f.Data }

// SnapshotRef names a tenant and, to delete one, its snapshot.
type SnapshotRef struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id,omitzero"`
}

func (h host) addSessions(table fleet.Table) {
	Inside.Handle(table, h.inside)
	Samples.HandleRepeatable(table, h.samples)
	fleet.CloseSession.Handle(table, func(ctx context.Context, session fleet.SessionRef) (fleet.None, error) {
		return fleet.None{}, h.pool.CloseSession(ctx, session.Key, session.Epoch)
	})
	fleet.ExtendSession.Handle(table, func(ctx context.Context, request fleet.SessionLifetime) (fleet.None, error) {
		if h.replaced(request.SessionRef) {
			return fleet.None{}, fleet.ErrNotFound
		}
		err := h.pool.Extend(ctx, request.Key, time.Now().Add(request.Lifetime.Duration()))
		return fleet.None{}, ForCaller(err)
	})
	fleet.PauseSession.Handle(table, func(ctx context.Context, request fleet.SessionPause) (fleet.None, error) {
		return fleet.None{}, ForCaller(h.pool.Pause(ctx, request.Key, request.Epoch, request.Pause))
	})
	SaveSnapshot.Handle(table, func(ctx context.Context, request fleet.SessionLifetime) (sandbox.Snapshot, error) {
		if _, err := h.visit(request.SessionRef); err != nil {
			return sandbox.Snapshot{}, err
		}
		snapshot, err := h.pool.SaveSnapshotOnce(ctx, request.Key, request.Lifetime, request.Token)
		return snapshot, ForCaller(err)
	})
	Snapshots.Handle(table, func(ctx context.Context, request SnapshotRef) ([]sandbox.Snapshot, error) {
		return h.pool.Snapshots(ctx, request.Tenant)
	})
	DeleteSnapshot.Handle(table, func(ctx context.Context, request SnapshotRef) (fleet.None, error) {
		return fleet.None{}, ForCaller(h.pool.DeleteSnapshot(ctx, request.Tenant, request.ID))
	})
}

func (h host) inside(ctx context.Context, call InsideRequest) (Frames, error) {
	var request wire.Request
	if err := wire.Decode(call.Request, &request); err != nil {
		return Frames{}, err
	}
	if h.replaced(call.SessionRef) {
		return Frames{}, fleet.ErrNotFound
	}
	frames, err := h.pool.CallService(ctx, call.Tenant, call.Key, call.Service, request, call.Input)
	switch {
	case errors.Is(err, pool.ErrNoSession), errors.Is(err, pool.ErrPaused), errors.Is(err, pool.ErrDormant):
		err = ForCaller(err)
	case errors.As(err, new(*jobs.FieldError)): // no such service
	case err != nil && ctx.Err() == nil:
		err = fmt.Errorf("%w: %w", fleet.ErrLost, err)
	}
	return Frames{frames}, err
}

// visit returns the container of a tenant's session, and counts as a use of it.
func (h host) visit(session fleet.SessionRef) (*sandbox.Container, error) {
	if h.replaced(session) {
		return nil, fleet.ErrNotFound
	}
	container, found := h.pool.Visit(session.Tenant, session.Key)
	if !found {
		return nil, ForCaller(h.pool.Absence(session.Tenant, session.Key))
	}
	return container, nil
}

// replaced reports whether the session is in a later epoch than a request names.
func (h host) replaced(ref fleet.SessionRef) bool {
	return ref.Epoch != pool.AnyEpoch && h.pool.Record(ref.Key).Epoch > ref.Epoch
}

// ForCaller turns the pool's errors into those that a caller can tell apart.
func ForCaller(err error) error {
	switch {
	case errors.Is(err, pool.ErrNoSession), errors.Is(err, sandbox.ErrNoSnapshot):
		return fmt.Errorf("%w: %w", fleet.ErrNotFound, err)
	case errors.Is(err, pool.ErrPaused):
		return fleet.ErrPaused
	case errors.Is(err, pool.ErrDormant):
		return fleet.ErrDormant
	case errors.Is(err, sandbox.ErrDiskFull):
		return fleet.NoRoom(err.Error())
	}
	return err
}
