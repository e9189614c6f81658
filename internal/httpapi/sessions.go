package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/store"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const largestFile = 50 * limits.MiB

// measureFile prints the size of a regular file, and nothing for anything else.
const measureFile = `[ -f "./$1" ] && wc -c <"./$1" || :`

// SessionPath names a session by its identity. Its key is derived with the
// caller's tenant, so no caller can name another's.
type SessionPath struct {
	Agent      string `path:"agent"`
	User       string `path:"user"`
	Session    string `path:"session"`
	Invocation string `query:"invocation" doc:"Names one of the session's invocations instead."`
	Sandbox    string `query:"sandbox" default:"default"`
}

// FilePath names a file of a session.
type FilePath struct {
	SessionPath
	Path string `query:"path" required:"true" doc:"Relative to the folder in which the session's jobs start."`
}

type uploadInput struct {
	FilePath
	RequireState bool `query:"require_state" doc:"Answer 404 if the session has no container, instead of starting one."`
}

type uploaded struct {
	Path   string `json:"path"`
	Bytes  int    `json:"bytes"`
	Reused bool   `json:"reused" doc:"False if the upload started the session's container."`
}

type download struct {
	ContentType string `header:"Content-Type"`
	Disposition string `header:"Content-Disposition"`
	Length      int    `header:"Content-Length"`
	Body        []byte
}

type sessionList struct {
	Sessions []store.Session `json:"sessions" nullable:"false"`
}

func (r router) addSessionRoutes() {
	const session = "/v1/sessions/{agent}/{user}/{session}"
	file := bytesOf("application/octet-stream")
	add(r, route{
		pattern: "GET /v1/sessions", id: "list-sessions", summary: "List sessions and invocations", needsRedis: "listing sessions",
	}, r.listSessions)
	add(r, route{pattern: "DELETE " + session, id: "close-session", summary: "Remove a session's container"}, r.closeSession)
	add(r, route{pattern: "PUT " + session + "/files", id: "upload-file", summary: "Write a file in a session", takes: file}, r.upload)
	add(r, route{
		pattern: "GET " + session + "/files", id: "download-file", summary: "Read a file of a session", gives: map[string]content{"200": file},
	}, r.download)
}

// job is one of the session's that does nothing.
func (p *SessionPath) job(ctx context.Context) (jobs.Job, error) {
	job := jobs.Job{
		Command: []string{"true"}, Sandbox: p.Sandbox, Scope: jobs.ScopeSession,
		Identity: jobs.Identity{Agent: p.Agent, User: p.User, Session: p.Session, Invocation: p.Invocation},
	}
	if p.Invocation != "" {
		job.Scope = jobs.ScopeInvocation
	}
	if err := adopt(callOf(ctx).grant, &job, "query.sandbox"); err != nil {
		return job, err
	}
	return job, inURL(job.Validate())
}

// inURL blames the part of the URL that a job's field came from.
func inURL(err error) error {
	refusal, ok := errors.AsType[*jobs.FieldError](err)
	if !ok {
		return err
	}
	switch name := strings.TrimPrefix(refusal.Field, "identity."); name {
	case "agent", "user", "session":
		return invalid("path."+name, refusal.Reason)
	case "invocation", "sandbox":
		return invalid("query."+name, refusal.Reason)
	case "files", "collect", "command":
		return invalid("query.path", refusal.Reason)
	case "require_state":
		return huma.Error404NotFound(refusal.Reason)
	default:
		return huma.Error422UnprocessableEntity(refusal.Error())
	}
}

func (s *Server) listSessions(ctx context.Context, _ *struct{}) (*reply[sessionList], error) {
	all, err := s.queue.Store.Sessions(ctx)
	others := func(session store.Session) bool { return session.Tenant != callOf(ctx).grant.Tenant }
	return &reply[sessionList]{sessionList{slices.DeleteFunc(all, others)}}, err
}

func (s *Server) closeSession(ctx context.Context, input *SessionPath) (*struct{}, error) {
	job, err := input.job(ctx)
	if err != nil {
		return nil, err
	}
	if s.queue != nil { // the store's own call does not wait out an outage
		return nil, s.queue.Store.CloseScope(ctx, job.ScopeKey())
	}
	return nil, s.config.Backend.CloseScope(ctx, job.ScopeKey())
}

func (s *Server) upload(ctx context.Context, input *uploadInput) (*reply[uploaded], error) {
	job, err := input.job(ctx)
	job.RequireState, job.FilesBase64 = input.RequireState, map[string][]byte{input.Path: nil}
	if err == nil {
		err = inURL(job.Validate())
	}
	if err != nil {
		return nil, err
	}
	data, err := s.readBody(ctx, largestFile)
	if err != nil {
		return nil, err
	}
	job.FilesBase64[input.Path] = data
	result, err := s.transfer(ctx, job)
	return &reply[uploaded]{uploaded{path.Clean(input.Path), len(data), result.Sandbox.Reused}}, err
}

// download asks for the size first, so that it holds memory only for that much,
// and not while the session's earlier jobs run.
func (s *Server) download(ctx context.Context, input *FilePath) (*download, error) {
	fetch, err := input.job(ctx)
	fetch.RequireState, fetch.Collect = true, []string{literalGlob(input.Path)}
	if err == nil {
		err = inURL(fetch.Validate())
	}
	if err != nil {
		return nil, err
	}
	measure := fetch
	measure.Command, measure.Collect = []string{"sh", "-c", measureFile, "sh", input.Path}, nil
	result, err := s.transfer(ctx, measure)
	if err != nil {
		return nil, err
	}
	missing := fieldProblem(http.StatusNotFound, "query.path", "the session has no readable regular file there; links are not followed")
	tooLarge := fieldProblem(http.StatusRequestEntityTooLarge, "query.path", fmt.Sprintf("the file is larger than the limit of %v", largestFile))
	size, err := strconv.ParseInt(strings.TrimSpace(result.Stdout), 10, 64)
	if err != nil {
		return nil, missing
	} else if limits.Bytes(size) > largestFile {
		return nil, tooLarge
	}

	lease := &callOf(ctx).lease
	if err := lease.reserve(ctx, limits.Bytes(size), s.config.Patience); err != nil {
		return nil, err
	}
	defer lease.shrink(0) // the response is counted as it is written
	result, err = s.transfer(ctx, fetch)
	switch data, found := result.File(path.Clean(input.Path)); {
	case err != nil:
		return nil, err
	case limits.Bytes(len(data)) > largestFile:
		return nil, tooLarge
	case found:
		return &download{"application/octet-stream", "attachment", len(data), data}, nil
	case result.Truncated:
		return nil, huma.Error502BadGateway(result.Error)
	default:
		return nil, missing
	}
}

// transfer runs a job that moves a file, in its turn among the session's jobs.
func (s *Server) transfer(ctx context.Context, job jobs.Job) (jobs.Result, error) {
	result, err := s.run(ctx, job, false)
	switch {
	case err != nil || result.Status == jobs.Succeeded:
		return result, err
	case result.Status == jobs.Rejected:
		return result, inURL(rejection(&result))
	case result.Status == jobs.Expired:
		return result, huma.Error504GatewayTimeout(result.Error)
	case result.Status.IsVerdict():
		return result, huma.Error422UnprocessableEntity(fmt.Sprintf("the transfer's job ended as %s: %s%.200s", result.Status, result.Error, result.Stderr))
	default:
		return result, huma.Error502BadGateway(fmt.Sprintf("the transfer's job ended as %s: %s", result.Status, result.Error))
	}
}

var globEscaper = strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]", "{", "[{]", "}", "[}]", `\`, `[\\]`)

// literalGlob matches only the given path.
func literalGlob(name string) string { return globEscaper.Replace(name) }
