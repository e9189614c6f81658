package pool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/jobs"
)

// asks sends a number, and wants it doubled. It takes the exit codes for right and wrong.
const asks = `import sys
number = int(open(sys.argv[1]).read())
print(number, flush=True)
said = sys.stdin.readline().strip()
print("said", said, file=sys.stderr)
sys.exit(int(sys.argv[4 if said == str(2 * number) else 5]))`

func anInteractorTalksWithTheProgram(t *testing.T, p fixture) {
	talking := func(code string) jobs.Job {
		return inBatch(jobs.Job{
			Code: "import os, time\n" + code, RunTimeoutSeconds: 0.4, Tests: []jobs.Test{{Stdin: "21"}},
			Interactor: &jobs.Checker{Code: asks, Protocol: jobs.ProtocolKattis, Args: []string{"42", "43"}},
		})
	}
	const right = "print(2 * int(input()), flush=True)"
	for code, want := range map[string]string{
		right:                                  "passed",
		"print(1, flush=True)":                 "succeeded",
		"print(1, flush=True); time.sleep(99)": "succeeded",
	} {
		result := p.run(talking(code))
		assert.Equal(t, []string{want}, verdicts(result), "%s: %s", code, result.Error)
	}

	t.Run("testlib, case after case, and then a checker", func(t *testing.T) {
		job := talking("print(42, flush=True)")
		job.Interactor.Protocol, job.Interactor.Args, job.Tests = "", []string{"0", "1"}, []jobs.Test{{Stdin: "21"}, {Stdin: "1"}, {Stdin: "21"}}
		result := p.expect(t, jobs.Succeeded, job)
		assert.Equal(t, []string{"passed", "succeeded", "passed"}, verdicts(result))
		assert.Equal(t, "said 42", result.Tests[1].Message)

		job.Interactor = &jobs.Checker{Code: "import sys; open(sys.argv[2], 'w').write(input())"}
		job.Checker = &jobs.Checker{Language: "sh", Code: "[ $((2 * $(cat $1))) = $(cat $2) ]"}
		assert.Equal(t, []string{"passed", "succeeded", "passed"}, verdicts(p.expect(t, jobs.Succeeded, job)))
	})
	t.Run("one that calls input is not blamed for the program's failure", func(t *testing.T) {
		trusting := &jobs.Checker{Code: "print(21, flush=True)\nexit(int(input()) != 42)"}
		for code, want := range map[string]string{
			right: "passed", "1 / 0": "failed", "while 1: pass": "timed_out", "print('three')": "succeeded",
		} {
			job := talking(code)
			job.Interactor = trusting
			result := p.run(job)
			assert.Equal(t, []string{want}, verdicts(result), "%s: %s", code, result.Error)
		}
	})
	t.Run("one that the program crashes gives a wrong answer", func(t *testing.T) {
		for _, interactor := range []jobs.Checker{
			{Code: "1 / int(input())"}, {Language: "sh", Code: "read n; kill -SEGV $$"},
		} {
			job := talking("print(0)")
			job.Interactor = &interactor
			assert.False(t, *p.expect(t, jobs.Succeeded, job).Passed, interactor.Code)
		}
	})
	t.Run("a broken one is no verdict", func(t *testing.T) {
		job := talking(right)
		job.Interactor.Code = "1 / 0"
		assert.Contains(t, p.expect(t, jobs.Error, job).Error, "the interactor")
	})
}
