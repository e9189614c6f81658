//go:build engines

package engines

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// setup is the name under which run.sh has set the engine up, or empty outside it.
var setup = os.Getenv("SANDQ_TEST_SETUP")

func onGVisor() bool { return strings.Contains(setup, "gvisor") }

func definition(t *testing.T) sandbox.Definition {
	d := sandbox.Default("default")
	d.Image, d.Spares = testenv.Image(t, "python"), new(0)
	d.Budget = limits.Budget{CPU: 1, Memory: 96 * limits.MiB, PIDs: 16, Scratch: 2 * limits.MiB}
	return d
}

type fixture struct{ *pool.Pool }

func newPool(t *testing.T, d sandbox.Definition) fixture {
	t.Helper()
	p, err := pool.New(t.Context(), pool.Config{Sandboxes: []sandbox.Definition{d}, Concurrency: 1, Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return fixture{p}
}

// expect waits for the slot too, so that the next job finds the container free.
func (f fixture) expect(t *testing.T, status jobs.Status, job jobs.Job) jobs.Result {
	t.Helper()
	ticket := f.Submit(t.Context(), job, pool.Options{})
	<-ticket.Freed()
	result := ticket.Result()
	require.Equal(t, status, result.Status, "error: %s\nstdout: %.2000s\nstderr: %.2000s", result.Error, result.Stdout, result.Stderr)
	return result
}

func (f fixture) stdout(t *testing.T, job jobs.Job) string {
	t.Helper()
	return strings.TrimSpace(f.expect(t, jobs.Succeeded, job).Stdout)
}

func inBatch(language, code string) jobs.Job {
	return jobs.Job{Language: language, Code: code, Scope: jobs.ScopeBatch, Batch: "batch"}
}

func inSession(language, code string) jobs.Job {
	return jobs.Job{Language: language, Code: code, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "agent", User: "user", Session: "session"}}
}

// refusal is why a sandbox does not open.
func refusal(t *testing.T, d sandbox.Definition) string {
	t.Helper()
	s, err := sandbox.Open(t.Context(), d, sandbox.Host{Instance: testenv.Instance(t)})
	if err == nil {
		_ = s.Close()
		t.Fatal("the sandbox opened")
	}
	return err.Error()
}
