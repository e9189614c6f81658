package httpapi_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

type operation struct {
	OperationID string
	Description string
	Security    []object
}

// operations reads every route from the OpenAPI document, as a request line that
// names the things called "mine".
func operations(t *testing.T, s *testServer, token string) map[string]operation {
	t.Helper()
	document := decode[struct {
		Paths map[string]map[string]operation
	}](t, s.do("", "GET /openapi.json", nil), http.StatusOK)
	names := strings.NewReplacer("{id}", "mine", "{agent}", "a", "{user}", "u", "{session}", "mine", "{token}", token, "{port}", "80", "{worker}", "w")
	found := map[string]operation{}
	for path, methods := range document.Paths {
		for method, described := range methods {
			line := strings.ToUpper(method) + " " + names.Replace(path)
			if strings.Contains(path, "/files") {
				line += "?path=f"
			}
			if described.OperationID == "move-file" {
				line += "&to=g"
			}
			require.NotContains(t, line, "{", "give the new parameter a value")
			found[line] = described
		}
	}
	require.Greater(t, len(found), 15)
	return found
}

func TestEveryRouteNeedsATokenUnlessItHoldsNoData(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, nil)
	for line, described := range operations(t, s, "wrong-secret") {
		for _, token := range []string{"", "wrong-secret"} {
			r := s.do(token, line, nil)
			if slices.Contains([]string{"GET /healthz", "GET /readyz", "GET /v1/ping"}, line) {
				assert.Equal(t, http.StatusOK, r.status, line)
				assert.Empty(t, described.Security, line)
				continue
			}
			refused(t, r, http.StatusUnauthorized)
			assert.Equal(t, "Bearer", r.header.Get("WWW-Authenticate"))
			assert.NotContains(t, r.body, "secret")
		}
	}
	assert.JSONEq(t, `"pong"`, s.do("", "GET /t/"+alice+"/v1/ping", nil).body)
	assert.Equal(t, http.StatusOK, s.do("", "GET /v1/batches", nil, "Authorization", "bearer  "+alice).status)
	for _, line := range []string{"GET /t/" + alice, "GET /t/" + alice + "/v1/batches"} {
		refused(t, s.do("", line, nil), http.StatusNotFound)
	}
	s.stop()
	assert.Contains(t, s.log.String(), "/t/{token}/v1/ping")
	assert.NotContains(t, s.log.String(), "secret")
}

func TestNoRouteReachesAnotherTenant(t *testing.T) {
	t.Parallel()
	const built = "sandq-built:01234567-0123456789abcdef01234567"
	workers := newPuppet()
	s := serveQueue(t, withBuiltImage(workers, "alice", built))
	tag := fleet.Template{Name: "mine", Sandbox: "machine", Image: built}
	require.NoError(t, s.queue.SaveTemplate(t.Context(), service.Caller{Tenant: "alice"}, tag))
	s.run(t, alice, inSession("mine", object{"code": "private"}))
	decode[jobStatus](t, s.do(alice, "POST /v1/jobs", object{"id": "mine", "code": "hold"}), http.StatusAccepted)
	decode[fleet.Batch](t, s.do(alice, "POST /v1/batches?id=mine", `[{"code":"private"},{"code":"hold"}]`), http.StatusAccepted)
	testenv.Receive(t, workers.held)
	testenv.Receive(t, workers.held)

	// The routes that cannot answer 404, since they make something of the caller's own.
	own := map[string]struct {
		body   any
		status int
	}{
		"submit-job": {object{"id": "new", "code": "x"}, http.StatusAccepted}, "create-batch": {`{"code":"x"}`, http.StatusAccepted},
		"run-code": {fusion("x"), http.StatusOK}, "run-code-with-token": {fusion("x"), http.StatusOK},
		"score":        {`{"problem": {"tests": [{"stdin": "1", "expected_stdout": "1"}]}, "completions": ["x"]}`, http.StatusOK},
		"list-batches": {nil, http.StatusOK}, "list-sessions": {nil, http.StatusOK}, "close-session": {nil, http.StatusNoContent},
		"list-images": {nil, http.StatusOK}, "pull-images": {object{"images": []string{"x/not-allowed"}}, http.StatusUnprocessableEntity},
		"create-session": {nil, http.StatusCreated}, "list-snapshots": {nil, http.StatusOK}, "list-tags": {nil, http.StatusOK},
		"get-usage": {nil, http.StatusOK}, "read-compose": {object{"file": "services: {main: {image: x}}"}, http.StatusOK},
		"build-image": {withDockerfile(t, "FROM mine"), http.StatusUnprocessableEntity},
		"health":      {nil, http.StatusOK}, "ready": {nil, http.StatusOK}, "ping": {nil, http.StatusOK}, "ping-with-token": {nil, http.StatusOK},
	}
	for _, token := range []string{bob, operator} {
		for line, described := range operations(t, s, token) {
			if strings.Contains(line, "/v1/workers") { // which belong to no tenant, and have a test of their own
				continue
			}
			switch described.OperationID {
			case "describe-image":
				line += "?sandbox=machine&image=" + built
			case "build-image":
				line += "?sandbox=machine"
			case "delete-tag":
				line += "?tag=mine"
			case "upload-file":
				line += "&require_state=true"
			}
			if described.OperationID == "create-session" { // or the others would find the caller's own
				line = strings.Replace(line, "mine", "new", 1)
			}
			expected, makes := own[described.OperationID]
			if !makes {
				expected.body = validBodies[described.OperationID]
			}
			r := s.do(token, line, expected.body)
			if !makes {
				refused(t, r, http.StatusNotFound)
				continue
			}
			assert.Equal(t, expected.status, r.status, "%s: %s", line, r.body)
			if described.OperationID != "build-image" { // whose refusal quotes the Dockerfile
				assert.NotContains(t, r.body, "mine", line)
			}
		}
		assert.JSONEq(t, `{"path":"f","bytes":1,"reused":false}`, s.do(token, "PUT /v1/sessions/a/u/mine/files?path=f", "x").body)
		assert.Equal(t, "other", s.run(t, token, object{"id": "mine", "code": "other"}).Stdout, "ids are a tenant's own")
	}

	assert.Empty(t, workers.cancelled)
	assert.Equal(t, "running", decode[jobStatus](t, s.do(alice, "GET /v1/jobs/mine", nil), http.StatusOK).State)
	assert.False(t, decode[fleet.Batch](t, s.do(alice, "GET /v1/batches/mine", nil), http.StatusOK).Cancelled)
	assert.Contains(t, s.do(alice, "GET /v1/batches", nil).body, `"mine"`)
	assert.Contains(t, s.do(alice, "GET /v1/sessions", nil).body, `"mine"`)
	assert.Equal(t, http.StatusOK, s.do(alice, "GET /v1/images/config?sandbox=machine&image="+built, nil).status)
	assert.Equal(t, http.StatusOK, s.do(alice, "POST /v1/images/build?sandbox=machine", withDockerfile(t, "FROM mine")).status)
	assert.True(t, s.run(t, alice, inSession("mine", object{"code": "x"})).Sandbox.Reused)
}

func TestATokenKeepsToItsSandboxesAndItsLimit(t *testing.T) {
	t.Parallel()
	workers := newPuppet()
	s := serveQueue(t, workers)
	assert.Equal(t, "body.sandbox", refused(t, s.do(narrow, "POST /v1/jobs", object{"code": "x", "sandbox": "other"}), http.StatusForbidden))
	for _, line := range []string{
		"POST /run_code?", "DELETE /v1/sessions/a/u/s?", "PUT /v1/sessions/a/u/s/files?path=f&", "GET /v1/sessions/a/u/s/files?path=f&",
	} {
		assert.Equal(t, "query.sandbox", refused(t, s.do(narrow, line+"sandbox=other", fusion("x")), http.StatusForbidden))
	}
	s.do(narrow, "POST /v1/batches?id=b", `{"code":"x","sandbox":"other"}`)
	results := allResults(t, s, narrow, "b")
	assert.Equal(t, jobs.Rejected, results[0].Status)
	assert.Contains(t, results[0].Error, "may not use")

	s.do(narrow, "POST /v1/jobs", object{"code": "hold"})
	r := s.do(narrow, "POST /v1/jobs", object{"code": "x"})
	refused(t, r, http.StatusTooManyRequests)
	assert.Equal(t, "1", r.header.Get("Retry-After"))
	assert.Equal(t, "x", s.run(t, alice, object{"code": "x"}).Stdout)
}

func TestOnlyAnOperatorSeesTheDashboardsData(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, nil)
	assert.Contains(t, s.do("", "GET /", nil).header.Get("Content-Type"), "text/html")
	for _, line := range []string{"GET /dashboard/api/workers", "GET /dashboard/%61pi/workers", "GET /dashboard//api/workers"} {
		refused(t, s.do("", line, nil), http.StatusUnauthorized)
		refused(t, s.do(alice, line, nil), http.StatusForbidden)
	}
	assert.Equal(t, http.StatusOK, s.do(operator, "GET /dashboard/api/workers", nil).status)
}

func TestAWebPageCannotUseATokenlessServer(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, newPuppet(), tokenless, func(config *httpapi.Config) { config.AllowedHosts = []string{"sandq.example"} })
	routes := operations(t, s, "any")
	routes["GET /dashboard/api/workers"] = operation{}
	for line, described := range routes {
		if described.OperationID == "health" || described.OperationID == "ready" {
			assert.Equal(t, http.StatusOK, s.do("", line, nil, "Host", "probe.example").status)
			continue
		}
		for _, header := range [][2]string{
			{"Host", "rebound.example"}, {"Host", "localhost.example:80"}, {"Origin", "https://site.example"}, {"Origin", "null"},
			{"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
		} {
			assert.Equal(t, "header."+header[0], refused(t, s.do("", line, nil, header[:]...), http.StatusForbidden), line)
		}
		if strings.HasPrefix(line, "POST") {
			for _, kind := range []string{"", "text/plain", "text/plain; x=application/json", "application/x-www-form-urlencoded"} {
				refused(t, s.do("", line, fusion("x"), "Content-Type", kind), http.StatusUnsupportedMediaType)
			}
		}
	}
	for _, headers := range [][]string{
		{"Host", "LocalHost:8080"}, {"Host", "[::1]:8080"}, {"Host", "sandq.example"}, {"Content-Type", "Application/JSON; charset=utf-8"},
		{"Origin", "http://" + s.address, "Sec-Fetch-Site", "same-origin"},
	} {
		assert.Equal(t, http.StatusOK, s.do("", "POST /run_code", fusion("x"), headers...).status, headers)
	}
	assert.Equal(t, http.StatusOK, s.do("", "GET /dashboard/", nil, "Sec-Fetch-Site", "cross-site").status, "a link to the page")
}
