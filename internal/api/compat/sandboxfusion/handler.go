// Package sandboxfusion answers SandboxFusion's /run_code, which trainers such as
// verl call for their rewards. They score any answer but a verdict as a wrong
// program, so a caller is kept waiting for as long as there is no room.
package sandboxfusion

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// Config describes a handler.
type Config struct {
	Service service.Service
	// Memory covers a body while it is decoded, and while its job runs.
	Memory *memory.Budget
	// KeepAlive defaults to [KeepAliveContinue].
	KeepAlive KeepAlive
	// Silence is how long a caller waits for a byte, beyond its two timeouts. The
	// default is verl's 10 seconds.
	Silence time.Duration
	Logger  *slog.Logger
}

// Handler is safe for concurrent use.
type Handler struct {
	config  Config
	backlog *service.Backlog
	bodies  bodyStore
	runs    *runs
	// decoding has an element for each body that is being checked. More at once
	// than there are processors would only take more memory.
	decoding chan struct{}

	memoryWarning, outputWarning, refusalWarning rate.Sometimes
}

// Call is a request that the server has authorized.
type Call struct {
	Caller  service.Caller
	Sandbox string
	// Body is within the server's limit. Its errors are returned as they are.
	Body io.Reader
}

// New returns a handler, which must be closed before its service.
func New(config Config) *Handler {
	config.KeepAlive, config.Silence = cmp.Or(config.KeepAlive, KeepAliveContinue), cmp.Or(config.Silence, 10*time.Second)
	h := &Handler{
		config: config, backlog: service.NewBacklog(config.Service, config.Logger), runs: newRuns(),
		decoding: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	h.memoryWarning.Interval, h.outputWarning.Interval, h.refusalWarning.Interval = time.Minute, time.Minute, time.Minute
	return h
}

// Close comes after the last call has returned. It cancels what they left behind.
func (h *Handler) Close() {
	h.runs.close()
	h.backlog.Close()
}

// RunCode answers a call, or returns an error for the server to turn into a response. A
// [*jobs.FieldError] is about the request, and any other is worth a retry.
func (h *Handler) RunCode(w http.ResponseWriter, r *http.Request, call Call) error {
	arrived := time.Now()
	body, err := h.bodies.store(call.Body, r.ContentLength)
	if err != nil {
		return err
	}
	ctx, caller := keepWaiting(w, r, h.config.KeepAlive, arrived, h.config.Silence)
	response, err := h.respond(ctx, &call, body, caller)
	if err != nil && errors.Is(context.Cause(ctx), errStillWaiting) {
		err = errStillWaiting
	}
	return caller.answer(response, err)
}

// respond takes ownership of the body, and closes it.
func (h *Handler) respond(ctx context.Context, call *Call, body *storedBody, caller *waitingCaller) (*Response, error) {
	summary, err := h.check(ctx, body)
	if err != nil {
		body.close()
		return nil, err
	}
	caller.allow(summary.timeouts)
	key := runKey{call.Caller.Tenant, call.Sandbox, summary.digest}
	run := h.runs.resume(key)
	if run != nil {
		body.close()
	} else {
		entry := service.Entry{Caller: call.Caller, Sandbox: call.Sandbox, Party: summary.program}
		run = h.runs.start(key, func(ctx context.Context) (*Response, error) {
			defer body.close()
			return h.run(ctx, entry, body)
		})
	}
	return h.runs.await(ctx, run)
}

// summary is all that stays in memory of a request that waits.
type summary struct {
	digest   [sha256.Size]byte
	program  string
	timeouts time.Duration
}

// check refuses at once a request that no sandbox could run.
func (h *Handler) check(ctx context.Context, body *storedBody) (summary, error) {
	lease := memory.Lease{Budget: h.config.Memory}
	defer lease.Shrink(0)
	if err := lease.Await(ctx, body.size); err != nil {
		return summary{}, err
	}
	h.decoding <- struct{}{}
	defer func() { <-h.decoding }()
	request, data, err := body.decode()
	if err == nil {
		_, err = request.job()
	}
	if err != nil {
		return summary{}, err
	}
	return summary{sha256.Sum256(data), request.program(), (request.CompileTimeout + request.RunTimeout).Duration()}, nil
}

func (h *Handler) run(ctx context.Context, entry service.Entry, body *storedBody) (*Response, error) {
	lease := memory.Lease{Budget: h.config.Memory}
	defer lease.Shrink(0)
	var request *Request
	var granted grant
	entry.Job = func(policy *jobs.Policy) (job jobs.Job, err error) {
		if err = lease.Await(ctx, body.size); err != nil {
			return job, err
		}
		if request, _, err = body.decode(); err != nil {
			return job, err
		}
		if job, err = request.job(); err != nil {
			return job, err
		}
		job.Sandbox = entry.Sandbox
		granted, err = request.fit(&job, policy)
		return job, err
	}
	result, err := h.backlog.Run(ctx, entry)
	var response *Response
	if err == nil {
		response, err = request.answer(&result, granted)
		h.warnOfLimits(entry.Sandbox, request, granted, &result)
	}
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok { // the operator may have to mend it
		h.refusalWarning.Do(func() {
			h.config.Logger.Warn("/run_code refused a request", "sandbox", entry.Sandbox, "error", refusal)
		})
	}
	return response, err
}

// warnOfLimits logs when a request meets a sandbox limit that SandboxFusion itself would not impose.
func (h *Handler) warnOfLimits(sandbox string, request *Request, granted grant, result *jobs.Result) {
	if granted.lessThanAsked {
		h.memoryWarning.Do(func() {
			h.config.Logger.Warn("/run_code grants less memory than it is asked for; raise the sandbox's budget.memory_bytes",
				"sandbox", sandbox, "memory_bytes", granted.memory.String(), "memory_limit_MB", request.MemoryMB)
		})
	}
	if result.Status == jobs.OutputLimitExceeded {
		h.outputWarning.Do(func() {
			h.config.Logger.Warn("/run_code stopped a program at the sandbox's max_output_bytes",
				"sandbox", sandbox, "max_output_bytes", granted.output.String())
		})
	}
}
