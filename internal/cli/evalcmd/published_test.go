package evalcmd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestHumanEvalsOwnSolutionsAllPass(t *testing.T) {
	testenv.Heavy(t, "a whole benchmark")
	t.Parallel()
	got := evaluate(t, "python", "--reference", "--problems", testenv.Data(t, "HumanEval.jsonl.gz"))
	assert.Empty(t, got.failures(t))
	assert.EqualValues(t, 164, got.summary(t)["passed"])
}

func TestHumanEvalsExampleScoresAHalf(t *testing.T) {
	t.Parallel()
	got := evaluate(t, "python", testenv.Data(t, "humaneval-example-samples.jsonl.gz"), "--problems", testenv.Data(t, "humaneval-example-problem.jsonl.gz"))
	assert.InDelta(t, 0.5, got.summary(t)["pass@1"], 0)
}

func TestWizardCoderGetsItsPublishedVerdictsAtAnyConcurrency(t *testing.T) {
	testenv.Heavy(t, "a whole published run, twice")
	t.Parallel()
	samples := testenv.Data(t, "samples-wizardcoder-15b.jsonl.gz")
	published := readRows(t, samples)
	for _, slots := range []string{"1", "8"} {
		got := evaluate(t, "python", samples, "--problems", testenv.Data(t, "HumanEval.jsonl.gz"), "--concurrency", slots)
		assert.EqualValues(t, 98, got.summary(t)["passed"])
		rows := readRows(t, got.results)
		require.Len(t, rows, len(published))
		for i, row := range rows {
			assert.Equal(t, published[i].Passed, row.Passed, "%s at %s slots", row.TaskID, slots)
			assert.Equal(t, published[i].Result, row.Result, "%s at %s slots", row.TaskID, slots)
		}
	}
}

func TestGPT4SamplesShareNoGlobals(t *testing.T) {
	testenv.Heavy(t, "a whole published run")
	t.Parallel()
	got := evaluate(t, "python", testenv.Data(t, "samples-gpt4-simple.jsonl.gz"), "--problems", testenv.Data(t, "HumanEval.jsonl.gz"))
	assert.EqualValues(t, 140, got.summary(t)["passed"])
	assert.Subset(t, got.failures(t), map[string]string{"HumanEval/39": "timed_out", "HumanEval/133": "runtime_error"})
}
