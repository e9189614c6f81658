package eval

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const appsRow = `{"reward_model": {"ground_truth": {"inputs": ["1", "2", "3", "4"], "outputs": ["1", "2", "3", "4"]}}}`

// fakeFleet answers the question about the image, and ends each case as its field says.
type fakeFleet struct {
	facts  string
	end    func(job *jobs.Job, test *jobs.Test) jobs.TestResult
	probes int
	ran    []jobs.Job
}

func (f *fakeFleet) run(_ context.Context, job jobs.Job) (jobs.Result, error) {
	result := jobs.Result{Outcome: jobs.Outcome{Status: jobs.Succeeded}, Passed: new(true), Metadata: job.Metadata}
	if job.Code == probeSource {
		f.probes++
		result.Stdout = f.facts
		return result, nil
	}
	f.ran = append(f.ran, job)
	if job.Language == "rust" {
		return jobs.Reject(&job, &jobs.FieldError{Field: "language", Reason: "the image cannot run rust"}), nil
	}
	for i := range job.Tests {
		result.Tests = append(result.Tests, f.end(&job, &job.Tests[i]))
		if last := result.Tests[i]; !last.Passed {
			result.Passed, result.Outcome = new(false), last.Outcome
		}
	}
	return result, nil
}

func endsWith(status jobs.Status, stderr string) func(*jobs.Job, *jobs.Test) jobs.TestResult {
	return func(*jobs.Job, *jobs.Test) jobs.TestResult {
		return jobs.TestResult{Outcome: jobs.Outcome{Status: status, Stderr: stderr}, Passed: status == jobs.Succeeded}
	}
}

func (f *fakeFleet) group(t *testing.T, scorer Scorer, record string) *Group {
	t.Helper()
	row, err := ParseRow([]byte(record))
	require.NoError(t, err)
	scorer.Run = f.run
	if scorer.Policy.Sandbox == "" {
		scorer.Policy = jobs.DefaultPolicy("default")
	}
	group, err := scorer.Group(t.Context(), row)
	require.NoError(t, err)
	return group
}

func (f *fakeFleet) score(t *testing.T, group *Group, reply string) Reward {
	t.Helper()
	completion, err := json.Marshal(reply)
	require.NoError(t, err)
	reward, err := group.Score(t.Context(), completion, f.run)
	require.NoError(t, err)
	return reward
}

func TestARewardIsOneOrZeroOrTheShareOfCases(t *testing.T) {
	fleet := &fakeFleet{facts: `{"minor": 11}`, end: func(job *jobs.Job, test *jobs.Test) jobs.TestResult {
		return jobs.TestResult{Outcome: jobs.Outcome{Status: jobs.Succeeded}, Passed: test.Stdin != "2\n" || strings.Contains(job.Code, "right")}
	}}
	group := fleet.group(t, Scorer{}, appsRow)
	assert.Equal(t, Reward{new(true), new(1.0), judge.Passed, "", true}, fleet.score(t, group, "So:\n```python\nprint(right)\n```"))
	assert.NotContains(t, fleet.ran[0].Code, "```")
	wrong := Reward{new(false), new(0.0), judge.WrongAnswer, "case 2 of 4: wrong answer", true}
	assert.Equal(t, wrong, fleet.score(t, group, "print(1)"))
	wrong.Reward = new(0.75)
	assert.Equal(t, wrong, fleet.score(t, fleet.group(t, Scorer{Settings: Settings{AllCases: true}}, appsRow), "print(1)"))
}

func TestACompletionCannotEarnItselfNoVerdict(t *testing.T) {
	fleet := &fakeFleet{facts: `{"minor": 13, "missing": ["numpy"]}`}
	policy := jobs.DefaultPolicy("default")
	policy.TimeoutSeconds = 5
	group := fleet.group(t, Scorer{Policy: policy}, appsRow)
	assert.Regexp(t, `Python 3.13.*"numpy".*512MiB.*grants 5`, strings.Join(group.Warnings, "; "))
	chosen := Settings{Timeout: 4, Memory: 256 * limits.MiB}
	group = fleet.group(t, Scorer{Policy: policy, Settings: chosen, AcceptImage: true}, appsRow)
	assert.Empty(t, group.Warnings)
	for _, end := range []func(*jobs.Job, *jobs.Test) jobs.TestResult{
		endsWith(jobs.Failed, "ModuleNotFoundError: No module named 'numpy'"), endsWith(jobs.Failed, "RecursionError"),
		endsWith(jobs.OutOfMemory, ""), endsWith(jobs.TimedOut, ""),
	} {
		fleet.end = end
		for _, reply := range []string{"print(1)", "import numpy", "", "<think>", "```rust\nfn main() {}\n```", "\x00\xff"} {
			assert.Equal(t, new(0.0), fleet.score(t, group, reply).Reward, reply)
		}
	}
	for _, job := range fleet.ran {
		require.NoError(t, job.Validate())
		assert.Len(t, job.Tests, 1, "slow cases must not add up to the sandbox's timeout")
	}
	assert.Contains(t, fleet.score(t, group, strings.Repeat("#", int(limits.MiB)+1)).Reason, "longer than")
}

func TestAFailureThatTheSandboxMayExplainIsRefusedAndNotScored(t *testing.T) {
	fleet, policy := &fakeFleet{facts: `{"minor": 13, "missing": ["numpy"]}`}, jobs.DefaultPolicy("default")
	policy.TimeoutSeconds = 5
	group := fleet.group(t, Scorer{Policy: policy, Settings: Settings{AllCases: true}}, appsRow)
	const noNumpy = "ModuleNotFoundError: No module named 'numpy'"
	for advice, end := range map[string]func(*jobs.Job, *jobs.Test) jobs.TestResult{
		"lacks: numpy.*accept_image": endsWith(jobs.Failed, noNumpy),
		"Python 3.13.*accept_image":  endsWith(jobs.Failed, "RecursionError"),
		"512MiB.*4GiB.*memory_bytes": endsWith(jobs.OutOfMemory, ""),
		"5.*10.*run_timeout_seconds": endsWith(jobs.TimedOut, ""),
	} {
		fleet.end = func(job *jobs.Job, test *jobs.Test) jobs.TestResult {
			if test.Stdin != "3\n" { // an earlier wrong answer must not hide it
				return jobs.TestResult{Outcome: jobs.Outcome{Status: jobs.Succeeded}}
			}
			return end(job, test)
		}
		_, err := group.Score(t.Context(), []byte(`"import numpy"`), fleet.run)
		var refusal *jobs.FieldError
		require.ErrorAs(t, err, &refusal, advice)
		assert.Equal(t, "sandbox", refusal.Field, "a refusal of the problem would be masked")
		assert.Regexp(t, advice, refusal.Reason)
	}

	fleet.end = endsWith(jobs.Failed, noNumpy)
	assert.Equal(t, new(0.0), fleet.score(t, group, "print(1)").Reward, "it imports no such thing")
	fleet.end = endsWith(jobs.Failed, "ZeroDivisionError")
	assert.Equal(t, new(0.0), fleet.score(t, group, "import numpy").Reward)
	fleet.end = endsWith(jobs.Succeeded, "")
	assert.Equal(t, new(1.0), fleet.score(t, group, "import numpy").Reward)
}

func TestAProblemThatTheImageCannotRunHasNoVerdictForAnyCompletion(t *testing.T) {
	fleet, policy := &fakeFleet{facts: `{"minor": 11, "missing": ["yaml"]}`}, jobs.DefaultPolicy("default")
	policy.Image = "sha256:1"
	scorer := Scorer{Policy: policy, Cache: NewReferenceCache()}
	for _, scorer.Tenant = range []string{"a", "a", "b"} {
		reward := fleet.score(t, fleet.group(t, scorer, `{"test_cases": ["import yaml", "assert f()"]}`), "def f(")
		assert.Equal(t, Reward{Outcome: judge.Unscored, Reason: "not scored: " + imageLacks + "yaml"}, reward)
	}
	assert.Equal(t, 2, fleet.probes, "each tenant asks once")
	assert.Empty(t, fleet.ran)
}

func TestACompletionThatRunsOutOfMemoryGetsTheBenchmarks(t *testing.T) {
	fleet := &fakeFleet{facts: `{"minor": 11}`, end: func(job *jobs.Job, test *jobs.Test) jobs.TestResult {
		if job.Budget.Memory == 0 {
			return endsWith(jobs.OutOfMemory, "")(job, test)
		}
		return endsWith(jobs.Succeeded, "")(job, test)
	}}
	policy := jobs.DefaultPolicy("default")
	policy.MemoryCeiling = 4 * limits.GiB
	assert.Equal(t, new(1.0), fleet.score(t, fleet.group(t, Scorer{Policy: policy}, appsRow), "print(1)").Reward)
}

func TestAReplyIsTheAssistantsLastText(t *testing.T) {
	for _, written := range []string{
		`"a"`, `{"role": "assistant", "content": "a"}`,
		`[{"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}, {"role": "assistant", "content": "a"}]`,
		`[{"role": "assistant", "content": [{"type": "thinking", "text": "b"}, {"type": "text", "text": "a"}]}]`,
		`[{"role": "assistant", "content": "a"}, {"role": "assistant", "content": null}, {"role": "tool", "content": "b"}]`,
		`{"output": [{"type": "reasoning"}, {"role": "assistant", "content": [{"type": "output_text", "text": "a"}]}]}`,
	} {
		text, found := textOrReply([]byte(written))
		assert.Equal(t, []any{"a", true}, []any{text, found}, written)
	}
	for _, written := range []string{`1`, `null`, `[]`, `["a"]`, `[{"role": "user", "content": "a"}]`} {
		assert.ErrorIs(t, CheckCompletion([]byte(written)), ErrCompletion, written)
	}
}

func TestAFailureThatTheImageExplainsIsNoVerdictInAnEvaluation(t *testing.T) {
	row, err := ParseRow([]byte(appsRow))
	require.NoError(t, err)
	explained := func(facts imageFacts, details string) string {
		return facts.explains(row.problem, &judge.Verdict{Outcome: judge.RuntimeError, Details: details})
	}
	lacking := imageFacts{Minor: 13, Missing: []string{"numpy"}}
	for details, says := range map[string]string{"No module named 'numpy'": "lacks: numpy", "RecursionError": "Python 3.13"} {
		assert.Contains(t, explained(lacking, details), says)
		assert.Empty(t, explained(imageFacts{Minor: 11}, details), "a sample's word is not enough")
	}
	assert.Empty(t, explained(lacking, "No module named 'invented'"))
}
