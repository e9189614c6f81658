package e2b

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// stub has some sessions, whose cells never end or print.
type stub struct {
	Service
	sessions []fleet.Session
}

func (s *stub) Sessions(context.Context, service.Caller) ([]fleet.Session, error) {
	return s.sessions, nil
}

func (s *stub) Session(context.Context, service.Caller, string) (fleet.Session, error) {
	return s.sessions[0], nil
}

func (s *stub) Run(ctx context.Context, _ service.Request) (jobs.Result, error) {
	<-ctx.Done()
	return jobs.Result{}, ctx.Err()
}

// add returns the id of a sandbox that was started in the given year.
func (s *stub) add(template string, year int, state fleet.SessionState) string {
	made := (&client{grant: tokens.Everything}).newSandbox(jobs.DefaultSandbox)
	s.sessions = append(s.sessions, fleet.Session{
		Key: made.session.ScopeKey(), Identity: made.session.Identity, State: state,
		Lease: &fleet.Lease{
			Created: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), Expires: time.Now().Add(time.Hour),
			Labels: map[string]string{templateLabel: template},
		},
	})
	return made.id
}

func (s *stub) handler() *Handler {
	return New(Config{
		Ports:   &ports.Gateway{},
		Service: s, Tokens: &tokens.Set{},
		ReadBody: func(context.Context, limits.Bytes) ([]byte, error) { return []byte(`{"code": "1"}`), nil },
		Explain:  func(_ context.Context, err error) (int, string) { return http.StatusInternalServerError, err.Error() },
	})
}

func (s *stub) get(path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	s.handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer
}

func TestEveryFilterOfAListIsAppliedOrRefused(t *testing.T) {
	s := &stub{}
	a, b := s.add("base", 2021, fleet.SessionRunning), s.add("mine", 2022, fleet.SessionAway)
	c := s.add("mine", 2023, fleet.SessionRunning)
	next := url.QueryEscape(s.get("/v2/sandboxes?order=asc&limit=1").Header().Get("X-Next-Token"))
	for query, want := range map[string][]string{
		"":                                  {c, b, a},
		"template=none-such":                nil,
		"template=mine":                     {c, b},
		"template=" + templateID("mine"):    {c, b},
		"startedAfter=2022-01-01T00:00:00Z": {c, b},
		"startedAfter=2022-01-01T00:00:01Z": {c},
		"order=asc":                         {a, b, c},
		"order=asc&nextToken=" + next:       {b, c},
		"state=paused":                      {b},
		"state=running&template=mine":       {c},
		"state=running,paused&order=desc":   {c, b, a},
	} {
		var listed []detail
		require.NoError(t, json.Unmarshal(s.get("/v2/sandboxes?"+query).Body.Bytes(), &listed), query)
		var ids []string
		for _, one := range listed {
			ids = append(ids, one.SandboxID)
		}
		assert.Equal(t, want, ids, query)
	}
	for path, want := range map[string]string{
		"/v2/sandboxes?templates=mine":         `did you mean \"template\"`,
		"/v2/sandboxes?template=a&template=b":  "twice",
		"/v2/sandboxes?template=a;b":           "semicolon",
		"/v2/sandboxes?state=not-running":      "state: must be",
		"/v2/sandboxes?order=newest":           "order: must be",
		"/v2/sandboxes?startedAfter=yesterday": "startedAfter: must be",
		"/sandboxes?team=a":                    "unknown filter",
		"/snapshots?template=a":                "unknown filter",
	} {
		answer := s.get(path)
		assert.Equal(t, http.StatusBadRequest, answer.Code, path)
		assert.Contains(t, answer.Body.String(), want)
	}
}

func TestASilentCellsHeadersComeBeforeAnyLine(t *testing.T) {
	s := &stub{}
	id := s.add("base", 2021, fleet.SessionRunning)
	server := httptest.NewServer(s.handler())
	defer server.Close()
	ctx, hangUp := context.WithTimeout(t.Context(), testenv.Patience)
	defer hangUp()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/execute", strings.NewReader(""))
	require.NoError(t, err)
	request.Header.Set("E2b-Sandbox-Id", id)
	response, err := server.Client().Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	assert.Equal(t, "application/x-ndjson", response.Header.Get("Content-Type"))
	time.AfterFunc(refusalTime, hangUp)
	body, _ := io.ReadAll(response.Body)
	assert.Empty(t, body, "they did not wait for the first keep-alive")
}

func FuzzParseFilter(f *testing.F) {
	f.Add("metadata=a%2520b%3Dc&state=running,paused&template=tpl-61&startedAfter=2022-01-01T00:00:00Z")
	f.Fuzz(func(t *testing.T, encoded string) {
		query, _ := url.ParseQuery(encoded)
		if parsed, err := parseFilter(query); err == nil {
			assert.Subset(t, []string{running, paused}, parsed.states)
		}
	})
}
