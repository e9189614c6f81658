package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

func TestARemovedTokenTakesItsLinksAndOpenRequestsWithIt(t *testing.T) {
	t.Parallel()
	var set tokens.Set
	load := func(entries string) {
		require.NoError(t, set.Load(testenv.File(t, "tokens.yaml", "tokens: ["+entries+"]")))
	}
	load("{token: old, tenant: a, operator: true}, {token: kept, tenant: a}")
	workers := newHostilePorts(t).(*hostilePorts)
	s := serveQueue(t, workers, func(config *httpapi.Config) { config.Tokens = set })
	link := s.link(t, "old", "s", 80)
	socket, _, err := websocket.Dial(t.Context(), "ws://"+s.address+"/ws", &websocket.DialOptions{ //nolint:bodyclose // the library does
		Host: hostOf(link), HTTPHeader: http.Header{portToken: {link.Token}},
	})
	require.NoError(t, err)
	defer func() { _ = socket.CloseNow() }()
	cut, _ := s.begin("old", "POST /v1/jobs?wait=true", object{"id": "goes-on", "code": "hold"})
	uncut, _ := s.begin("kept", "POST /v1/jobs?wait=true", object{"code": "hold"})
	testenv.Receive(t, workers.held)
	testenv.Receive(t, workers.held)

	load("{token: kept, tenant: a, max_sessions: 1}")
	refused(t, testenv.Receive(t, cut), http.StatusUnauthorized)
	_, _, err = socket.Read(t.Context())
	require.Error(t, err)
	assert.Equal(t, http.StatusUnauthorized, s.visit(link, "/", "Cookie", "sandq-port-token="+link.Token).status)
	refused(t, s.do("old", "GET /dashboard/api/workers", nil), http.StatusUnauthorized)

	close(workers.release)
	assert.Equal(t, http.StatusOK, testenv.Receive(t, uncut).status)
	assert.Equal(t, jobs.Succeeded, decode[jobStatus](t, s.do("kept", "GET /v1/jobs/goes-on?wait=true", nil), http.StatusOK).Status)
	overQuota(t, s.do("kept", "PUT /v1/sessions/a/u/second", nil), "max_sessions")
}
