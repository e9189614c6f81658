package e2b_test

import (
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestTheAuditLogHasNoCredentialAndARemovedKeyEndsThemAll(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	log, err := audit.Open(path, nil, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	var set tokens.Set
	require.NoError(t, set.Load(testenv.File(t, "tokens.yaml", "tokens: [{token: "+alice+", name: agent, tenant: alice, max_sessions: 2}]")))
	machine := sandbox.DefaultMachine(jobs.DefaultSandbox)
	machine.Image, machine.Spares = testenv.Image(t, "python"), new(0)
	local, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{machine}},
		pool.Config{Concurrency: 2, Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, local.Close()) })
	_, err = local.Policy(t.Context(), jobs.DefaultSandbox)
	require.NoError(t, err)
	c := serveWith(t, httpapi.Config{Service: local, Patience: testenv.Patience, Tokens: set, Audit: log})
	id, inside := c.create(`{"envVars": {"KEY": "secret"}, "metadata": {"note": "secret"}}`)
	inside.run("echo secret")
	inside.execute(`{"code": "'secret'"}`)
	anybody := caller{t: t, url: c.url, header: http.Header{"Content-Type": {"application/octet-stream"}}}
	signed := inside.signed("/tmp/notes", "write", "", 0)
	anybody.expect(http.StatusOK, "POST /files?"+signed.Encode(), "secret")
	anybody.with("Host", "80-"+id+".localhost").expect(http.StatusBadGateway, "GET /secret", "")
	forks := c.expect(http.StatusCreated, "POST /sandboxes/"+id+"/fork", `{"count": 2}`)
	assert.Equal(t, 1, strings.Count(forks, "max_sessions"), forks)

	require.NoError(t, set.Load(testenv.File(t, "tokens.yaml", "tokens: [{token: other, tenant: alice}]")))
	anybody.expect(http.StatusUnauthorized, "POST /files?"+signed.Encode(), "secret")
	inside.expect(http.StatusUnauthorized, "GET /files?path=/tmp/notes", "")
	c.as("other").expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")

	var text []byte
	testenv.Eventually(t, func(collect *assert.CollectT) {
		text, _ = os.ReadFile(path)
		assert.Contains(collect, string(text), "close-session")
	})
	for _, line := range []string{
		`"create-session","outcome":"ok".*"front_end":"e2b".*"token_name":"agent".*"created":`,
		`"start-process","outcome":"ok".*"token_name":"agent".*"session_key":.*"process":`,
		`"submit-job","outcome":"ok".*"job_status":"succeeded"`,
		`"upload-file","outcome":"ok".*"token_name":"agent".*"paths":\["/tmp/notes"\]`,
		`"forward".*"port":80.*"owner":"alice"`,
		`"fork-session".*"limit":"max_sessions"`,
		`"upload-file","outcome":"refused"`,
	} {
		assert.Regexp(t, line, string(text))
	}
	for _, secret := range []string{"secret", id, inside.header.Get("X-Access-Token"), signed.Get("signature"), "e2b_"} {
		assert.NotContains(t, string(text), secret)
	}
}
