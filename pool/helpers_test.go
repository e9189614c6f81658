package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a pool of one sandbox, on real Docker.
type fixture struct {
	*pool.Pool
	instance string
}

func newPool(t testing.TB, image string, adjust ...func(*pool.Config, *sandbox.Definition)) fixture {
	t.Helper()
	config := pool.Config{
		Sandboxes: []sandbox.Definition{sandbox.Default("default")}, Concurrency: 2,
		Host: sandbox.Host{Instance: testenv.Instance(t)},
	}
	definition := &config.Sandboxes[0]
	definition.Image, definition.Spares = testenv.Image(t, image), new(0)
	for _, change := range adjust {
		change(&config, definition)
	}
	p, err := pool.New(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return fixture{p, config.Host.Instance}
}

func slots(n int) func(*pool.Config, *sandbox.Definition) {
	return func(config *pool.Config, _ *sandbox.Definition) { config.Concurrency = n }
}

func python(code string) jobs.Job { return jobs.Job{Code: code} }
func sh(code string) jobs.Job     { return jobs.Job{Code: code, Language: "sh"} }

func inBatch(job jobs.Job) jobs.Job {
	job.Scope, job.Batch = jobs.ScopeBatch, "batch"
	return job
}

func inSession(name string, job jobs.Job) jobs.Job {
	job.Scope, job.Identity = jobs.ScopeSession, jobs.Identity{Agent: "agent", User: "user", Session: name}
	return job
}

// run waits for the slot too, so that the next job finds the container free.
func (f fixture) run(job jobs.Job) jobs.Result {
	ticket := f.Submit(context.Background(), job, pool.Options{})
	<-ticket.Freed()
	return ticket.Result()
}

func (f fixture) expect(t testing.TB, status jobs.Status, job jobs.Job) jobs.Result {
	t.Helper()
	result := f.run(job)
	require.Equal(t, status, result.Status, "error: %s\nstdout: %.2000s\nstderr: %.2000s", result.Error, result.Stdout, result.Stderr)
	return result
}

func (f fixture) stdout(t testing.TB, job jobs.Job) string {
	t.Helper()
	return f.expect(t, jobs.Succeeded, job).Stdout
}

// started submits a job and returns once it has written something.
func (f fixture) started(t testing.TB, job jobs.Job) (*pool.Ticket, context.CancelFunc) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	wrote, signal := context.WithCancel(context.Background())
	defer signal()
	ticket := f.Submit(ctx, job, pool.Options{OnOutput: func(jobs.Chunk) { signal() }})
	select {
	case <-wrote.Done():
	case <-time.After(time.Minute):
		t.Fatal("the job wrote nothing")
	}
	return ticket, cancel
}

// sleepers counts the container's processes whose command is sleep.
const sleepers = `cat /proc/[0-9]*/comm | grep -c '^sleep$'; true`
