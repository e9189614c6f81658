package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// retryWindow is how long a result that is not to be kept stays all the same,
// for a caller who missed the answer and asks again.
const retryWindow = time.Minute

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

type jobStatus struct {
	ID     string       `json:"id"`
	State  string       `json:"state" enum:"queued,running,done"`
	Status jobs.Status  `json:"status,omitempty" doc:"Set once it is done."`
	Result *jobs.Result `json:"result,omitempty" doc:"Set once it is done, for as long as the result is kept."`
}

func doneStatus(result *jobs.Result) jobStatus {
	return jobStatus{result.ID, string(store.Done), result.Status, result}
}

func (r router) addJobRoutes() {
	add(r, route{
		pattern: "POST /v1/jobs", id: "submit-job", summary: "Submit a job", takes: jsonOf[jobs.Job](r),
		gives: map[string]content{"200": jsonOf[jobs.Result](r), "202": jsonOf[jobStatus](r)},
	}, r.submitJob)
	add(r, route{
		pattern: "GET /v1/jobs/{id}", id: "get-job", summary: "Get a job's state and result", needsRedis: "looking a job up",
	}, r.getJob)
	add(r, route{
		pattern: "POST /v1/jobs/{id}/cancel", id: "cancel-job", summary: "Cancel a job",
	}, r.cancelJob)
	add(r, route{
		pattern: "GET /v1/jobs/{id}/events", id: "follow-job", summary: "Follow a job's output as server-sent events",
		needsRedis: "live output", gives: map[string]content{"200": bytesOf("text/event-stream")},
	}, r.followJob)
}

func (s *Server) submitJob(ctx context.Context, input *submitInput) (*submitOutput, error) {
	switch {
	case s.queue == nil && !input.Wait:
		return nil, needsRedis("a job without ?wait=true")
	case s.queue == nil && input.Live:
		return nil, needsRedis("live output")
	case !input.Wait && !input.Keep:
		return nil, invalid("query.keep", "can be false only with wait=true, or nobody would see the result")
	}
	body, err := s.readBody(ctx, limits.MaxLine)
	if err != nil {
		return nil, err
	}
	job, err := jobs.Parse(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if err == nil {
		err = adopt(callOf(ctx).grant, &job, "body.sandbox")
	}
	if err != nil {
		return nil, err
	}
	if !input.Wait {
		return s.leaveJob(ctx, job, input.Live)
	}
	result, err := s.waitForJob(ctx, job, input)
	return &submitOutput{Status: http.StatusOK, Body: &result}, err
}

func (s *Server) leaveJob(ctx context.Context, job jobs.Job, live bool) (*submitOutput, error) {
	ticket, err := s.enqueue(ctx, job, live)
	if err != nil {
		return nil, err
	}
	ticket.Drop()
	// A job that is rejected at the door is not stored, so now is the only time to say why.
	if result, err := ticket.Wait(ctx); err == nil && result.Status == jobs.Rejected {
		return nil, result.Rejection()
	}
	accepted := jobStatus{ID: ticket.ID(), State: string(store.Queued)}
	if job.ID != "" { // it may be a repeat, and further on
		if status, err := s.jobStatus(ctx, job.ID); err == nil {
			accepted = status
		}
	}
	return &submitOutput{Status: http.StatusAccepted, Location: "/v1/jobs/" + url.PathEscape(ticket.ID()), Body: accepted}, nil
}

// waitForJob lets a job with an id outlast its caller, who can ask for it again.
func (s *Server) waitForJob(ctx context.Context, job jobs.Job, input *submitInput) (jobs.Result, error) {
	if job.ID == "" {
		return s.run(ctx, job, input.Keep)
	} else if s.queue == nil {
		return s.runOnce(ctx, job)
	}
	ticket, err := s.enqueue(ctx, job, input.Live)
	if err != nil {
		return jobs.Result{}, err
	}
	defer ticket.Drop()
	result, err := ticket.Wait(ctx)
	// The id of a job that was rejected at the door may be another job's.
	if err == nil && !input.Keep && result.Status != jobs.Rejected {
		refs := []store.Ref{store.JobRef(job.Tenant, job.ID)}
		time.AfterFunc(retryWindow, func() { _ = s.queue.Store.Shrink(s.life, refs) }) // or else it expires
	}
	return result, err
}

func (s *Server) getJob(ctx context.Context, input *jobInput) (*reply[jobStatus], error) {
	if input.Wait {
		ticket, err := s.attach(ctx, input.ID)
		if err != nil {
			return nil, err
		}
		defer ticket.Drop()
		if result, err := ticket.Wait(ctx); !errors.Is(err, store.ErrDiscarded) {
			return &reply[jobStatus]{doneStatus(&result)}, err
		}
	}
	status, err := s.jobStatus(ctx, input.ID)
	return &reply[jobStatus]{status}, err
}

func (s *Server) cancelJob(ctx context.Context, input *jobInput) (*reply[jobStatus], error) {
	if s.queue == nil {
		result, err := s.ledger.Cancel(ctx, store.JobRef(callOf(ctx).grant.Tenant, input.ID))
		return &reply[jobStatus]{doneStatus(&result)}, err
	}
	cancelling, stop := s.briefly(ctx)
	defer stop()
	if err := s.queue.Cancel(cancelling, callOf(ctx).grant.Tenant, input.ID); err != nil {
		return nil, err
	}
	return s.getJob(ctx, input)
}

func (s *Server) jobStatus(ctx context.Context, id string) (jobStatus, error) {
	if err := s.awaitMemory(ctx); err != nil {
		return jobStatus{}, err
	}
	info, err := s.queue.Store.Job(ctx, store.JobRef(callOf(ctx).grant.Tenant, id))
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("job %.256q: %w; it was never submitted, or its result has expired", id, store.ErrNotFound)
	}
	if info.State == store.Parked || info.State == store.Waiting {
		info.State = store.Queued
	}
	return jobStatus{id, string(info.State), info.Status, info.Result}, err
}
