package httpapi

import (
	"bytes"
	"context"
	"net/http"
	"net/url"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

type submitInput struct {
	Wait bool `query:"wait" doc:"Answer with the result, instead of at once."`
	Live bool `query:"live" doc:"Store output as it comes, for the job's events."`
	Keep bool `query:"keep" default:"true" doc:"If false, with wait, drop the result soon after it is given."`
}

type submitOutput struct {
	Status   int
	Location string `header:"Location" doc:"The job's route, if the request did not wait."`
	Body     any
}

// JobPath names a job. Huma fills in only exported embedded structs.
type JobPath struct {
	ID string `path:"id"`
}

type jobInput struct {
	JobPath
	Wait bool `query:"wait" doc:"Answer once the job is done."`
}

func (r router) addJobRoutes() {
	add(r, route{
		pattern: "POST /v1/jobs", id: "submit-job", summary: "Submit a job", takes: jsonOf[jobs.Job](r),
		gives: map[string]content{"200": jsonOf[jobs.Result](r), "202": jsonOf[service.JobState](r)},
	}, r.submitJob)
	add(r, route{
		pattern: "GET /v1/jobs/{id}", id: "get-job", summary: "Get a job's state and result", needsRedis: true,
	}, r.getJob)
	add(r, route{
		pattern: "POST /v1/jobs/{id}/cancel", id: "cancel-job", summary: "Cancel a job",
	}, r.cancelJob)
	add(r, route{
		pattern: "GET /v1/jobs/{id}/events", id: "follow-job", summary: "Follow a job's output as server-sent events",
		needsRedis: true, gives: map[string]content{"200": bytesOf("text/event-stream")},
	}, r.followJob)
}

func (s *Server) submitJob(ctx context.Context, input *submitInput) (*submitOutput, error) {
	if !input.Wait && !input.Keep {
		return nil, invalid("query.keep", "can be false only with wait=true, or nobody would see the result")
	}
	body, err := s.readBody(ctx, limits.MaxLine)
	if err != nil {
		return nil, err
	}
	job, err := jobs.Parse(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if err == nil {
		err = assignTenant(ctx, &job, "body.sandbox")
	}
	if err != nil {
		return nil, err
	}
	request := service.Request{
		Caller: s.caller(ctx), Job: job, Live: input.Live, Discard: !input.Keep, Hold: callOf(ctx).memory.HandOver,
	}
	if input.Wait {
		result, err := s.config.Service.Run(ctx, request)
		return &submitOutput{Status: http.StatusOK, Body: &result}, err
	}
	state, err := s.config.Service.Detach(ctx, request)
	return &submitOutput{
		Status: http.StatusAccepted, Location: "/v1/jobs/" + url.PathEscape(state.ID), Body: state,
	}, err
}

func (s *Server) getJob(ctx context.Context, input *jobInput) (*reply[service.JobState], error) {
	if err := s.awaitMemory(ctx); err != nil {
		return nil, err
	}
	state, err := s.config.Service.Job(ctx, s.caller(ctx), input.ID, input.Wait)
	return &reply[service.JobState]{state}, err
}

func (s *Server) cancelJob(ctx context.Context, input *jobInput) (*reply[service.JobState], error) {
	state, err := s.config.Service.CancelJob(ctx, s.caller(ctx), input.ID, input.Wait)
	return &reply[service.JobState]{state}, err
}
