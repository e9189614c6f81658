package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// Two kinds of [fleet.ErrNotFound].
var (
	ErrNoSession  = fmt.Errorf("session: %w; it was never created, or has ended", fleet.ErrNotFound)
	ErrNoSnapshot = fmt.Errorf("snapshot: %w; it has expired or was deleted, or no worker runs on its engine", fleet.ErrNotFound)
)

// Snapshot is the files of a machine's session at one moment.
type Snapshot = sandbox.Snapshot

// Leases is the part of a [Service] that deals with sessions that are never evicted, and with
// their snapshots. A session is named by its [jobs.Job.ScopeKey].
type Leases interface {
	// CreateSession waits for room. It renews the lease of a session that exists.
	CreateSession(ctx context.Context, caller Caller, request SessionRequest) (_ fleet.Session, created bool, _ error)
	Session(ctx context.Context, caller Caller, scopeKey string) (fleet.Session, error)
	// ExtendSession sets the lease to end lifetime from now. A session with no lease gets one.
	ExtendSession(ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds) (fleet.Session, error)
	// PauseSession waits for the session's running job. On a paused session it sets the pause's lifetime again.
	PauseSession(ctx context.Context, caller Caller, scopeKey string, pause jobs.Pause) (fleet.Session, error)
	// ResumeSession waits for room if need be. A zero lifetime means the lease's ResumeSeconds, or no
	// change if the session is not paused.
	ResumeSession(ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds) (fleet.Session, error)
	// CreateSnapshot waits for the session's running job. A zero lifetime means a day.
	CreateSnapshot(ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds) (Snapshot, error)
	// Snapshots lists the caller's, the newest first.
	Snapshots(ctx context.Context, caller Caller) ([]Snapshot, error)
	DeleteSnapshot(ctx context.Context, caller Caller, id string) error
}

// SessionRequest asks for a leased session.
type SessionRequest struct {
	// Session has its sandbox, scope and identity. It may have an image, a budget, and
	// timeout_seconds, which bounds the wait. The rest is not read.
	Session jobs.Job
	Lease   jobs.Lease
}

// createSession submits a job that only starts the container, and so waits in the queue like any other.
func createSession(ctx context.Context, s Service, caller Caller, request *SessionRequest) (fleet.Session, bool, error) {
	named := &request.Session
	job := jobs.Job{
		Tenant: caller.Tenant, Sandbox: cmp.Or(named.Sandbox, jobs.DefaultSandbox), Scope: cmp.Or(named.Scope, jobs.ScopeSession), Identity: named.Identity,
		Image: named.Image, Budget: named.Budget, TimeoutSeconds: named.TimeoutSeconds, StartOnly: true, Lease: &request.Lease, Retries: 2,
	}
	result, err := startSession(ctx, s, caller, &job)
	if err != nil {
		return fleet.Session{}, false, err
	}
	if !result.Sandbox.Reused {
		audit.Add(ctx, "created", job.ScopeKey())
	}
	session, err := s.Session(ctx, caller, job.ScopeKey())
	return session, !result.Sandbox.Reused, err
}

// startSession runs a job with start_only, and makes an error of any result but success.
func startSession(ctx context.Context, s Runner, caller Caller, job *jobs.Job) (jobs.Result, error) {
	audit.NotePlace(ctx, job)
	// The audit log leaves the job out: it is ours, and runs nothing.
	result, err := s.Run(audit.Without(ctx), Request{Caller: caller, Job: *job, Discard: true})
	switch {
	case err != nil || result.Status == jobs.Succeeded:
		return result, err
	case result.Status == jobs.Rejected:
		refusal := result.Rejection()
		refusal.Field = strings.TrimPrefix(refusal.Field, "lease.")
		return result, refusal
	case result.Status == jobs.Expired:
		return result, fleet.NoRoom(result.Error)
	default:
		return result, &StartError{result.Status, result.Error}
	}
}

// EnsureSession starts a session's container unless it has one. With an image the start is always asked for, since
// only the worker can check that.
func EnsureSession(ctx context.Context, s Starter, caller Caller, session jobs.Job) (existed bool, _ error) {
	if session.Image == "" {
		if _, err := s.Inside(caller, session.ScopeKey()).Processes(ctx); !errors.Is(err, inside.ErrNoSession) {
			return true, err
		}
	}
	result, err := (&File{Jobs: s, Caller: caller}).transfer(ctx, session)
	return result.Sandbox.Reused, err
}

// Starter is what [EnsureSession] and [File] need of a service.
type Starter interface {
	Runner
	Inside(caller Caller, scopeKey string) *inside.Session
}

// StartError is for a session whose container did not start, as when its image cannot be pulled.
type StartError struct {
	Status jobs.Status
	Reason string
}

func (e *StartError) Error() string { return "the session did not start: " + e.Reason }

func validExtension(lifetime limits.Seconds) error {
	if lifetime == 0 {
		return &jobs.FieldError{Field: "lifetime_seconds", Reason: "must be above zero"}
	}
	return jobs.ValidateLifetime("lifetime_seconds", lifetime)
}

// missing returns replacement if err is [fleet.ErrNotFound], and otherwise err.
func missing(err, replacement error) error {
	if errors.Is(err, fleet.ErrNotFound) {
		return replacement
	}
	return err
}

// HasLabels reports whether a session has every label, each given as "name=value" or, for any value, "name".
func HasLabels(session *fleet.Session, labels []string) bool {
	for _, wanted := range labels {
		found := false
		for name, value := range cmp.Or(session.Lease, &fleet.Lease{}).Labels {
			found = found || wanted == name || wanted == name+"="+value
		}
		if !found {
			return false
		}
	}
	return true
}
