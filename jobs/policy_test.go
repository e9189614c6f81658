package jobs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func TestAJobMayOnlyTightenItsSandbox(t *testing.T) {
	policy := jobs.DefaultPolicy("default")
	policy.AllowedScopes, policy.AllowedImages = []jobs.Scope{jobs.ScopeExecution}, []string{"suite/task-*"}

	resolved, err := policy.Resolve(jobs.Job{Code: "1", MaxOutputBytes: 10, Image: "suite/task-1:v2", NetworkPolicy: jobs.NetworkNone})
	require.NoError(t, err)
	assert.Equal(t, jobs.Job{
		Code: "1", Language: "python", Sandbox: "default", Scope: jobs.ScopeExecution, Priority: jobs.PriorityNormal, Image: "suite/task-1:v2",
		TimeoutSeconds: 300, MaxOutputBytes: 10, OnOutputLimit: jobs.OutputStop, NetworkPolicy: jobs.NetworkNone,
	}, resolved)

	for field, job := range map[string]jobs.Job{
		"scope":               {Scope: jobs.ScopeBatch, Batch: "b"},
		"timeout_seconds":     {TimeoutSeconds: 300.001},
		"run_timeout_seconds": {RunTimeoutSeconds: 301},
		"max_output_bytes":    {MaxOutputBytes: limits.MiB + 1},
		"budget.cpu":          {Budget: limits.Budget{CPU: 2}},
		"network_policy":      {NetworkPolicy: jobs.NetworkAllowlist},
		"image":               {Image: "suite/task-1/elsewhere"},
	} {
		job.Code = "1"
		_, err := policy.Resolve(job)
		var refusal *jobs.FieldError
		require.ErrorAs(t, err, &refusal, field)
		assert.Equal(t, field, refusal.Field)
	}
}

func TestScopeKeysCannotBeMadeToCollide(t *testing.T) {
	key := func(agent, user, invocation string) string {
		job := jobs.Job{Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: agent, User: user, Session: "s", Invocation: invocation}}
		return job.ScopeKey()
	}
	assert.NotEqual(t, key("a:b", "c", ""), key("a", "b:c", ""))
	assert.NotEqual(t, key("ab", "c", ""), key("a", "bc", ""))
	assert.Equal(t, key("a", "b", "1"), key("a", "b", "2"), "a session spans its invocations")
	// Redis keys and workspace folders are named by it, so it must never change.
	assert.Equal(t, "04aca5bbdf352deaaffb00758852d8ad", key("agent", "user", ""))
}

func TestAnImageWithNoTagIsItsLatest(t *testing.T) {
	for _, example := range []struct {
		pattern, image string
		allowed        bool
	}{
		{"x/*:*", "x/task", true},
		{"x/task", "x/task:latest", true},
		{"host:5000/*:latest", "host:5000/task", true},
		{"x/*:v1", "x/task", false},
		{"x/task", "x/task:v1", false},
		{"x/*:latest", "x/task:v1", false},
		{"x/*:latest", "x/task@sha256:00", false},
	} {
		policy := jobs.Policy{AllowedImages: []string{example.pattern}}
		assert.Equal(t, example.allowed, policy.AllowsImage(example.image), "%+v", example)
	}
}
