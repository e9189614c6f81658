package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func answer(handler http.Handler, request *http.Request) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, request)
	return recorder
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	queue, err := service.OpenQueue(t.Context(), store.Options{URL: testenv.StartRedis(t).URL})
	require.NoError(t, err)
	defer func() { _ = queue.Close() }()
	st := struct {
		*store.Store
		service.Usages
	}{queue.Store, queue}
	for _, c := range []struct {
		method, route string
		status        int
		text          string
	}{
		{"GET", "workers", 200, "[]"},
		{"GET", "samples?span=-1m", 400, "span must be"},
		{"GET", "samples?span=100000h", 200, "p99_ms"},
		{"GET", "usage?days=401", 400, "must be from 1 to 400"},
		{"GET", "job?ref=a:b", 404, "not found"},
		{"GET", "job?id=absent", 404, "not found"},
		{"GET", "session?key=a:b", 404, "not found"},
		{"GET", "session?key=abc", 404, "not found"},
		{"GET", "logs?worker=gone&container=c", 404, "not connected"},
		{"DELETE", "container?worker=gone&container=c", 404, "not connected"},
		{"POST", "cancel-batch?id=absent", 404, "not found"},
		{"GET", "cancel-batch?id=absent", 405, ""},
	} {
		got := answer(dashboard.API(st, nil, nil), httptest.NewRequest(c.method, dashboard.APIPath+c.route, nil))
		assert.Equal(t, c.status, got.Code, c.route)
		assert.Contains(t, got.Body.String(), c.text, c.route)
	}
}

func TestWithoutRedisTheRoutesSaySo(t *testing.T) {
	got := answer(dashboard.API(nil, nil, nil), httptest.NewRequest(http.MethodGet, dashboard.APIPath+"workers", nil))
	assert.Equal(t, http.StatusNotImplemented, got.Code)
	assert.Contains(t, got.Body.String(), "SANDQ_REDIS")
}

func TestAnotherSiteCannotAct(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, dashboard.APIPath+"cancel-job?id=a", nil)
	request.Header.Set("Sec-Fetch-Site", "cross-site")
	assert.Equal(t, http.StatusForbidden, answer(dashboard.API(nil, nil, nil), request).Code)
}

func TestThePageAllowsNoInlineOrForeignCode(t *testing.T) {
	got := answer(dashboard.Page(), httptest.NewRequest(http.MethodGet, dashboard.PagePath, nil))
	require.Equal(t, http.StatusOK, got.Code)
	policy := got.Header().Get("Content-Security-Policy")
	assert.Contains(t, policy, "default-src 'none'")
	assert.Contains(t, policy, "require-trusted-types-for 'script'")
	assert.NotRegexp(t, `unsafe|\*|http`, policy)
}
