package pool_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// calling is a job that calls f, with arguments and expected values in turn.
func calling(code string, cases ...jobs.Value) jobs.Job {
	job := inBatch(jobs.Job{Code: code, Function: "f"})
	for i := 0; i < len(cases); i += 2 {
		job.Tests = append(job.Tests, jobs.Test{Args: cases[i], Expected: cases[i+1]})
	}
	return job
}

// evaluating runs each expression as a case that must give 1.
func evaluating(expressions ...string) jobs.Job {
	job := calling("import os, sys, time, signal\ndef f(text): return eval(text)")
	for _, expression := range expressions {
		job.Tests = append(job.Tests, jobs.Test{Args: jobs.Value(`["` + expression + `"]`), Expected: "1"})
	}
	return job
}

func TestAFunctionIsCalledOnEachCase(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")

	t.Run("values survive the trip", func(t *testing.T) {
		job := calling("def f(x): return x")
		job.ReturnValues, job.Compare = true, jobs.CompareExact
		for _, value := range []jobs.Value{
			`null`, `true`, `1.0`, `0.1`, `-0.0`, jobs.Value(strings.Repeat("9", 5000)), `"é\n"`, `{"$float":"-inf"}`, `{"$bytes":"00ff"}`,
			`[{"$tuple":[1,[2]]},{"$set":[3]},{"$frozenset":[]}]`, `{"$dict":[[{"$tuple":[1]},{"a":2}]]}`, `{"$dict":[["$set",1]]}`,
			`{"$complex":[1.0,2.5]}`, `{"$str":"eda080"}`,
		} {
			job.Tests = append(job.Tests, jobs.Test{Args: "[" + value + "]", Expected: value})
		}
		result := p.expect(t, jobs.Succeeded, job)
		assert.True(t, *result.Passed)
		for i, test := range job.Tests {
			assert.Equal(t, test.Expected, result.Tests[i].Value)
		}
	})
	t.Run("each case has a new Solution, and prints do no harm", func(t *testing.T) {
		result := p.expect(t, jobs.Succeeded, calling(`
class Solution:
    calls = 0
    def f(self, a, b):
        print("x" * 900000)
        self.calls += 1
        return (a + b, self.calls)
if __name__ == "__main__":
    input()`, "[1, 2]", "[3, 1]", "[2, 2]", "[4, 1]", "[0, 0]", "[1, 1]"))
		assert.Equal(t, []string{"passed", "passed", "succeeded"}, verdicts(result))
		assert.Equal(t, jobs.Value(`{"$tuple":[0,1]}`), result.Tests[2].Value)
		assert.True(t, strings.HasPrefix(result.Stdout, "xxx") && result.Truncated)
	})
	t.Run("an object that equals everything fails", func(t *testing.T) {
		const code = "def f(base): return type('Any', (eval(base),), {'__eq__': lambda *_: True})()"
		result := p.expect(t, jobs.Succeeded, calling(code, `["object"]`, "1", `["int"]`, "1", `["list"]`, "[1]", `["str"]`, `"a"`, `["int"]`, "0"))
		assert.Equal(t, []string{"succeeded", "succeeded", "succeeded", "succeeded", "passed"}, verdicts(result))
	})
	t.Run("the expected value is nowhere in the container", func(t *testing.T) {
		const code = `
import glob, os
def f():
    texts = []
    for path in glob.glob("/proc/self/fd/*") + glob.glob("**", recursive=True):
        if os.path.isfile(path):
            texts.append(open(path, "rb").read())
    return [any(word in text for text in texts) for word in (b"def " + b"f():", b"sec" + b"ret")]`
		job := calling(code, "[]", `"secret"`)
		assert.Equal(t, jobs.Value("[true,false]"), p.expect(t, jobs.Succeeded, job).Tests[0].Value)
	})
	t.Run("each way to fail costs one case", func(t *testing.T) {
		job := evaluating("1/0", "1", "sys.exit(0)", "os._exit(0)", "1", "os.abort()", "10**10**10", "time.sleep(99)", "'x' * 2**21", "1")
		job.RunTimeoutSeconds, job.Tests[6].RunTimeoutSeconds, job.Tests[7].RunTimeoutSeconds = 30, 0.2, 0.2
		result := p.expect(t, jobs.Failed, job)
		assert.Equal(t, []string{
			"failed", "passed", "failed", "failed", "passed", "failed", "timed_out", "timed_out", "output_limit_exceeded", "passed",
		}, verdicts(result))
		assert.Contains(t, result.Stderr, "def f(text): return eval(text)")
		assert.Contains(t, result.Stderr, "ZeroDivisionError")

		job.StopOnFailure = true
		assert.Equal(t, []string{"failed"}, verdicts(p.expect(t, jobs.Failed, job)))
	})
	t.Run("running out of memory", func(t *testing.T) {
		job := evaluating("1", "len(b'x' * 2**28)", "1")
		job.Budget.Memory = 64 * limits.MiB
		assert.Equal(t, []string{"passed", "out_of_memory", "passed"}, verdicts(p.expect(t, jobs.OutOfMemory, job)))
	})
	t.Run("code that cannot be loaded", func(t *testing.T) {
		for code, want := range map[string]string{"def f(:": "SyntaxError", "def g(): pass": "no function f", "exit(0)": "SystemExit"} {
			result := p.expect(t, jobs.Failed, calling(code, "[]", "null", "[]", "null"))
			assert.Contains(t, result.Stderr, want)
			assert.False(t, *result.Passed)
		}
	})
	t.Run("arguments that Python cannot build are the job's fault", func(t *testing.T) {
		assert.Equal(t, "tests.0.args", p.expect(t, jobs.Rejected, calling("f = len", `[{"$set": [[]]}]`, "1")).ErrorField)
	})
	t.Run("in every scope, with several answers", func(t *testing.T) {
		job := calling("f = abs", "[-2]", "1")
		job.Tests[0].AlsoAccepted, job.Language, job.Scope = &[]jobs.Value{"2"}, "py", jobs.ScopeExecution
		assert.True(t, *p.expect(t, jobs.Succeeded, job).Passed)
		assert.True(t, *p.expect(t, jobs.Succeeded, inSession("s", job)).Passed)
	})
	t.Run("calls have limits of their own and together", func(t *testing.T) {
		const spin = "(lambda t: +all(iter(lambda: time.process_time() < t + 0.1, False)))(time.process_time())"
		job := evaluating(spin, spin, "'1' * 99", spin, strings.Replace(spin, "0.1", "0.45", 1), spin)
		job.RunTimeoutSeconds, job.Tests[1].RunTimeoutSeconds, job.Tests[2].MaxOutputBytes = 30, 0.03, 50
		want := []string{"passed", "timed_out", "output_limit_exceeded", "passed", "passed", "passed"}
		assert.Equal(t, want, verdicts(p.expect(t, jobs.TimedOut, job)))

		job.Tests, job.TestsTimeoutSeconds = job.Tests[3:], 0.5
		result := p.expect(t, jobs.TimedOut, job)
		assert.Equal(t, []string{"passed", "timed_out"}, verdicts(result))
		assert.Contains(t, result.Error, "tests_timeout_seconds")
	})
	t.Run("a call that ignores its timer is too slow all the same", func(t *testing.T) {
		const code = `
import signal, time
def f(seconds):
    for timer in signal.ITIMER_PROF, signal.ITIMER_REAL: signal.setitimer(timer, 0)
    end = time.process_time() + seconds
    while time.process_time() < end: pass`
		job := calling(code, "[0.3]", "null", "[0]", "null")
		job.RunTimeoutSeconds = 0.1
		assert.Equal(t, []string{"timed_out", "passed"}, verdicts(p.expect(t, jobs.TimedOut, job)))
	})
	t.Run("a forged report about the arguments is the program's fault", func(t *testing.T) {
		const code = `
import os
def f():
    for fd in range(3, 10):
        try:
            os.write(fd, b'unreadable 0 0 "no"\n')
        except OSError:
            pass
    os._exit(0)`
		assert.False(t, *p.expect(t, jobs.Failed, calling(code, "[]", "1")).Passed)
	})
}
