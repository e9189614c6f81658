package pool_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestTheTimeoutCoversTheWait(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", slots(1))
	ctx := context.Background()
	sleeper := func(timeout limits.Seconds) jobs.Job {
		return inBatch(jobs.Job{Code: `import time; print("step 1"); time.sleep(99)`, TimeoutSeconds: timeout})
	}
	blocker, cancel := p.started(t, sleeper(0))

	t.Run("a job whose time ends in the queue never runs", func(t *testing.T) {
		result := p.expect(t, jobs.Expired, sleeper(0.05))
		assert.False(t, result.Started)
		assert.GreaterOrEqual(t, result.Timing.QueueMS, 50.0)
	})
	t.Run("priority decides who is next, and cancelling frees the slot", func(t *testing.T) {
		var order []jobs.Priority
		var tickets []*pool.Ticket
		for _, priority := range []jobs.Priority{jobs.PriorityLow, jobs.PriorityNormal, jobs.PriorityHigh} {
			job := inBatch(jobs.Job{Command: []string{"true"}, Priority: priority})
			tickets = append(tickets, p.Submit(ctx, job, pool.Options{OnStart: func() error { order = append(order, priority); return nil }}))
		}
		cancel()
		assert.Equal(t, jobs.Cancelled, blocker.Result().Status)
		assert.Equal(t, "step 1\n", blocker.Result().Stdout)
		for _, ticket := range tickets {
			assert.Equal(t, blocker.Result().Sandbox.Container, ticket.Result().Sandbox.Container)
		}
		assert.Equal(t, jobs.Priorities(), order)
	})
	t.Run("a program that had over half of the time is timed out", func(t *testing.T) {
		result := p.expect(t, jobs.TimedOut, sleeper(1.5))
		assert.Equal(t, "step 1\n", result.Stdout)
		assert.Nil(t, result.ExitCode)
	})
	t.Run("one that had less is not blamed", func(t *testing.T) {
		result := p.Submit(ctx, sleeper(10), pool.Options{Waited: 9 * time.Second}).Result()
		assert.Equal(t, jobs.Expired, result.Status)
		assert.True(t, result.Started)
		assert.GreaterOrEqual(t, result.Timing.QueueMS, 9000.0)
	})
	t.Run("nor is one that has not used up its run timeout", func(t *testing.T) {
		job := sleeper(0.3)
		job.RunTimeoutSeconds = 5
		p.expect(t, jobs.Expired, job)
	})
	t.Run("a refusal to start is our error", func(t *testing.T) {
		result := p.Submit(ctx, sleeper(0), pool.Options{OnStart: func() error { return errors.New("superseded") }}).Result()
		assert.Equal(t, jobs.Error, result.Status)
		assert.False(t, result.Started)
	})
}

func TestAStarvedProgramIsNotTimedOut(t *testing.T) {
	testenv.Heavy(t, "seconds of a core kept busy")
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) { d.Budget.CPU = 0 })
	// Rivals share the program's core, in other containers as on a flooded worker.
	const pin = "import os, time\nos.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
	spin := func(seconds float64) jobs.Job {
		return inBatch(jobs.Job{Code: fmt.Sprintf(pin+"while time.process_time() < %v: pass", seconds), RunTimeoutSeconds: 0.3})
	}
	p.stdout(t, spin(0))
	for _, name := range []string{"a", "b", "c"} {
		p.stdout(t, inSession(name, python("pass")))
	}
	for _, name := range []string{"a", "b", "c"} {
		p.stdout(t, inSession(name, python(pin+"if os.fork() == 0:\n while time.process_time() < 1: pass")))
	}
	assert.Greater(t, p.expect(t, jobs.Succeeded, spin(0.22)).Timing.RunMS, 300.0, "it was starved past its limit")
	assert.Less(t, p.expect(t, jobs.TimedOut, spin(99)).Usage.CPUMS, 600.0)

	selfStarved := spin(0)
	selfStarved.Code = "import os\nfor _ in range(3): os.fork()\nwhile True: pass"
	p.expect(t, jobs.TimedOut, selfStarved)
}

func TestTheWholeTimeoutIsNoVerdictOnAStarvedProgram(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) { d.Budget.CPU = 0 })
	const pin = "import os, time\nos.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
	// The session's earlier processes are the load. Without a cgroup the kernel may give each job an equal share
	// of the core, however nice it is, so there are several.
	for range 5 {
		p.stdout(t, inSession("s", python(pin+"if os.fork() == 0:\n while time.process_time() < 3: pass")))
	}
	starved := inSession("s", python(pin+"os.nice(19)\nwhile time.process_time() < 0.5: pass"))
	starved.TimeoutSeconds = 1.5
	assert.True(t, p.expect(t, jobs.Expired, starved).Started)
}

func TestSparesServeExecutionScopeAndCloseLeavesNothing(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(c *pool.Config, d *sandbox.Definition) { c.Spares, d.Spares = true, new(1) })
	for round := range 2 {
		require.Eventually(t, func() bool { return p.Stats().Sandboxes["default"].Spares == 1 }, time.Minute, 10*time.Millisecond)
		result := p.expect(t, jobs.Succeeded, python("pass"))
		assert.NotContains(t, testenv.Containers(t, p.instance), result.Sandbox.Container, "a slot is free only once its container is gone")
		assert.EqualValues(t, round+1, p.Stats().Sandboxes["default"].WarmHits)
	}
	running, _ := p.started(t, sh("echo running; sleep 300"))
	require.NoError(t, p.Close())
	assert.Equal(t, jobs.Error, running.Result().Status)
	assert.Empty(t, testenv.Containers(t, p.instance))
	p.expect(t, jobs.Error, python("pass"))
}

func TestAJobStoppedBeforeItsChildHasReadItSpoilsNoOther(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	for _, job := range []jobs.Job{inBatch(python("print(1)")), inBatch(sh("echo 1")), inSession("s", python("print(1)"))} {
		container := p.expect(t, jobs.Succeeded, job).Sandbox.Container
		for range 40 {
			ctx, cancel := context.WithCancel(context.Background())
			<-p.Submit(ctx, job, pool.Options{OnStart: func() error { cancel(); return nil }}).Freed()
			cancel()
			next := p.expect(t, jobs.Succeeded, job)
			require.Equal(t, []string{"1\n", container}, []string{next.Stdout, next.Sandbox.Container})
		}
	}
}
