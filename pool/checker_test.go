package pool_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// echoing is a job whose program prints each input, which the checker then judges.
func echoing(checker jobs.Checker, inputs ...string) jobs.Job {
	job := inBatch(jobs.Job{Code: "print(input())", Checker: &checker})
	for _, input := range inputs {
		job.Tests = append(job.Tests, jobs.Test{Stdin: input, ExpectedStdout: "6"})
	}
	return job
}

const divides = `import sys
given, output, answer = (int(open(name).read()) for name in sys.argv[1:])
assert given == output
if answer % output:
    sys.exit(f"{output} does not divide {answer}")`

func TestCheckersAndInteractors(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	t.Run("a checker", func(t *testing.T) { aCheckerJudgesEachCase(t, p) })
	t.Run("an interactor", func(t *testing.T) { anInteractorTalksWithTheProgram(t, p) })
}

func aCheckerJudgesEachCase(t *testing.T, p fixture) {
	t.Run("testlib", func(t *testing.T) {
		result := p.expect(t, jobs.Failed, echoing(jobs.Checker{Code: divides}, "2", "4", "", "3"))
		assert.Equal(t, []string{"passed", "succeeded", "failed", "passed"}, verdicts(result))
		assert.Equal(t, "4 does not divide 6", result.Tests[1].Message)
	})
	t.Run("output that crashes it is wrong", func(t *testing.T) {
		const code = "import sys\nn, d = (int(open(p).read()) for p in sys.argv[1:3])\nsys.exit(n % d != 0)"
		job := inBatch(jobs.Job{Code: "print('three')", Checker: &jobs.Checker{Code: code}})
		job.Tests = []jobs.Test{{Stdin: "6", ExpectedStdout: "2"}}
		result := p.expect(t, jobs.Succeeded, job)
		assert.False(t, *result.Passed)
		assert.Contains(t, result.Tests[0].Message, "ValueError")

		job.Code, job.Tests[0].ExpectedStdout = "print(0)", ""
		result = p.expect(t, jobs.Succeeded, job)
		assert.False(t, *result.Passed, "with no answer to try")
		assert.Contains(t, result.Tests[0].Message, "ZeroDivisionError")

		job.Code, job.Checker.Code = "print('three')", "import sys; eval(open(sys.argv[2]).read())"
		assert.False(t, *p.expect(t, jobs.Succeeded, job).Passed)
		job.Checker.Code = "import sys; int(open(sys.argv[2]).read()); misspelt"
		job.Code = "print(3)"
		assert.Contains(t, p.expect(t, jobs.Error, job).Error, "NameError")
	})
	t.Run("kattis", func(t *testing.T) {
		job := echoing(jobs.Checker{
			Language: "sh", Protocol: jobs.ProtocolKattis, Args: []string{"flag"}, Files: map[string]string{"points": "1.5"},
			Code: `read n; [ $(($(cat $2) % n)) = 0 ] && cp points $3/score.txt && exit 42; echo "$n $4" > $3/judgemessage.txt; exit 43`,
		}, "2", "4")
		job.Scope = jobs.ScopeExecution
		result := p.expect(t, jobs.Succeeded, job)
		require.Equal(t, []string{"passed", "succeeded"}, verdicts(result))
		assert.Equal(t, 1.5, *result.Tests[0].Score)
		assert.Equal(t, "4 flag", result.Tests[1].Message)
	})
	t.Run("a function's results", func(t *testing.T) {
		job := calling("def f(n): return n", "[2]", "", "[3]", "")
		job.Checker = &jobs.Checker{Code: "import sys; sys.exit(int(open(sys.argv[2]).read()) % 2)"}
		assert.Equal(t, []string{"passed", "succeeded"}, verdicts(p.expect(t, jobs.Succeeded, job)))
	})
	t.Run("it is not in the program's container", func(t *testing.T) {
		job := echoing(jobs.Checker{Code: "import socket, sys; sys.exit(socket.gethostname() + ' ' + open(sys.argv[2]).read())"}, "", "")
		job.Code = "import glob; print(glob.glob('/tmp/**/*', recursive=True))"
		assert.NotContains(t, p.expect(t, jobs.Succeeded, job).Tests[1].Message, "sandq-case")
	})
	t.Run("its own failure is no verdict", func(t *testing.T) {
		for want, checker := range map[string]jobs.Checker{
			"ZeroDivisionError": {Code: "1 / 0"},
			"SyntaxError":       {Code: "("},
			"crashed":           {Code: "if", Language: "sh"},
		} {
			result := p.expect(t, jobs.Error, echoing(checker, "2"))
			assert.Contains(t, result.Error, want)
			assert.Nil(t, result.Passed)
		}
		assert.Equal(t, "checker.language", p.expect(t, jobs.Rejected, echoing(jobs.Checker{Code: "x", Language: "rust"}, "2")).ErrorField)
	})
}

func TestJobsWithCheckersDoNotDeadlockOnMemory(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(config *pool.Config, d *sandbox.Definition) {
		d.Budget.Memory, config.MemoryAllowance = 64*limits.MiB, 128*limits.MiB
	})
	var running sync.WaitGroup
	for _, batch := range []string{"a", "b", "a"} {
		job := echoing(jobs.Checker{Code: divides}, "2", "3")
		job.Batch = batch
		running.Go(func() { assert.Equal(t, []string{"passed", "passed"}, verdicts(p.run(job))) })
	}
	running.Wait()
}
