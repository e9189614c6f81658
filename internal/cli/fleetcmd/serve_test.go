package fleetcmd

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// process is a command that runs in this one.
type process struct {
	stderr *os.File
	// stop interrupts it and returns its exit code.
	stop func() int
	exit func() int
}

func start(t *testing.T, args ...string) process {
	t.Helper()
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	p := process{stderr: stderr}
	p.exit = sync.OnceValue(func() int {
		var commands struct {
			Serve  Serve  `cmd:""`
			Worker Worker `cmd:""`
		}
		return (&cli.App{Name: "enqueue", Stdout: stderr, Stderr: stderr}).Run(ctx, &commands, args)
	})
	p.stop = func() int { cancel(); return p.exit() }
	go p.exit()
	t.Cleanup(func() { p.stop(); _ = stderr.Close() })
	return p
}

func (p process) said() string {
	text, _ := os.ReadFile(p.stderr.Name())
	return string(text)
}

func (p process) await(t *testing.T, text string) {
	t.Helper()
	said := assert.Eventually(t, func() bool { return strings.Contains(p.said(), text) }, time.Minute, 10*time.Millisecond)
	require.True(t, said, p.said())
}

func get(t *testing.T, url, token string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	return reply.StatusCode
}

func TestItRefusesToStartUnsafely(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"anybody who can reach 0.0.0.0:0": {"--listen", "0.0.0.0:0"},
		"anybody who can reach :0":        {"--listen", ":0"},
		"write a host and a port":         {"--listen", "8080"},
		"is empty":                        {"--tokens-file", testenv.File(t, "file.yaml", "# none yet\n")},
		"cannot read the tokens":          {"--tokens-file", filepath.Join(t.TempDir(), "absent")},
		"a token is 1 to 512":             {"--token", " "},
		"cannot open the audit log":       {"--audit-log", t.TempDir()},
		"at least 1MiB":                   {"--request-memory", "256"},
	} {
		p := start(t, append([]string{"serve"}, args...)...)
		assert.Equal(t, cli.ExitUsage, p.exit(), args)
		assert.Contains(t, p.said(), want)
	}
}

func TestATokenOrAFlagLetsItPastTheAddressCheck(t *testing.T) {
	t.Parallel()
	// With Redis away it stops before it would listen beyond loopback.
	for flag, warning := range map[string]string{"--allow-unauthenticated": "there are no tokens", "--token=short": "short enough to guess"} {
		p := start(t, "serve", "--listen", "0.0.0.0:0", "--redis", "redis://"+testenv.FreeAddr(t), flag)
		assert.Equal(t, cli.ExitFailure, p.exit())
		assert.Contains(t, p.said(), warning)
		assert.Contains(t, p.said(), "cannot reach Redis")
	}
}

func TestItWaitsForRedisServesBothKindsOfTokenAndStopsCleanly(t *testing.T) {
	t.Parallel()
	redis, address := testenv.StartRedis(t), testenv.FreeAddr(t)
	redis.Kill()
	p := start(t, "serve", "--listen", address, "--redis", redis.URL, "--wait-seconds", "60", "--log-level", "debug",
		"--token", "flag-secret\n", "--tokens-file", testenv.File(t, "file.yaml", "tokens: [{token: file-secret, tenant: a}]"))
	p.await(t, "waiting for Redis")
	redis.Start()
	p.await(t, "listening")

	url := "http://" + address
	assert.Equal(t, http.StatusOK, get(t, url+"/dashboard/api/workers", "flag-secret"))
	assert.Equal(t, http.StatusOK, get(t, url+"/t/file-secret/v1/ping", ""))
	assert.Equal(t, http.StatusUnauthorized, get(t, url+"/v1/batches", ""))

	second := start(t, "serve", "--listen", address, "--redis", redis.URL)
	assert.Equal(t, cli.ExitFailure, second.exit())
	assert.Contains(t, second.said(), "choose another address")

	assert.Zero(t, p.stop())
	assert.NotContains(t, p.said(), "secret")
	_, err := net.Dial("tcp", address)
	assert.Error(t, err)
}

func TestItReloadsItsTokensAndKeepsAnAuditLog(t *testing.T) {
	t.Parallel()
	address, file := testenv.FreeAddr(t), testenv.File(t, "tokens.yaml", "tokens: [{token: first-secret, tenant: a}]")
	p := start(t, "serve", "--listen", address, "--redis", testenv.StartRedis(t).URL, "--tokens-file", file, "--audit-log", "-")
	p.await(t, "listening")
	url := "http://" + address + "/v1/usage"
	require.NoError(t, os.WriteFile(file, []byte("tokens: [{token: second-secret, tennant: a}]"), 0o600))
	p.await(t, "the former tokens stay")
	assert.Equal(t, http.StatusOK, get(t, url, "first-secret"))
	require.NoError(t, os.WriteFile(file, []byte("tokens: [{token: second-secret, name: new, tenant: a}]"), 0o600))
	p.await(t, "reloaded the tokens")
	assert.Equal(t, http.StatusUnauthorized, get(t, url, "first-secret"))
	assert.Equal(t, http.StatusOK, get(t, url, "second-secret"))
	assert.Zero(t, p.stop())
	assert.Regexp(t, `(?s)"reload-tokens","outcome":"refused".*"get-usage","outcome":"refused".*"token_name":"new"`, p.said())
	assert.NotContains(t, p.said(), "secret")
}
