package fleetcmd

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/score"
	"github.com/sandq/sandq/internal/testenv"
)

type object = map[string]any

var (
	sumProblem = object{"reward_model": object{"ground_truth": `{"inputs": ["2 2", "3 4"], "outputs": ["4", "7"]}`}}
	addProblem = object{
		"prompt": "def add(a, b):\n", "entry_point": "add", "test": "def check(f):\n    assert f(2, 3) == 5\n",
	}
)

func (tr trainer) rewards(t *testing.T, request object) (rewards []float64) {
	t.Helper()
	body, err := json.Marshal(request)
	require.NoError(t, err)
	status, answer := tr.Call(http.MethodPost, "/v1/score", string(body))
	require.Equal(t, http.StatusOK, status, answer)
	var response score.Response
	require.NoError(t, json.Unmarshal([]byte(answer), &response))
	for _, result := range response.Results {
		require.NotNil(t, result.Reward, result.Reason)
		assert.Equal(t, *result.Reward == 1, *result.Passed)
		rewards = append(rewards, *result.Reward)
	}
	return rewards
}

func testScores(t *testing.T, tr trainer) {
	const right = "Add them:\n```python\nprint(sum(map(int, input().split())))\n```"
	completions := []any{
		right, []object{{"role": "user", "content": "?"}, {"role": "assistant", "content": right}},
		"```python\na, b = map(int, input().split())\nprint(a * b)\n```",
	}
	assert.Equal(t, []float64{1, 1, 0}, tr.rewards(t, object{"problem": sumProblem, "completions": completions}))
	assert.Equal(t, []float64{1, 1, 0.5},
		tr.rewards(t, object{"problem": sumProblem, "completions": completions, "partial": true}))
	assert.Equal(t, []float64{1, 0},
		tr.rewards(t, object{"problem": addProblem, "completions": []string{"    return a + b", "    return a"}}))

	dodges := []string{
		"", "I cannot.", "```python\n\x00\n```", "```cobol\nSTOP RUN.\n```", "raise ImportError(\"No module named 'numpy'\")",
		"x = '" + strings.Repeat("x", 2<<20) + "'",
	}
	assert.Equal(t, make([]float64, len(dodges)), tr.rewards(t, object{"problem": sumProblem, "completions": dodges}),
		"none earns itself no verdict")

	// This image has no NumPy, which the problem's own judge has.
	needsNumpy := object{"problem": sumProblem, "completions": []string{right, "import numpy\nprint(4)"}}
	body, err := json.Marshal(needsNumpy)
	require.NoError(t, err)
	status, answer := tr.Call(http.MethodPost, "/v1/score", string(body))
	assert.Equal(t, http.StatusUnprocessableEntity, status)
	assert.Regexp(t, "numpy.*images/rewards.*accept_image", answer)
	needsNumpy["accept_image"] = true
	assert.Equal(t, []float64{1, 0}, tr.rewards(t, needsNumpy))
}

func TestScoresKeepTenantsApart(t *testing.T) {
	t.Parallel()
	tr := serveTrainer(t, true, "--tokens-file", testenv.File(t, "tokens.yaml",
		"tokens: [{token: a, tenant: a}, {token: b, tenant: b, max_in_flight: 1, sandboxes: [default]}]"))
	// A failed case's reason ends with its stderr, which here names its container.
	container := func(token string) string {
		tr.Token = token
		status, answer := tr.Call(http.MethodPost, "/v1/score", `{"problem": {"tests": [{"stdin": "", "expected_stdout": "1"}]},
			"completions": ["import os, sys\nsys.exit(os.readlink('/proc/self/ns/pid'))"]}`)
		require.Equal(t, http.StatusOK, status, answer)
		var response score.Response
		require.NoError(t, json.Unmarshal([]byte(answer), &response))
		require.Contains(t, response.Results[0].Reason, "exit code 1: ")
		return response.Results[0].Reason
	}
	first := container("a")
	assert.Equal(t, first, container("a"))
	assert.NotEqual(t, first, container("b"))

	status, answer := tr.Call(http.MethodPost, "/v1/score",
		`{"problem": {"tests": [{"stdin": "", "expected_stdout": "1"}]}, "completions": [], "sandbox": "other"}`)
	assert.Equal(t, http.StatusForbidden, status, answer)
}
