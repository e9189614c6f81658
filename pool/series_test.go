package pool_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// amongQuickCases has the program as its fourth case, which comes in mid-series.
func amongQuickCases(program string) jobs.Job {
	job := jobs.Job{Code: "import os; exec(input())", RunTimeoutSeconds: 0.5, MaxOutputBytes: 100, Budget: limits.Budget{Memory: 48 * limits.MiB}}
	for i := range 7 {
		job.Tests = append(job.Tests, jobs.Test{Stdin: fmt.Sprintf("print(%d, os.listdir())", i), ExpectedStdout: fmt.Sprintf("%d ['main.py']", i)})
	}
	job.Tests[3].Stdin = program
	return inBatch(job)
}

func TestASeriesOfCases(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	t.Run("a case gets its own verdict", func(t *testing.T) {
		for program, verdict := range map[string]string{
			"print('wrong')":            "succeeded",
			"exit(1)":                   "failed",
			"while 1: pass":             "timed_out",
			"print('x' * 101)":          "output_limit_exceeded",
			"while 1: print('x')":       "output_limit_exceeded",
			"big = b'x' * (64 << 20)":   "out_of_memory",
			"os.kill(os.getppid(), 9)":  "succeeded",
			"os.system('touch /tmp/x')": "succeeded",
			// The kernel kills PID 1, so the replies for the earlier cases may be lost with it.
			"os.execlp('sh', 'sh', '-c', 'echo 0 >/proc/self/oom_score_adj; exec head -c 60M /dev/zero >/tmp/fill')": "out_of_memory",
		} {
			if testing.Short() && strings.Contains(program, "oom_score_adj") {
				continue // the kernel takes seconds to give up on the memory
			}
			job := amongQuickCases(program)
			if verdict == "out_of_memory" {
				job.RunTimeoutSeconds = 20
			}
			want := slices.Repeat([]string{"passed"}, 7)
			want[3] = verdict
			for _, want := range [][]string{want, want[:4]} {
				result := p.run(job)
				assert.Equal(t, want, verdicts(result), "%s: %s %s", program, result.Status, result.Error)
				job.StopOnFailure = true
			}
		}
	})
	t.Run("a failure stops the case that ran ahead", func(t *testing.T) {
		job := amongQuickCases("print('wrong')")
		job.Tests[4].Stdin, job.RunTimeoutSeconds, job.StopOnFailure = "os.system('sleep 300')", 0, true
		result := p.expect(t, jobs.Succeeded, job)
		assert.Len(t, result.Tests, 4)

		next := inBatch(sh(sleepers))
		next.Budget = job.Budget
		after := p.expect(t, jobs.Succeeded, next)
		assert.Equal(t, []string{"0\n", result.Sandbox.Container}, []string{after.Stdout, after.Sandbox.Container})
	})
	t.Run("the deadline ends it, and keeps its earlier verdicts", func(t *testing.T) {
		job := amongQuickCases("pass")
		p.expect(t, jobs.Succeeded, job) // so that the container's start is not in the time below
		job.Tests[3].Stdin, job.RunTimeoutSeconds, job.TimeoutSeconds = "os.system('sleep 300')", 0, 3
		assert.Equal(t, []string{"passed", "passed", "passed", "timed_out"}, verdicts(p.expect(t, jobs.TimedOut, job)))
	})
	t.Run("cases of every size keep their order", func(t *testing.T) {
		for _, job := range []jobs.Job{python("print(len(input()))"), inBatch(sh("wc -c"))} {
			// Together they overflow a series, and two are too large for one.
			for i := 1; i <= 80; i++ {
				size := 250 * i
				if i%30 == 0 {
					size *= 20
				}
				job.Tests = append(job.Tests, jobs.Test{Stdin: strings.Repeat("x", size), ExpectedStdout: strconv.Itoa(size)})
			}
			result := p.expect(t, jobs.Succeeded, job)
			require.Len(t, result.Tests, 80)
			assert.True(t, *result.Passed, result.Stdout)
		}
	})
}
