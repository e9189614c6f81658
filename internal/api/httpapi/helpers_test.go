package httpapi_test

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience = time.Minute
	tick     = 5 * time.Millisecond

	alice    = "alice-secret"
	bob      = "bob-secret"
	narrow   = "narrow-secret" // one job in flight, in the default sandbox
	operator = "operator-secret"
)

// client opens a connection for each request, as verl does.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 2 * patience}

type object = map[string]any

// testServer is a running server.
type testServer struct {
	t       *testing.T
	address string
	queue   *service.Queue
	redis   *testenv.Redis
	log     *lockedText
	// stop begins a shutdown and waits for its end.
	stop func()
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type option = func(*httpapi.Config)

func tokenless(config *httpapi.Config) { config.Tokens = tokens.Set{} }

func serve(t *testing.T, runner service.Service, options ...option) *testServer {
	t.Helper()
	s := &testServer{t: t, log: &lockedText{}}
	config := httpapi.Config{
		Service: runner, Patience: patience, Logger: slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	for token, grant := range map[string]tokens.Grant{
		alice: {Tenant: "alice"}, bob: {Tenant: "bob"}, operator: {Operator: true},
		narrow: {Tenant: "narrow", Sandboxes: []string{"default"}, MaxInFlight: 1},
	} {
		require.NoError(t, config.Tokens.Add(token, grant))
	}
	for _, change := range options {
		change(&config)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s.address = listener.Addr().String()
	s.stop = background(t, func(ctx context.Context) error { return httpapi.New(config).Serve(ctx, listener) })
	return s
}

func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// serveQueue starts Redis, a server and, unless there is no pool, a worker.
func serveQueue(t *testing.T, workers consumer.Pool, options ...option) *testServer {
	t.Helper()
	redis := testenv.StartRedis(t)
	queue, err := service.OpenQueue(t.Context(), store.Options{URL: redis.URL})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, queue.Close()) })
	if workers != nil {
		worker := consumer.New(queue.Store, workers, consumer.Config{DrainTime: time.Millisecond, DrainIdle: time.Millisecond})
		background(t, worker.Run)
		require.Eventually(t, func() bool { return worker.Ready() == nil }, patience, tick)
	}
	s := serve(t, queue, options...)
	s.queue, s.redis = queue, redis
	return s
}

// dockerPool has two slots and one sandbox.
func dockerPool(t *testing.T, image string) *service.Embedded {
	t.Helper()
	definition := sandbox.Default(jobs.DefaultSandbox)
	definition.Image, definition.Spares = testenv.Image(t, image), new(0)
	embedded, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{definition}},
		pool.Config{Concurrency: 2, Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, embedded.Close()) })
	_, err = embedded.Policy(t.Context(), jobs.DefaultSandbox)
	require.NoError(t, err)
	return embedded
}

type response struct {
	status int
	header http.Header
	body   string
}

// request takes a line such as "GET /healthz", and a body that is text or has a JSON form.
func (s *testServer) request(ctx context.Context, token, line string, body any, headers ...string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	text, isText := body.(string)
	if !isText && body != nil {
		data, err := json.Marshal(body)
		assert.NoError(s.t, err)
		text = string(data)
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.address+path, strings.NewReader(text))
	assert.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	return request
}

// send gives a failure to connect or read as status 0.
func send(request *http.Request) response { return sendWith(client.Do, request) }

func sendWith(do func(*http.Request) (*http.Response, error), request *http.Request) response {
	reply, err := do(request)
	if err != nil {
		return response{body: err.Error()}
	}
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return response{body: err.Error()}
	}
	return response{reply.StatusCode, reply.Header, string(body)}
}

func (s *testServer) do(token, line string, body any, headers ...string) response {
	return send(s.request(s.t.Context(), token, line, body, headers...))
}

// begin sends a request in the background.
func (s *testServer) begin(token, line string, body any) (_ <-chan response, hangUp func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	answer := make(chan response, 1)
	go func() { answer <- send(s.request(ctx, token, line, body)) }()
	return answer, cancel
}

func decode[T any](t *testing.T, r response, status int) (value T) {
	t.Helper()
	require.Equal(t, status, r.status, "%.500s", r.body)
	require.NoError(t, json.Unmarshal([]byte(r.body), &value))
	return value
}

func (s *testServer) run(t *testing.T, token string, job any) jobs.Result {
	t.Helper()
	return decode[jobs.Result](t, s.do(token, "POST /v1/jobs?wait=true", job), http.StatusOK)
}

// refused checks that the response is a problem, and returns the place that it blames.
func refused(t *testing.T, r response, status int) string {
	t.Helper()
	problem := decode[huma.ErrorModel](t, r, status)
	assert.Equal(t, "application/problem+json", r.header.Get("Content-Type"))
	assert.NotEmpty(t, problem.Detail)
	if len(problem.Errors) == 0 {
		return ""
	}
	return problem.Errors[0].Location
}

type jobStatus struct {
	ID, State string
	Status    jobs.Status
	Result    *jobs.Result
}

func inSession(name string, job object) object {
	job["scope"], job["identity"] = "session", object{"agent": "a", "user": "u", "session": name}
	return job
}
