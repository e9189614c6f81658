// Package waiting holds the requests of callers that need a verdict, for as long as that takes. Their
// bodies wait outside memory, their connections get keep-alives, and a retry takes over the work that
// its first attempt began.
package waiting

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"runtime"
	"time"

	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/audit"
)

// Config describes [Requests].
type Config struct {
	// Memory covers a body while it is loaded.
	Memory *memory.Budget
	// KeepAlive defaults to [KeepAliveContinue].
	KeepAlive KeepAlive
	// Silence is how long a caller waits for a byte, beyond [Work.Timeouts]. The default is verl's 10 seconds.
	Silence time.Duration
}

// Requests are all that wait in one server. It is safe for concurrent use.
type Requests struct {
	config Config
	bodies bodyStore
	runs   *runs
	// checking has an element for each body that is being checked. More at once
	// than there are processors would only take more memory.
	checking chan struct{}
}

// Request is one that the server has authorized.
type Request struct {
	Tenant string
	// Route is all but the body that makes two requests differ.
	Route string
	// Body is within the server's limit. Its errors are returned as they are.
	Body io.Reader
	// Check refuses a body that could never be served. What it returns must not hold on to the data.
	Check func(data []byte) (Work, error)
	// LateFailure makes the response for an error that comes after the status 200 was sent. If it is
	// nil, the connection is broken instead.
	LateFailure func(error) any
}

// Work is all that stays in memory of a request that waits.
type Work struct {
	// Timeouts is how much longer than usual this caller waits for a byte.
	Timeouts time.Duration
	// Run returns the response, which is sent as JSON. It may outlast the request's connection.
	Run func(ctx context.Context, body *Body) (any, error)
}

// New returns an empty set of requests, which the caller closes.
func New(config Config) *Requests {
	if config.KeepAlive == "" {
		config.KeepAlive = KeepAliveContinue
	}
	if config.Silence == 0 {
		config.Silence = 10 * time.Second
	}
	return &Requests{config: config, runs: newRuns(), checking: make(chan struct{}, runtime.GOMAXPROCS(0))}
}

// Close comes after the last call of Serve has returned. It cancels the work that they left behind.
func (q *Requests) Close() { q.runs.close() }

// Serve answers a request, or returns an error for the server to turn into a response.
func (q *Requests) Serve(w http.ResponseWriter, r *http.Request, request Request) error {
	arrived := time.Now()
	body, err := q.bodies.store(request.Body, r.ContentLength)
	if err != nil {
		return err
	}
	body.memory = q.config.Memory.For(request.Tenant)
	ctx, caller := keepWaiting(w, r, q.config.KeepAlive, arrived, q.config.Silence)
	response, err := q.respond(ctx, &request, body, caller)
	if err != nil && errors.Is(context.Cause(ctx), ErrStillWaiting) {
		err = ErrStillWaiting
	}
	if err != nil {
		audit.Fail(r.Context(), http.StatusGatewayTimeout)
	}
	return caller.answer(response, err, request.LateFailure)
}

// respond takes ownership of the body, and closes it.
func (q *Requests) respond(ctx context.Context, request *Request, body *Body, caller *caller) (any, error) {
	work, key, err := q.check(ctx, request, body)
	if err != nil {
		body.close()
		return nil, err
	}
	caller.allow(work.Timeouts)
	run := q.runs.resume(key)
	if run != nil {
		body.close()
	} else {
		run = q.runs.start(key, func(ctx context.Context) (any, error) {
			defer body.close()
			return work.Run(ctx, body)
		})
	}
	return q.runs.await(ctx, run)
}

func (q *Requests) check(ctx context.Context, request *Request, body *Body) (Work, runKey, error) {
	data, release, err := body.Load(ctx)
	if err != nil {
		return Work{}, runKey{}, err
	}
	defer release()
	q.checking <- struct{}{}
	defer func() { <-q.checking }()
	work, err := request.Check(data)
	return work, runKey{request.Tenant, request.Route, sha256.Sum256(data)}, err
}
