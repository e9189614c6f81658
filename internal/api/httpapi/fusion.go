package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/api/compat/sandboxfusion"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// verl gives up 10 s after its two timeouts, and retries nothing but a 504. So a
// request ends, one way or the other, within this much more than those timeouts.
const fusionAllowance = 8 * time.Second

// FusionQuery holds what SandboxFusion's body has no place for.
type FusionQuery struct {
	Sandbox string `query:"sandbox" default:"default"`
}

// TokenPath carries the token of a client that cannot send a header.
type TokenPath struct {
	Token string `path:"token"`
}

func (r router) addFusionRoutes() {
	const run, ping = "Run code, in SandboxFusion's format", "Answer pong, as SandboxFusion does"
	takes := jsonOf[sandboxfusion.Request](r)
	add(r, route{pattern: "POST /run_code", id: "run-code", summary: run, takes: takes}, r.runCode)
	add(r, route{pattern: "GET /v1/ping", id: "ping", summary: ping}, says("pong"))

	type runInput struct {
		TokenPath
		FusionQuery
	}
	add(r, route{pattern: "POST /t/{token}/run_code", id: "run-code-with-token", summary: run, takes: takes},
		func(ctx context.Context, input *runInput) (*reply[sandboxfusion.Response], error) {
			return r.runCode(ctx, &input.FusionQuery)
		})
	add(r, route{pattern: "GET /t/{token}/v1/ping", id: "ping-with-token", summary: ping},
		func(ctx context.Context, _ *TokenPath) (*reply[string], error) { return says("pong")(ctx, nil) })
}

// runCode answers with the program's verdict, a refusal of the request itself,
// or 504: anything else would be scored as a wrong program.
func (s *Server) runCode(ctx context.Context, input *FusionQuery) (*reply[sandboxfusion.Response], error) {
	response, err := s.runFusion(ctx, input.Sandbox)
	if err == nil {
		return &reply[sandboxfusion.Response]{response}, nil
	}
	problem, _ := errors.AsType[huma.StatusError](s.problem(ctx, err))
	switch problem.GetStatus() {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return nil, problem
	}
	if !errors.Is(context.Cause(ctx), context.Canceled) {
		s.logFault("/run_code answered 504", problem.Error())
	}
	return nil, tryLater(http.StatusGatewayTimeout, problem.Error())
}

func (s *Server) runFusion(ctx context.Context, sandbox string) (response sandboxfusion.Response, err error) {
	c := callOf(ctx)
	job := jobs.Job{Sandbox: sandbox}
	if err := adopt(c.grant, &job, "query.sandbox"); err != nil {
		return response, err
	}
	// Until the body says otherwise, the caller's timeouts may be next to nothing.
	early, stop := context.WithDeadline(ctx, c.arrived.Add(fusionAllowance))
	defer stop()
	body, err := s.readBody(early, limits.MaxLine)
	if err != nil {
		return response, err
	}
	request, err := sandboxfusion.Parse(body)
	if err != nil {
		return response, err
	}
	deadline := c.arrived.Add((request.CompileTimeout + request.RunTimeout).Duration() + fusionAllowance)
	ctx, stop = context.WithDeadline(ctx, deadline)
	defer stop()
	policy, err := s.policy(ctx, job.Sandbox)
	if err != nil {
		return response, inURL(err)
	}
	if err := request.Fill(&job, &policy); err != nil {
		return response, err
	}
	result, err := s.runPatiently(ctx, job, policy.TimeoutSeconds)
	if err != nil {
		return response, err
	}
	return request.Answer(&result)
}

// runPatiently waits for room for as long as the context lasts, since the caller
// has few retries to spend. The job's own time ends with the context.
func (s *Server) runPatiently(ctx context.Context, job jobs.Job, longest limits.Seconds) (result jobs.Result, err error) {
	// In line here, a tenant's excess costs nothing; retries cover what other requests and servers hold.
	if line := s.lines[job.Tenant]; line != nil {
		if line.Acquire(ctx, 1) != nil {
			return result, fmt.Errorf("%w: no room came in time", store.ErrTenantLimit)
		}
		defer line.Release(1)
	}
	deadline, _ := ctx.Deadline()
	for pause := store.NewBackoff(); ; {
		job.TimeoutSeconds = min(max(limits.Seconds(time.Until(deadline).Seconds()), 0.001), longest)
		pending, err := s.start(ctx, job)
		if err == nil {
			result, err = s.await(ctx, pending, false)
			if errors.Is(err, context.DeadlineExceeded) {
				err = huma.Error504GatewayTimeout("the job had no verdict in time: the workers are overloaded or away")
			}
			return result, err
		}
		full := errors.Is(err, store.ErrTenantLimit) || errors.Is(err, store.ErrQueueFull)
		if !full || !store.Sleep(ctx, pause.NextBackOff()) {
			return result, err
		}
	}
}

// policyCache saves the hot path a round trip to Redis.
type policyCache struct {
	mu     sync.Mutex
	since  time.Time
	byName map[string]jobs.Policy
}

func (s *Server) policy(ctx context.Context, sandbox string) (jobs.Policy, error) {
	cache := &s.policies
	cache.mu.Lock()
	if time.Since(cache.since) > store.Interval {
		cache.since, cache.byName = time.Now(), map[string]jobs.Policy{}
	}
	policy, found := cache.byName[sandbox]
	cache.mu.Unlock()
	if found {
		return policy, nil
	}
	policy, err := s.config.Backend.Policy(ctx, sandbox)
	if err == nil {
		cache.mu.Lock()
		cache.byName[sandbox] = policy
		cache.mu.Unlock()
	}
	return policy, err
}
