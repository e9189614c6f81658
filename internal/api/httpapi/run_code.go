package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandq/sandq/internal/api/compat/sandboxfusion"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// FusionQuery is the query parameters of /run_code, for settings that SandboxFusion's body lacks.
type FusionQuery struct {
	Sandbox string `query:"sandbox" default:"default"`
}

// TokenPath carries the token of a client that cannot send a header.
type TokenPath struct {
	Token string `path:"token"`
}

// addFusionRoutes puts package sandboxfusion behind this server's tokens and limits.
func (r router) addFusionRoutes() {
	const run, ping = "Run code, in SandboxFusion's format", "Answer pong, as SandboxFusion does"
	takes, gives := jsonOf[sandboxfusion.Request](r), map[string]content{"200": jsonOf[sandboxfusion.Response](r)}
	add(r, route{pattern: "POST /run_code", id: "run-code", summary: run, takes: takes, gives: gives}, r.runCode)
	add(r, route{pattern: "GET /v1/ping", id: "ping", summary: ping}, says("pong"))

	type runInput struct {
		TokenPath
		FusionQuery
	}
	add(r,
		route{pattern: "POST /t/{token}/run_code", id: "run-code-with-token", summary: run, takes: takes, gives: gives},
		func(ctx context.Context, input *runInput) (*huma.StreamResponse, error) {
			return r.runCode(ctx, &input.FusionQuery)
		})
	add(r, route{pattern: "GET /t/{token}/v1/ping", id: "ping-with-token", summary: ping},
		func(ctx context.Context, _ *TokenPath) (*reply[string], error) { return says("pong")(ctx, nil) })
}

func (s *Server) runCode(ctx context.Context, input *FusionQuery) (*huma.StreamResponse, error) {
	job := jobs.Job{Sandbox: input.Sandbox}
	if err := assignTenant(ctx, &job, "query.sandbox"); err != nil {
		return nil, err
	}
	body, err := callOf(ctx).bounded(limits.MaxLine)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(response huma.Context) {
		r, w := humago.Unwrap(response)
		call := sandboxfusion.Call{Caller: s.caller(ctx), Sandbox: job.Sandbox, Body: problemReader{body}}
		if err := s.fusion.RunCode(w, r, call); err != nil {
			writeProblem(w, s.fusionProblem(ctx, err))
		}
	}}, nil
}

// fusionProblem keeps the 4xx status of a bad request. Any other failure becomes 504, the only
// status that verl retries.
func (s *Server) fusionProblem(ctx context.Context, err error) error {
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok && refusal.Field == "sandbox" {
		return inURL(err)
	}
	why := err.Error()
	if _, noVerdict := errors.AsType[*sandboxfusion.NoVerdictError](err); !noVerdict {
		problem, _ := errors.AsType[huma.StatusError](s.problem(ctx, err))
		switch problem.GetStatus() {
		case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
			return problem
		}
		why = problem.Error()
	}
	if !errors.Is(context.Cause(ctx), context.Canceled) {
		s.logFault("/run_code answered 504", why)
	}
	return tryLater(http.StatusGatewayTimeout, why)
}
