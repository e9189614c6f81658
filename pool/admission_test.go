package pool_test

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func ofTenant(tenant string, job jobs.Job) jobs.Job {
	job.Tenant = tenant
	return job
}

func TestATenantDoesNotWaitForAnothersBacklog(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", slots(1))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, release := p.started(t, ofTenant("a", sh("echo; sleep 600")))
	for range 60 {
		p.Submit(ctx, ofTenant("a", sh("sleep 600")), pool.Options{})
	}
	other := p.Submit(ctx, ofTenant("b", sh("true")), pool.Options{})
	assert.Equal(t, 61, p.Stats().Queued)
	release()
	testenv.Receive(t, other.Done())
	assert.Equal(t, jobs.Succeeded, other.Result().Status)
}

func TestATenantEvictsItsOwnSessionsFirst(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) { d.MaxScopes = 2 })
	p.stdout(t, ofTenant("b", inSession("oldest", sh("echo kept > f"))))
	p.stdout(t, ofTenant("a", inSession("1", sh("true"))))
	p.stdout(t, ofTenant("a", inSession("2", sh("true"))))
	assert.Equal(t, "kept\n", p.stdout(t, ofTenant("b", inSession("oldest", sh("cat f")))))
	assert.EqualValues(t, 1, p.Stats().Sandboxes["default"].Evictions)
}

func TestALargeJobIsNotStarvedByAStreamOfSmallOnes(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", slots(3), func(c *pool.Config, d *sandbox.Definition) {
		c.MemoryAllowance, d.Budget.Memory = 256*limits.MiB, 256*limits.MiB
	})
	small := inBatch(sh("sleep 0.2"))
	small.Budget.Memory = 64 * limits.MiB
	var stream sync.WaitGroup
	var over atomic.Bool
	defer stream.Wait()
	defer over.Store(true)
	for range 2 {
		stream.Go(func() {
			for !over.Load() {
				assert.Equal(t, jobs.Succeeded, p.run(small).Status)
			}
		})
	}
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Positive(c, p.Stats().Sandboxes["default"].WarmHits) })
	large := sh("true")
	large.TimeoutSeconds = 90
	p.expect(t, jobs.Succeeded, large)
	stats := p.Stats().Sandboxes["default"]
	assert.Positive(t, stats.Waits)
	assert.Positive(t, stats.WaitTime)
}

func TestLiveOutputHasOneCapForAllOfAJobsCases(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	job := python("print('x' * 999_999)")
	job.Tests = slices.Repeat([]jobs.Test{{ExpectedStdout: "x"}}, 5)
	var live atomic.Int64
	result := p.Submit(t.Context(), job, pool.Options{OnOutput: func(chunk jobs.Chunk) { live.Add(int64(len(chunk.Data))) }}).Result()
	assert.Len(t, result.Tests, 5)
	assert.EqualValues(t, limits.MiB, live.Load())
}

func TestAPanicIsALoggedErrorThatFreesItsSlot(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	p := newPool(t, "python", slots(1), func(c *pool.Config, _ *sandbox.Definition) {
		c.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	})
	ticket := p.Submit(t.Context(), inBatch(sh("true")), pool.Options{OnStart: func() error { panic("a bug") }})
	testenv.Receive(t, ticket.Freed())
	require.Equal(t, jobs.Error, ticket.Result().Status)
	assert.Contains(t, log.String(), `panic="a bug"`)
	assert.False(t, p.expect(t, jobs.Succeeded, inBatch(sh("true"))).Sandbox.Reused)
}
