package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// fieldProblem blames one part of the request, such as "body.budget.pids" or "query.path".
func fieldProblem(status int, location, reason string) huma.StatusError {
	name := location[strings.IndexByte(location, '.')+1:]
	return huma.NewError(status, name+": "+reason, &huma.ErrorDetail{Location: location, Message: reason})
}

func invalid(location, reason string) error {
	return fieldProblem(http.StatusUnprocessableEntity, location, reason)
}

func withHeader(err error, name, value string) error {
	return huma.ErrorWithHeaders(err, http.Header{http.CanonicalHeaderKey(name): {value}})
}

func tryLater(status int, why string) error {
	return withHeader(huma.NewError(status, why), "Retry-After", "1")
}

// problem maps any error to an HTTP problem response.
func (s *Server) problem(ctx context.Context, err error) error {
	problem := s.chooseProblem(ctx, err)
	chosen, _ := errors.AsType[huma.StatusError](problem)
	noteProblem(ctx, err, chosen.GetStatus())
	return problem
}

func (s *Server) chooseProblem(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), tokens.ErrRevoked) {
		return withHeader(huma.Error401Unauthorized(tokens.ErrRevoked.Error()), "WWW-Authenticate", "Bearer")
	}
	if _, chosen := errors.AsType[huma.StatusError](err); chosen {
		return err
	}
	if field, ok := errors.AsType[*jobs.FieldError](err); ok {
		return invalid(strings.TrimSuffix("body."+field.Field, "."), field.Reason)
	}
	if quota, ok := errors.AsType[*fleet.QuotaError](err); ok { // no Retry-After, since waiting alone may not help
		return huma.Error429TooManyRequests(quota.Error(), &huma.ErrorDetail{
			Location: "token." + quota.Limit, Message: quota.Reason, Value: "quota",
		})
	}
	if lacking, ok := errors.AsType[*service.NeedsRedisError](err); ok {
		return huma.Error501NotImplemented(lacking.Error() + ": start the server with --redis or SANDQ_REDIS")
	}
	if _, failed := errors.AsType[*service.StartError](err); failed {
		return huma.Error502BadGateway(err.Error())
	}
	switch {
	case errors.Is(err, fleet.ErrPaused):
		return huma.Error409Conflict(err.Error(), &huma.ErrorDetail{
			Location: "path.session", Message: err.Error(), Value: "paused",
		})
	case errors.Is(err, fleet.ErrNotFound):
		return huma.Error404NotFound(err.Error())
	case errors.Is(err, fleet.ErrConflict):
		return huma.Error409Conflict(err.Error())
	case errors.Is(err, fleet.ErrDiscarded):
		return huma.Error410Gone("the job has run, but its result is no longer kept")
	case errors.Is(err, fleet.ErrTenantLimit):
		return tryLater(http.StatusTooManyRequests, err.Error())
	case errors.Is(err, fleet.ErrNoRoom): // the code tells a client that the server has already waited for room
		detail := &huma.ErrorDetail{Message: err.Error(), Value: "no_room"}
		return withHeader(huma.NewError(http.StatusServiceUnavailable, err.Error(), detail), "Retry-After", "1")
	case errors.Is(err, fleet.ErrQueueFull), errors.Is(err, memory.ErrBusy):
		return tryLater(http.StatusServiceUnavailable, err.Error())
	case errors.Is(context.Cause(ctx), errShutdown), errors.Is(err, service.ErrClosed):
		return tryLater(http.StatusServiceUnavailable, errShutdown.Error())
	case errors.Is(err, fleet.ErrNoWorker), errors.Is(err, fleet.ErrLost):
		return tryLater(http.StatusServiceUnavailable, err.Error())
	case service.IsUnavailable(err), errors.Is(err, context.Canceled): // Redis's address is not the caller's business
		return tryLater(http.StatusServiceUnavailable, "the queue did not answer in time; try again")
	}
	s.logFault("a request failed", err.Error())
	return huma.Error500InternalServerError("the server failed; its log has the cause")
}

// writeProblem writes an error outside huma's handlers. err must be a [huma.StatusError].
func writeProblem(w http.ResponseWriter, err error) {
	if extra, ok := errors.AsType[huma.HeadersError](err); ok {
		for name, values := range extra.GetHeaders() {
			w.Header()[name] = values
		}
	}
	problem, _ := errors.AsType[huma.StatusError](err)
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(problem.GetStatus())
	_ = json.NewEncoder(w).Encode(problem) // nobody is left to tell
}

// faultLog keeps a fault that hits every request from flooding the log.
type faultLog struct {
	mu      sync.Mutex
	last    time.Time
	skipped int
}

func (s *Server) logFault(what, cause string) {
	log := &s.faults
	log.mu.Lock()
	defer log.mu.Unlock()
	if time.Since(log.last) < time.Second {
		log.skipped++
		return
	}
	s.logger.Warn(what, "error", cause, "unlogged", log.skipped)
	log.last, log.skipped = time.Now(), 0
}
