package testenv

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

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
