// Package score answers /v1/score: it judges a model's completions of one problem, for a trainer. The
// formats, extraction and judging are package eval's. A caller is kept waiting for as long as there is
// no room, so load delays a reward and never lowers it.
package score

import (
	"cmp"
	"crypto/rand"
	"io"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/api/waiting"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/jobs"
)

// callerTimeout is how much longer than a caller of /run_code one of a score is taken to wait for a byte.
const callerTimeout = 50 * time.Second

// Runtimes reports whether the sandbox that is named after a folder of images/ is ready. It may build that first.
type Runtimes func(name string) bool

// Handler is safe for concurrent use.
type Handler struct {
	// Runtimes, if set, gives a request that names no sandbox the runtime of its problem's own judge.
	Runtimes Runtimes

	requests   *waiting.Requests
	backlog    *admit.Backlog
	references *eval.ReferenceCache
}

// Call is a request whose caller the server knows.
type Call struct {
	Caller admit.Caller
	// Permit returns an error unless the caller may use the sandbox.
	Permit func(sandbox string) error
	// Body is within the server's limit.
	Body io.Reader
}

// Response is the body of an answer.
type Response struct {
	Results  []eval.Reward `json:"results" doc:"One for each completion, in order."`
	Warnings []string      `json:"warnings,omitempty" doc:"How the sandbox or the tests differ from the benchmark's."`
}

// New returns a handler.
func New(requests *waiting.Requests, backlog *admit.Backlog) *Handler {
	return &Handler{requests: requests, backlog: backlog, references: eval.NewReferenceCache()}
}

// Score answers a call, or returns an error for the server to turn into a response. The errors of
// Permit and of Body are returned as they are.
func (h *Handler) Score(w http.ResponseWriter, r *http.Request, call Call) error {
	return h.requests.Serve(w, r, waiting.Request{
		Tenant: call.Caller.Tenant, Route: "score", Body: call.Body,
		Check: func(data []byte) (waiting.Work, error) { return h.check(&call, data) },
	})
}

func (h *Handler) check(call *Call, data []byte) (waiting.Work, error) {
	request, row, err := parse(data)
	if err != nil {
		return waiting.Work{}, err
	}
	sandbox := cmp.Or(request.Sandbox, jobs.DefaultSandbox)
	if err := call.Permit(sandbox); err != nil {
		return waiting.Work{}, err
	}
	g := &group{Handler: h, caller: call.Caller, sandbox: sandbox, party: rand.Text(), size: len(request.Completions)}
	runtime := row.Image(request.Language)
	if h.Runtimes != nil && request.Sandbox == "" && runtime != "" && call.Permit(runtime) == nil {
		g.runtime = runtime
	}
	return waiting.Work{Timeouts: callerTimeout, Run: g.run}, nil
}
