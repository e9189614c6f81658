package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/warmpool"
)

var errTimeUp = judge.ErrTimeUp

// run is one job on its way through the pool. One goroutine owns it.
type run struct {
	job      jobs.Job
	options  Options
	sandbox  *openSandbox
	scopeKey string
	enqueued time.Time
	judge    *judge.Judge

	// releaseImage is set once the job has its image, if it names one.
	releaseImage func()

	// held is the container that the run has acquired from the warm pool, if any.
	held     *warmpool.Hold[*pooledContainer]
	reusable bool
	stay     stay
	result   jobs.Result
	// networkFault is why the job could not reach a host that it is allowed, if that was our doing.
	networkFault error
}

// plan turns the job into the steps that run its program and its checkers.
func (r *run) plan() (err error) {
	s := r.sandbox
	r.judge, err = judge.New(&r.job, judge.Sandbox{Definition: s.definition, Policy: &s.policy, Builds: s.builds})
	return err
}

// execute fills in the result. An error means that there is no verdict.
func (r *run) execute(ctx context.Context) error {
	r.useSessionsImage()
	return r.runJudge(ctx)
}

// stepEnded notes what a step left of the run's container. An error means that the container broke.
func (r *run) stepEnded(step *supervisor.Step, exit *supervisor.Exit, err error) {
	r.reusable = err == nil && (exit.Clean || step.Retain) && r.held.Container.Alive()
	r.stay.lostDuring = r.stay.lostDuring || exit.StateLost
}

// fail sets the result of a job that ended without a verdict: rejected, cancelled, expired or error.
func (r *run) fail(ctx context.Context, err error) {
	result, cause := &r.result, context.Cause(ctx)
	blamed, refused := errors.AsType[*jobs.FieldError](err)
	switch {
	case refused:
		result.Status, result.Error, result.ErrorField = jobs.Rejected, err.Error(), blamed.Field
	case cause == nil:
		result.Status, result.Error = jobs.Error, err.Error()
	case errors.Is(cause, errClosed):
		result.Status, result.Error = jobs.Error, cause.Error()
	case !errors.Is(cause, errTimeUp):
		result.Status, result.Error = jobs.Cancelled, "the job was cancelled"
	case errors.As(err, new(imageError)):
		result.Status, result.Error = jobs.Expired, err.Error()
	case r.stay.awaitingRoom:
		result.Status, result.Error = jobs.Expired, fmt.Sprintf(
			"timeout_seconds (%v s) ended while the job waited for room for its %s: "+
				"leased sessions fill max_scopes or the memory allowance", r.job.TimeoutSeconds, r.job.Scope)
	case result.Started:
		result.Status, result.Error = jobs.Expired, fmt.Sprintf(
			"timeout_seconds (%v s) ended when the program had run for %.0f ms, with any waits for a CPU: "+
				"too little to call it slow", r.job.TimeoutSeconds, result.Timing.RunMS)
	default:
		result.Status, result.Error = jobs.Expired, fmt.Sprintf(
			"timeout_seconds (%v s) ended before the program started: %.0f ms in the queue, %.0f ms starting up",
			r.job.TimeoutSeconds, result.Timing.QueueMS, result.Timing.StartupMS)
	}
	result.ExitCode, result.Signal = nil, ""
}

func refuse(field, format string, args ...any) error {
	return &jobs.FieldError{Field: field, Reason: fmt.Sprintf(format, args...)}
}
