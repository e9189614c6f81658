package pool_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

func TestABrokenContainerIsNeverTheProgramsFault(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	// breakUnder removes a warm container at the moment that the job starts in it.
	breakUnder := func(job jobs.Job) jobs.Result {
		container := p.expect(t, jobs.Succeeded, job).Sandbox.Container
		result := p.Submit(context.Background(), job, pool.Options{OnStart: func() error {
			return testenv.RemoveContainers(container)
		}}).Result()
		assert.Equal(t, result.Status == jobs.Error, result.Sandbox.Container == container)
		return result
	}
	assert.Equal(t, jobs.Succeeded, breakUnder(inBatch(sh("true"))).Status, "a harmless job moves on")
	assert.Equal(t, []string{"passed", "passed"}, verdicts(breakUnder(calling("f = abs", "[-1]", "1", "[2]", "2"))))
	assert.True(t, *breakUnder(tested("f = abs", "assert f(-1) == 1")).Passed)
	lost := breakUnder(inSession("s", sh("true")))
	assert.Equal(t, jobs.Error, lost.Status)
	assert.True(t, lost.StateLost)
}

func TestAnInteractorsOrACompilersContainerIsReplacedToo(t *testing.T) {
	t.Parallel()
	// waits is a script that goes on when its sleep is ended from outside.
	const waits = "sleep 300; "
	for name, job := range map[string]jobs.Job{
		"compiler":   {Language: "stamp", Code: waits + "echo 'echo 1' > out"},
		"interactor": {Language: "sh", Code: "echo 1", Interactor: &jobs.Checker{Language: "sh", Code: waits + "read n"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPool(t, "python", stamping)
			job.Tests = []jobs.Test{{ExpectedStdout: "1"}}
			ticket := p.Submit(t.Context(), job, pool.Options{})
			first, _ := p.awaitSleeper(t, "")
			require.NoError(t, testenv.RemoveContainers(first))
			second, pid := p.awaitSleeper(t, first)
			_ = testenv.Exec(second, "sh", "-c", "kill "+pid).Run() // the step's end may take this shell with it
			assert.Equal(t, []string{"passed"}, verdicts(ticket.Result()), ticket.Result().Error)
		})
	}
}

// awaitSleeper waits until sleep runs in one of the pool's containers, other than the given one.
func (f fixture) awaitSleeper(t *testing.T, other string) (container, pid string) {
	testenv.Eventually(t, func(collect *assert.CollectT) {
		require.True(collect, slices.ContainsFunc(testenv.Containers(t, f.instance), func(id string) bool {
			found, _ := testenv.Exec(id, "sh", "-c", "cd /proc; grep -lx sleep [0-9]*/comm").Output()
			container, pid = id, strings.TrimSuffix(string(found), "/comm\n")
			return id != other && pid != ""
		}))
	})
	return container, pid
}

func TestAProgramThatSpoilsItsContainerHasAVerdictAndSoDoesTheNextCase(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	for _, trick := range []string{
		"[os.kill(pid, signal) for signal in (19, 6, 11, 9) for pid in (os.getppid(), 1)]",
		"os.kill(-1, 9)",
		"os.system('head -c 2M /dev/zero > /tmp/fill; head -c 2M /dev/zero > /dev/shm/fill')",
		"os.system('mkdir -p a/b; chmod 0 a/b a . ..')",
		"[(os.mkdir('d'), os.chdir('d')) for _ in range(3000)]",
		"import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
		"[os.system('sleep 300 &') for _ in range(20)]",
	} {
		job := inBatch(python("import os; exec(input())"))
		job.Budget = limits.Budget{Scratch: limits.MiB, PIDs: 16}
		job.Tests = []jobs.Test{{Stdin: trick, ExpectedStdout: "1"}, {Stdin: "print(1)", ExpectedStdout: "1"}}
		result := p.run(job)
		require.Len(t, result.Tests, 2, "%s: %s", trick, result.Error)
		assert.Equal(t, []bool{false, true}, []bool{result.Tests[0].Passed, result.Tests[1].Passed}, trick)
	}
}
