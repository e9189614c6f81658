package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandq/sandq/internal/api/score"
	"github.com/sandq/sandq/internal/api/waiting"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// anyJSON documents a value that a handler passes on as it was written.
type anyJSON struct{}

// Schema implements [huma.SchemaProvider].
func (anyJSON) Schema(huma.Registry) *huma.Schema { return &huma.Schema{} }

func (r router) addScoreRoutes() {
	add(r, route{
		pattern: "POST /v1/score", id: "score", summary: "Judge a model's completions of one problem",
		takes: jsonOf[score.Request](r), gives: map[string]content{"200": jsonOf[score.Response](r)},
	}, r.score)
}

func (s *Server) score(ctx context.Context, _ *struct{}) (*huma.StreamResponse, error) {
	body, err := callOf(ctx).bounded(limits.MaxLine)
	if err != nil {
		return nil, err
	}
	call := score.Call{Caller: s.caller(ctx), Body: problemReader{body}, Permit: func(sandbox string) error {
		return assignTenant(ctx, &jobs.Job{Sandbox: sandbox}, "body.sandbox")
	}}
	return &huma.StreamResponse{Body: func(response huma.Context) {
		r, w := humago.Unwrap(response)
		switch err := s.scores.Score(w, r, call); {
		case errors.Is(err, waiting.ErrStillWaiting): // a backlog, which clients must not take for an outage
			writeProblem(w, tryLater(http.StatusTooManyRequests, err.Error()))
		case err != nil:
			writeProblem(w, s.problem(ctx, err))
		}
	}}, nil
}
