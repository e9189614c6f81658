package evalcmd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestTheSameCommandResumesAndRunsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	example := filepath.Join(testenv.Root(), "examples", "eval")
	text, err := os.ReadFile(filepath.Join(example, "samples.jsonl"))
	require.NoError(t, err)
	samples, page := file(t, string(text)), filepath.Join(t.TempDir(), "report.html")
	args := []string{
		samples, "--problems", filepath.Join(example, "problems.jsonl"), "-k", "1,2,3", "--report", page,
		"--instance", testenv.Instance(t), "--image", testenv.Image(t, "python"),
	}
	first := enqueue(t.Context(), args...)
	require.Zero(t, first.code, first.stderr)
	assert.Regexp(t, `^pass@1 +50.0% .*\npass@2 +66.7% .*\n6 samples of 3 problems\n`, first.stdout)
	assert.Contains(t, first.stderr, "pass@3 is left out")

	require.NoError(t, os.WriteFile(samples, []byte(strings.Replace(string(text), "min(value, high)", "max(low, min(value, high))", 1)), 0o600))
	second := enqueue(t.Context(), args...)
	assert.Contains(t, second.stderr, "kept 5 verdicts")
	assert.Regexp(t, `^pass@1 +66.7%`, second.stdout)
	assert.Len(t, readRows(t, samples+"_results.jsonl"), 6)
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), "IndexError", "a kept failure keeps its traceback")

	assert.NotContains(t, enqueue(t.Context(), append(args, "--timeout", "4")...).stderr, "kept")
}

func TestWhatCannotBeScoredIsNamedAndNeverCountsAsAFailure(t *testing.T) {
	t.Parallel()
	problems := file(t, one, object{"task_id": "idle", "test_list": []string{"assert 1"}}, object{"task_id": "CPP/0", "test": "int main(){}"})
	huge := strings.Repeat("9", 9000)
	samples := file(t,
		`{"task_id": "one", "completion": "    return 1", "seed": `+huge+`}`,
		`{"task_id": "one", "completion": "cut`,
		object{"task_id": "typo", "completion": ""},
		object{"task_id": "CPP/0", "completion": ""},
	)
	got := evaluate(t, "python", samples, "--problems", problems)
	assert.Equal(t, 1, got.code)
	for _, words := range []string{`1 sample: "typo"`, `no samples: "idle"`, "line 2: bad JSON", "cannot run cpp", "incomplete"} {
		assert.Contains(t, got.stderr, words)
	}
	summary := got.summary(t)
	assert.Equal(t, false, summary["complete"])
	assert.Nil(t, summary["pass@1"])
	assert.Equal(t, object{"pass@1": []any{0.5, 1.0}}, summary["bounds"])
	rows := readRows(t, got.results)
	require.Len(t, rows, 4)
	for _, row := range rows[1:] {
		assert.Nil(t, row.Passed, row.Result)
	}
	written, err := os.ReadFile(got.results)
	require.NoError(t, err)
	assert.Contains(t, string(written), `"seed":`+huge+`,`)
}

func TestMistakesAreRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	problems, samples := file(t, one), file(t, object{"task_id": "one", "completion": ""})
	for says, args := range map[string][]string{
		"either a file of samples or --reference": {"--problems", problems},
		"at least 1":            {samples, "--problems", problems, "-k", "0"},
		`did you mean "tokens"`: {samples, "--problems", problems, "--compare", "token"},
		"no such file":          {samples + "x", "--problems", problems},
		"no usable problem":     {problems, "--problems", samples},
		"has no solutions":      {"--reference", "--problems", problems},
		"is the input":          {samples, "--problems", problems, "-o", problems},
		"needs Redis":           {samples, "--problems", problems, "--detach"},
		"is not a date":         {samples, "--problems", problems, "--since", "01/02/2024"},
		"no contest_date":       {samples, "--problems", problems, "--since", "2024-02-01"},
		"would overwrite":       {samples, "--problems", problems, "--report", samples},
	} {
		got := enqueue(t.Context(), args...)
		assert.Equal(t, 2, got.code, says)
		assert.Contains(t, got.stderr, says)
		assert.Empty(t, got.stdout)
	}
}

func TestSeveralFilesAreComparedAndEachKeepsItsOwnResults(t *testing.T) {
	t.Parallel()
	echo := func(id string) object {
		return object{"task_id": id, "tests": []object{{"stdin": "", "expected_stdout": id}}}
	}
	says := func(id, word string) object { return object{"task_id": id, "code": "print('" + word + "')"} }
	before := file(t, says("a", "a"), says("b", "x"), says("c", "x"))
	after := file(t, says("a", "x"), says("b", "b"), says("c", "c"))
	common := []string{
		"--problems", file(t, echo("a"), echo("b"), echo("c")), "--instance", testenv.Instance(t), "--image", testenv.Image(t, "python"),
	}
	text := enqueue(t.Context(), append(common, before, after)...)
	require.Zero(t, text.code, text.stderr)
	assert.NotRegexp(t, `(?m)^pass@1`, text.stdout, "no score pools the files")
	assert.Regexp(t, `(?s)pass@1 +33.3%.*pass@1 +66.7%`, text.stdout)
	assert.Contains(t, text.stdout, after+" solves 2 problems that "+before+` does not: "b", "c"`)
	assert.Contains(t, text.stdout, "isolated: yes")

	again := enqueue(t.Context(), append(common, after, before, "--json")...)
	assert.Contains(t, again.stderr, "kept 6 verdicts")
	assert.Equal(t, []any{object{"first": after, "second": before, "only_first": []any{"b", "c"}, "only_second": []any{"a"}}},
		again.summary(t)["flips"])
	assert.Len(t, readRows(t, before+"_results.jsonl"), 3)
}

func TestRepeatNamesTheSamplesThatPassOnlySometimes(t *testing.T) {
	t.Parallel()
	problems := file(t, object{"task_id": "coin", "tests": []object{{"stdin": "", "expected_stdout": "1"}}})
	const runs = 24 // a fair coin falls one way every time in one test of eight million
	samples := file(t,
		object{"task_id": "coin", "code": "print(1)"},
		object{"task_id": "coin", "code": "import os; print(os.urandom(1)[0] % 2)"},
	)
	summary := evaluate(t, "python", samples, "--problems", problems, "--repeat", fmt.Sprint(runs)).summary(t)
	assert.Subset(t, summary, object{"samples": 2.0, "flaky_samples": 1.0})
	assert.Subset(t, summary["flaky"].([]any)[0], object{"task_id": "coin", "line": 2.0, "runs": float64(runs)})
}

func TestAnEarlierReleasesResultsOpenAndAreScoredAgain(t *testing.T) {
	t.Parallel()
	const folder = "testdata/released/"
	earlier, err := os.ReadFile(folder + "results-6ccb04e.jsonl")
	require.NoError(t, err)
	results := file(t, strings.TrimSpace(string(earlier)))
	require.False(t, *readRows(t, results)[0].Passed, "its input had kept a CR")
	got := enqueue(t.Context(), folder+"samples.jsonl", "--problems", folder+"problems.jsonl", "-o", results,
		"--instance", testenv.Instance(t), "--image", testenv.Image(t, "python"))
	got.results = results
	assert.Empty(t, got.failures(t))
	assert.Len(t, readRows(t, results), 2)
}

func TestWithNoConfigurationABenchmarksOwnImageIsTriedFirst(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "absent.sock"))
	t.Setenv("SANDQ_IMAGE", "")
	t.Setenv("SANDQ_ENGINE", "docker")
	problems := file(t, object{"problem_id": 1, "input_output": object{"inputs": []string{""}, "outputs": []string{"1"}}})
	got := enqueue(t.Context(), file(t, object{"problem_id": 1, "code": ""}), "--problems", problems)
	assert.NotZero(t, got.code)
	assert.Regexp(t, `(?s)run in images/contests.*cannot be built, so the default image is used`, got.stderr)
	dockerfile, err := os.ReadFile(filepath.Join(cache, "sandq", "images", "contests", "Dockerfile"))
	require.NoError(t, err)
	assert.Contains(t, string(dockerfile), "python3-numpy")
}
