package httpapi

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// SessionPath names a session by its identity. Its key is derived with the
// caller's tenant, so no caller can name another's.
type SessionPath struct {
	Agent      string `path:"agent"`
	User       string `path:"user"`
	Session    string `path:"session"`
	Invocation string `query:"invocation" doc:"Names one of the session's invocations instead."`
	Sandbox    string `query:"sandbox" default:"default"`
	Service    string `query:"service" doc:"For processes and files: names the machine of one of the session's services instead."`
}

type sessionFilter struct {
	Labels []string `query:"label,explode" doc:"Only sessions that have every one, as name=value, or as name for any value."`
}

type sessionList struct {
	Sessions []fleet.Session `json:"sessions" nullable:"false"`
}

func (r router) addSessionRoutes() {
	const session = "/v1/sessions/{agent}/{user}/{session}"
	file := bytesOf("application/octet-stream")
	add(r, route{
		pattern: "GET /v1/sessions", id: "list-sessions", summary: "List sessions and invocations",
	}, r.listSessions)
	r.addLeaseRoutes(session)
	r.addNetworkRoutes(session)
	r.addComposeRoute()
	add(r, route{
		pattern: "DELETE " + session, id: "close-session", summary: "Remove a session's container",
	}, r.closeSession)
	add(r, route{
		pattern: "PUT " + session + "/files", id: "upload-file", summary: "Write a file in a session", takes: file,
	}, r.upload)
	add(r, route{
		pattern: "GET " + session + "/files", id: "download-file", summary: "Read a file of a session",
		gives: map[string]content{"200": file},
	}, r.download)
}

// job returns a no-op job in the session, once the caller's access and the names are checked.
func (p *SessionPath) job(ctx context.Context) (jobs.Job, error) {
	job := jobs.Job{
		Command: []string{"true"}, Sandbox: p.Sandbox, Scope: jobs.ScopeSession,
		Identity: jobs.Identity{Agent: p.Agent, User: p.User, Session: p.Session, Invocation: p.Invocation},
	}
	if p.Service != "" {
		return job, invalid("query.service", "only the routes of processes and files take it")
	}
	if p.Invocation != "" {
		job.Scope = jobs.ScopeInvocation
	}
	if err := assignTenant(ctx, &job, "query.sandbox"); err != nil {
		return job, err
	}
	return job, inURL(job.Validate())
}

// inURL rewrites a job's field error to name the part of the URL that the field came from.
func inURL(err error) error {
	refusal, ok := errors.AsType[*jobs.FieldError](err)
	if !ok {
		return err
	}
	switch name := strings.TrimPrefix(refusal.Field, "identity."); name {
	case "agent", "user", "session":
		return invalid("path."+name, refusal.Reason)
	case "invocation", "sandbox", "image":
		return invalid("query."+name, refusal.Reason)
	case "files", "collect", "command":
		return invalid("query.path", refusal.Reason)
	case "require_state":
		return huma.Error404NotFound(refusal.Reason)
	default:
		return huma.Error422UnprocessableEntity(refusal.Error())
	}
}

func (s *Server) listSessions(ctx context.Context, filter *sessionFilter) (*reply[sessionList], error) {
	sessions, err := s.config.Service.Sessions(ctx, s.caller(ctx))
	sessions = slices.DeleteFunc(sessions, func(session fleet.Session) bool {
		return !service.HasLabels(&session, filter.Labels)
	})
	return &reply[sessionList]{sessionList{sessions}}, err
}

func (s *Server) closeSession(ctx context.Context, input *SessionPath) (*struct{}, error) {
	job, err := input.job(ctx)
	if err != nil {
		return nil, err
	}
	return nil, s.config.Service.CloseSession(ctx, job.ScopeKey())
}
