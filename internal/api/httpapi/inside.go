package httpapi

import (
	"context"
	"errors"
	"io/fs"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
)

const sessionRoute = "/v1/sessions/{agent}/{user}/{session}"

func (p *SessionPath) sessionPath() *SessionPath { return p }

// addInside adds a route that reaches into a session. places maps the fields in package inside's
// errors to their location in the request, where that is not the body.
func addInside[I, O any, P interface {
	*I
	sessionPath() *SessionPath
}](r router, described route, places map[string]string, handle func(context.Context, *inside.Session, *I) (*O, error)) {
	add(r, described, func(ctx context.Context, input *I) (*O, error) {
		session, err := r.inside(ctx, P(input).sessionPath())
		if err != nil {
			return nil, err
		}
		output, err := handle(ctx, session, input)
		return output, insideProblem(err, places)
	})
}

func (s *Server) inside(ctx context.Context, input *SessionPath) (*inside.Session, error) {
	session := *input
	session.Service = ""
	job, err := session.job(ctx)
	return s.config.Service.InsideService(s.caller(ctx), job.ScopeKey(), input.Service), err
}

// insideProblems gives each kind of failure a code, since several share a status.
var insideProblems = []struct {
	kind           error
	status         int
	location, code string
}{
	{inside.ErrNoSession, http.StatusNotFound, "path.session", "no_session"},
	{inside.ErrNoProcess, http.StatusNotFound, "path.id", "no_process"},
	{inside.ErrEnded, http.StatusConflict, "path.id", "ended"},
	{inside.ErrTaken, http.StatusConflict, "body.id", "taken"},
	{inside.ErrBusy, http.StatusTooManyRequests, "path.session", "busy"},
	{inside.ErrUnreachable, http.StatusServiceUnavailable, "path.session", "unreachable"},
	{fs.ErrNotExist, http.StatusNotFound, "query.path", "not_found"},
	{fs.ErrPermission, http.StatusForbidden, "query.path", "permission_denied"},
	{fs.ErrExist, http.StatusConflict, "query.path", "exists"},
	{inside.ErrIsFolder, http.StatusConflict, "query.path", "is_folder"},
	{inside.ErrNotFolder, http.StatusConflict, "query.path", "not_folder"},
	{inside.ErrNotEmpty, http.StatusConflict, "query.path", "not_empty"},
	{inside.ErrTooLarge, http.StatusRequestEntityTooLarge, "query.path", "too_large"},
	{inside.ErrNoSpace, http.StatusInsufficientStorage, "query.path", "no_space"},
}

// insideProblem leaves alone the errors that are not package inside's.
func insideProblem(err error, places map[string]string) error {
	status, detail := 0, &huma.ErrorDetail{}
	for _, known := range insideProblems {
		if errors.Is(err, known.kind) {
			status, detail = known.status, &huma.ErrorDetail{
				Location: known.location, Message: err.Error(), Value: known.code,
			}
			break
		}
	}
	if field, ok := errors.AsType[*jobs.FieldError](err); ok && field.Field != "" {
		status, detail.Location, detail.Message = http.StatusUnprocessableEntity, "body."+field.Field, field.Reason
		if place, elsewhere := places[field.Field]; elsewhere {
			detail.Location = place
		} else if field.Field == "service" {
			detail.Location = "query.service"
		}
	}
	switch status {
	case 0:
		return err
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return withHeader(huma.NewError(status, err.Error(), detail), "Retry-After", "1")
	default:
		return huma.NewError(status, err.Error(), detail)
	}
}

// untilDrain runs a long poll, and ends it with 503 at a shutdown so that the client
// retries at another server.
func untilDrain[T any](ctx context.Context, s *Server, wait func(context.Context) (T, error)) (T, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.draining, stop)()
	value, err := wait(ctx)
	if err != nil && s.draining.Err() != nil {
		err = tryLater(http.StatusServiceUnavailable, errShutdown.Error())
	}
	return value, err
}
