// Package rig runs servers for the tests of the dashboard, the metrics and the
// deployment files.
package rig

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

// Patience is generous, for a loaded machine. No passing test waits it out.
const Patience = 90 * time.Second

// Environ is this process's environment without its own sandq settings, plus the given ones.
func Environ(settings ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(s string) bool { return strings.HasPrefix(s, "SANDQ_") }), settings...)
}

// Start runs a server until the test ends, and shows its log if the test fails.
func Start(t *testing.T, settings []string, program string, args ...string) {
	t.Helper()
	var log bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Env, command.Dir, command.Stdout, command.Stderr = Environ(settings...), t.TempDir(), &log, &log
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(syscall.SIGTERM) }, Patience
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait()
		if t.Failed() {
			t.Logf("%s:\n%.4000s", filepath.Base(program), log.String())
		}
	})
}

// File writes a temporary file and returns its path.
func File(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Eventually repeats a check until it passes.
func Eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, Patience, 100*time.Millisecond)
}

// Client calls one HTTP server.
type Client struct {
	URL, Token string
}

// Call returns the status 0, and the error's text, if the server does not answer.
func (c Client) Call(method, path, body string) (status int, answer string) {
	request, err := http.NewRequest(method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// Await waits until a GET has the status, and returns the answer.
func (c Client) Await(t *testing.T, path string, want int) (answer string) {
	t.Helper()
	Eventually(t, func(collect *assert.CollectT) {
		var status int
		status, answer = c.Call(http.MethodGet, path, "")
		assert.Equal(collect, want, status, "%s: %s", path, answer)
	})
	return answer
}

// Run has `enqueue serve` run a job.
func (c Client) Run(t *testing.T, job jobs.Job) (result jobs.Result) {
	t.Helper()
	body, err := json.Marshal(job)
	require.NoError(t, err)
	status, answer := c.Call(http.MethodPost, "/v1/jobs?wait=true", string(body))
	require.Equal(t, http.StatusOK, status, answer)
	require.NoError(t, json.Unmarshal([]byte(answer), &result))
	return result
}
