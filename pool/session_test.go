package pool_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestASessionKeepsItsState(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	in := func(job jobs.Job) jobs.Job { return inSession("s", job) }

	t.Run("files stay, the user's main.py among them", func(t *testing.T) {
		p.stdout(t, in(sh("echo 'word = 1' > helper.py; echo mine > main.py")))
		assert.Equal(t, "1 mine\n\n", p.stdout(t, in(python("import helper; print(helper.word, open('main.py').read())"))))
	})
	t.Run("a daemon runs on, with its output drained", func(t *testing.T) {
		p.stdout(t, in(sh("(head -c 300000 /dev/zero; while [ ! -e go ]; do sleep 0.01; done; head -c 300000 /dev/zero; touch drained; exec sleep 300) &")))
		assert.Equal(t, "own\n", p.stdout(t, in(sh("touch go; while [ ! -e drained ]; do sleep 0.01; done; sleep 0.2; echo own"))))
	})
	t.Run("a timeout ends only that job's processes", func(t *testing.T) {
		stubborn := in(sh("trap '' TERM; (setsid sleep 300 &); setsid sleep 300 & sleep 300"))
		stubborn.RunTimeoutSeconds = 0.3
		p.expect(t, jobs.TimedOut, stubborn)
		assert.Equal(t, "1\nmine\n", p.stdout(t, in(sh(sleepers+"; cat main.py"))))
	})
	t.Run("what one job installs the next imports", func(t *testing.T) {
		p.stdout(t, in(sh(`site=$(python3 -m site --user-site); mkdir -p "$site"; echo 'x = 5' > "$site/installed.py"`)))
		assert.Equal(t, "5 1\n", p.stdout(t, in(python("import installed, helper; print(installed.x, helper.word)"))))
	})
	t.Run("it survives a job that kills everything, and one that deletes its folder", func(t *testing.T) {
		p.stdout(t, in(sh("(sleep 0.1; kill -KILL -1) &")))
		time.Sleep(300 * time.Millisecond)
		p.run(in(sh("sleep 0.5; rm -r /tmp/job")))
		assert.True(t, p.expect(t, jobs.Succeeded, in(sh("touch here"))).Sandbox.Reused)
	})
	t.Run("its first job fixed its budget", func(t *testing.T) {
		other := in(sh("true"))
		other.Budget.Memory = 128 * limits.MiB
		assert.Contains(t, p.expect(t, jobs.Rejected, other).Error, "first job fixed it")
		other.Budget.Memory, other.RequireState = 512*limits.MiB, true
		p.stdout(t, other)
	})
	t.Run("jobs run in order, and those that wait hold no slot", func(t *testing.T) {
		_, unblock := p.started(t, in(sh("echo blocking; sleep 300")))
		var last *pool.Ticket
		for i := range 20 {
			job := in(sh(fmt.Sprintf("printf '%d ' >> order; cat order", i)))
			if i == 7 {
				job.TimeoutSeconds = 0.001
			}
			last = p.Submit(context.Background(), job, pool.Options{})
		}
		p.stdout(t, sh("true"))
		unblock()
		assert.Equal(t, "0 1 2 3 4 5 6 8 9 10 11 12 13 14 15 16 17 18 19 ", last.Result().Stdout)
	})
}

func TestACallerLearnsThatStateIsGone(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) { d.MaxScopes = 2 })
	needsState := func(name string) jobs.Job {
		job := inSession(name, sh("true"))
		job.RequireState, job.Sandbox = true, "default"
		return job
	}
	assert.Contains(t, p.expect(t, jobs.Rejected, needsState("a")).Error, "require_state")
	for _, name := range []string{"a", "b", "a", "c"} {
		p.stdout(t, inSession(name, sh("true")))
	}
	assert.Equal(t, sessions.ByEviction, p.Record(keyOf("b")).Ending)
	assert.Len(t, testenv.Containers(t, p.instance), 2)
	assert.False(t, p.expect(t, jobs.Rejected, needsState("b")).Started)

	require.NoError(t, p.CloseSession(context.Background(), new(needsState("a")).ScopeKey(), pool.AnyEpoch))
	p.expect(t, jobs.Rejected, needsState("a"))

	require.NoError(t, testenv.RemoveContainers(p.expect(t, jobs.Succeeded, needsState("c")).Sandbox.Container))
	require.Eventually(t, func() bool { return len(p.Sessions()) == 0 }, time.Minute, 10*time.Millisecond)
	assert.False(t, p.expect(t, jobs.Succeeded, inSession("c", sh("true"))).Sandbox.Reused)
}

func TestASessionWhoseDaemonsHoldEveryPidRefusesTheNextJob(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) { d.Budget.PIDs = 8 })
	// Once its job has ended, the daemon clears the container and then fills it.
	container := p.expect(t, jobs.Succeeded, inSession("s", python(`
import os, time
if os.fork() == 0:
    time.sleep(1)
    os.kill(-1, 9)
    for _ in range(500):
        try:
            if os.fork() == 0: break
        except OSError: time.sleep(0.01)
    time.sleep(300)`))).Sandbox.Container
	require.Eventually(t, func() bool {
		return strings.Count(testenv.Run(t, testenv.Top(container)), "main.py") == 7 // and the supervisor
	}, time.Minute, 100*time.Millisecond)
	result := p.expect(t, jobs.Rejected, inSession("s", sh("true")))
	assert.Contains(t, result.Error, "used up the budget")
	assert.False(t, result.Started)
}
