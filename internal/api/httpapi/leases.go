package httpapi

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

type newSession struct {
	jobs.Lease
	Image          string         `json:"image,omitempty" doc:"One of the sandbox's allowed_images."`
	Budget         limits.Budget  `json:"budget,omitzero"`
	TimeoutSeconds limits.Seconds `json:"timeout_seconds,omitempty" doc:"How long to wait for room and for the container to start."`
}

type lifetime struct {
	LifetimeSeconds limits.Seconds `json:"lifetime_seconds,omitempty" doc:"Counted from now."`
}

type createdSession struct {
	Status int
	Body   fleet.Session
}

type snapshotPath struct {
	ID string `path:"id"`
}

type snapshotList struct {
	Snapshots []service.Snapshot `json:"snapshots" nullable:"false"`
}

func (r router) addLeaseRoutes(session string) {
	add(r, route{
		pattern: "PUT " + session, id: "create-session", summary: "Create a leased session, or renew its lease", status: http.StatusCreated,
		takes: jsonOf[newSession](r), gives: map[string]content{"200": jsonOf[fleet.Session](r)},
	}, r.createSession)
	add(r, route{pattern: "GET " + session, id: "get-session", summary: "Get a session"}, r.getSession)
	add(r, route{
		pattern: "POST " + session + "/extend", id: "extend-session", summary: "Set when a session's lease ends", takes: jsonOf[lifetime](r),
	}, r.extendSession)
	r.addPauseRoutes(session)
	add(r, route{
		pattern: "POST " + session + "/snapshots", id: "create-snapshot", summary: "Save the files of a machine's session", status: http.StatusCreated,
		takes: jsonOf[lifetime](r),
	}, r.createSnapshot)
	add(r, route{pattern: "GET /v1/snapshots", id: "list-snapshots", summary: "List snapshots"}, r.listSnapshots)
	add(r, route{pattern: "DELETE /v1/snapshots/{id}", id: "delete-snapshot", summary: "Delete a snapshot"}, r.deleteSnapshot)
}

// readSettings reads a session's path, and a small JSON body that may be left out.
func (s *Server) readSettings(ctx context.Context, input *SessionPath, into any) (jobs.Job, error) {
	job, err := input.job(ctx)
	if err != nil {
		return job, err
	}
	body, err := s.readBody(ctx, limits.MiB)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return job, err
	}
	return job, jobs.DecodeStrictly(body, into)
}

func (s *Server) createSession(ctx context.Context, input *SessionPath) (*createdSession, error) {
	var settings newSession
	job, err := s.readSettings(ctx, input, &settings)
	if err != nil {
		return nil, err
	}
	job.Image, job.Budget, job.TimeoutSeconds = settings.Image, settings.Budget, settings.TimeoutSeconds
	session, created, err := s.config.Service.CreateSession(ctx, s.caller(ctx), service.SessionRequest{Session: job, Lease: settings.Lease})
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok && (refusal.Field == "sandbox" || strings.HasPrefix(refusal.Field, "identity.")) {
		return nil, inURL(err)
	} else if !created {
		return &createdSession{http.StatusOK, session}, err
	}
	return &createdSession{http.StatusCreated, session}, err
}

func (s *Server) getSession(ctx context.Context, input *SessionPath) (*reply[fleet.Session], error) {
	job, err := input.job(ctx)
	if err != nil {
		return nil, err
	}
	session, err := s.config.Service.Session(ctx, s.caller(ctx), job.ScopeKey())
	return &reply[fleet.Session]{session}, err
}

func (s *Server) extendSession(ctx context.Context, input *SessionPath) (*reply[fleet.Session], error) {
	var settings lifetime
	job, err := s.readSettings(ctx, input, &settings)
	if err != nil {
		return nil, err
	}
	session, err := s.config.Service.ExtendSession(ctx, s.caller(ctx), job.ScopeKey(), settings.LifetimeSeconds)
	return &reply[fleet.Session]{session}, err
}

func (s *Server) createSnapshot(ctx context.Context, input *SessionPath) (*reply[service.Snapshot], error) {
	var settings lifetime
	job, err := s.readSettings(ctx, input, &settings)
	if err != nil {
		return nil, err
	}
	snapshot, err := s.config.Service.CreateSnapshot(ctx, s.caller(ctx), job.ScopeKey(), settings.LifetimeSeconds)
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok && refusal.Field != "lifetime_seconds" {
		err = inURL(err)
	}
	return &reply[service.Snapshot]{snapshot}, err
}

// snapshots are those of the sandboxes that the caller's token may use.
func (s *Server) snapshots(ctx context.Context) ([]service.Snapshot, error) {
	all, err := s.config.Service.Snapshots(ctx, s.caller(ctx))
	return slices.DeleteFunc(append([]service.Snapshot{}, all...), func(snapshot service.Snapshot) bool {
		return !callOf(ctx).grant.Permits(snapshot.Sandbox)
	}), err
}

func (s *Server) listSnapshots(ctx context.Context, _ *struct{}) (*reply[snapshotList], error) {
	snapshots, err := s.snapshots(ctx)
	return &reply[snapshotList]{snapshotList{snapshots}}, err
}

func (s *Server) deleteSnapshot(ctx context.Context, input *snapshotPath) (*struct{}, error) {
	snapshots, err := s.snapshots(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(snapshots, func(snapshot service.Snapshot) bool { return snapshot.ID == input.ID }) {
		return nil, service.ErrNoSnapshot
	}
	return nil, s.config.Service.DeleteSnapshot(ctx, s.caller(ctx), input.ID)
}
