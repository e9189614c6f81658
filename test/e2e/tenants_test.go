package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
)

func TestSessionsAreListedAndClosedByLabelAndCountInUsage(t *testing.T) {
	t.Parallel()
	s, address := queued(t), testenv.FreeAddr(t)
	s.worker()
	s.write("tokens.yaml", "tokens: [{token: abc, tenant: team}]")
	s.startEnqueue("serve", "--listen", address, "--tokens-file", "tokens.yaml")
	server := testenv.Client{URL: "http://" + address, Token: "abc"}
	server.Await(t, "/readyz", http.StatusOK)
	status, answer := server.Call(http.MethodPut, "/v1/sessions/e2b/u/theirs", `{"labels": {"run": "7", "e2b.public": "true"}}`)
	require.Equal(t, http.StatusCreated, status, answer)
	require.Zero(t, s.enqueue("sessions", "create", "ours", "--label", "run=7").code)
	assert.Regexp(t, `theirs .* run=7\n$`, s.enqueue("sessions", "--label", "run", "--tenant", "team").stdout)

	usage := decode[[]fleet.Usage](t, s.enqueue("usage", "--json", "--tenant", "team").stdout)
	assert.Equal(t, 1, usage[0].Sessions)
	assert.Regexp(t, `^TENANT .*\n- .*\nteam .*\n$`, s.enqueue("usage").stdout)

	assert.Equal(t, 2, s.enqueue("sessions", "close").code, "it never closes all")
	assert.Contains(t, s.enqueue("sessions", "close", "--label", "run=8").stderr, "no session has those labels")
	require.Zero(t, s.enqueue("sessions", "close", "--label", "run=7", "--tenant", "team").code)
	assert.Len(t, decode[[]fleet.Session](t, s.enqueue("sessions", "--json").stdout), 1)
	require.Zero(t, s.enqueue("sessions", "close", "--label", "run=7").code)
	assert.Equal(t, "[]\n", s.enqueue("sessions", "--json").stdout)
}
