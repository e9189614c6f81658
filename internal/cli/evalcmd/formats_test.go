package evalcmd_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"

	"github.com/sandq/sandq/limits"
)

func asText(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestFieldsThatHoldTestsOrLimitsAreApplied(t *testing.T) {
	t.Parallel()
	const unittests = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertEqual(f(), 1)\n" +
		"    def test_b(self): f()\nunittest.main()"
	const evenChecker = "import sys\nif int(open(sys.argv[2]).read()) % 2: sys.exit(print('it is odd', file=sys.stderr) or 1)"
	const scorer = "import sys\nprint(int(int(open(sys.argv[3]).read()) == -int(open(sys.argv[2]).read())))"
	problems := file(t,
		object{"task_id": 1, "test_list": []string{"assert f(1) == 1"}, "test": "assert f(2) == 2"},
		object{"task_id": 2, "test_imports": []string{"import math"}, "test_list": []string{"assert math.isclose(f(), 1)"}},
		object{"task_id": "unit", "entry_point": "f", "test": unittests},
		object{"task_id": "big", "code_prompt": "import math\ndef f():\n", "complete_prompt": "def f():\n", "test": strings.Replace(unittests, "T(", "TestCases(", 1)},
		object{"task_id": "even", "checker": object{"code": evenChecker}, "tests": []object{{"stdin": "", "output": "2"}}},
		object{"id": "1/A", "generated_checker": scorer, "official_tests": []object{{"input": "", "output": "2"}}},
		object{"task_id": "quick", "time_limit": 0.5, "hidden_tests": "x", "tests": []object{{"stdin": "", "accepted_stdout": []string{"1", "2"}}}},
	)
	samples := []any{
		sample(1, "solution", "f = lambda x: x", "passed", ""),
		sample(1, "solution", "f = lambda x: 1", "wrong_answer", "f(2) == 2"),
		sample(2, "solution", "'''Doc.'''\nfrom __future__ import annotations\ndef f() -> Later: return 1", "passed", ""),
		sample("unit", "solution", "f = lambda: 1", "passed", ""),
		sample("unit", "solution", "f = lambda: 2", "wrong_answer", "test_a: AssertionError: 2 != 1"),
		sample("unit", "solution", "import unittest\ndef f(): raise unittest.SkipTest", "runtime_error", "test_a: SkipTest"),
		sample("big", "solution", "def f(): return math.floor(1.5)", "passed", ""),
		sample("big", "completion", "    import os; os._exit(0)", "exited_early", ""),
		sample("even", "solution", "print(4)", "passed", ""),
		sample("even", "solution", "print(3)", "wrong_answer", "it is odd"),
		sample("1/A", "solution", "print(-2)", "passed", ""),
		sample("1/A", "solution", "print(2)", "wrong_answer", ""),
		sample("quick", "solution", "print(2)", "passed", ""),
		sample("quick", "solution", "import time; time.sleep(8); print(1)", "timed_out", ""),
	}
	got := evaluate(t, "python", file(t, samples...), "--problems", problems)
	assertVerdicts(t, got, len(samples))
	assert.Contains(t, got.stderr, `were not used: "hidden_tests"`)
}

func TestContestSetsFollowTheirOwnJudges(t *testing.T) {
	t.Parallel()
	live := func(id, date, function, input, output string) object {
		return object{
			"question_id": id, "contest_date": date, "metadata": asText(t, object{"func_name": function}), "private_test_cases": "[]",
			"public_test_cases": asText(t, []object{{"input": input, "output": output}}),
		}
	}
	apps := func(id int, tests object) object {
		return object{"problem_id": id, "date": "2024-08-02", "input_output": asText(t, tests)}
	}
	problems := file(t,
		live("stdin", "2024-08-01T00:00:00", "", "4 6\n", "2\n"), live("call", "2024-09-01T00:00:00", "pair", "[1]\n\"a\"", `[[1], "a"]`),
		live("old", "2024-07-31T23:00:00", "", "", ""),
		apps(1, object{"inputs": []any{[]string{"1", "2"}}, "outputs": []any{[]string{"1 2", "0.33333333"}}}),
		apps(2, object{"fn_name": "f", "inputs": []any{[]any{object{"1": 2}}}, "outputs": []any{[]any{[]int{2, 2}}}}),
		apps(3, object{"fn_name": "f", "inputs": []string{"1\n2"}, "outputs": []string{"3"}}),
	)
	samples := []any{
		sample("stdin", "code", "print('', float(gcd(*map(int, stdin.read().split()))))", "passed", ""),
		sample("stdin", "code", "print(2.0000001)", "wrong_answer", ""),
		sample("call", "code", "class Solution:\n    def pair(self, a: List[int], b): return a, b", "passed", ""),
		sample("call", "code", "class Solution:\n    def pair(self, a, b): return tuple(a), b", "wrong_answer", "--- returned"),
		sample(1, "code", "print(input(), input()); print(1 / 3)", "passed", ""),
		sample(1, "code", "print(2, 1); print(1 / 3)", "wrong_answer", ""),
		sample(2, "code", "def f(d) -> Tuple: return d[1], d[1]", "passed", ""),
		sample(3, "code", "f = lambda a, b: a + b", "passed", ""),
	}
	old := object{"question_id": "old", "code_list": []string{"", ""}}
	got := evaluate(t, "python", file(t, append(samples, old)...), "--problems", problems, "--since", "2024-08-01", "--until", "2024-09-01")
	assertVerdicts(t, got, len(samples))
	assert.Subset(t, got.summary(t), object{"excluded_samples": 2.0, "problem_formats": []any{"LiveCodeBench", "APPS"}, "problems_without_samples": []any{}})
}

func TestCodeContestsIsReadFromParquetAndGivesSharesOfCases(t *testing.T) {
	t.Parallel()
	type tests struct {
		Input  []string `parquet:"input,list"`
		Output []string `parquet:"output,list"`
	}
	type problem struct {
		Name    string `parquet:"name"`
		Public  tests  `parquet:"public_tests"`
		Private tests  `parquet:"private_tests"`
	}
	path := filepath.Join(t.TempDir(), "test-00000.parquet")
	require.NoError(t, parquet.WriteFile(path, []problem{{"1_A. Echo", tests{[]string{"a"}, []string{"A"}}, tests{[]string{"1", "b"}, []string{"1.000001", "b"}}}}))
	samples := file(t,
		object{"name": "1_A. Echo", "solution": "print(input())", "want": "passed"},
		object{"name": "1_A. Echo", "solution": "print('b')", "want": "wrong_answer", "says": "case 1 of 3"},
	)
	got := evaluate(t, "python", samples, "--problems", filepath.Dir(path), "--all-cases")
	assertVerdicts(t, got, 2)
	assert.InDelta(t, (1+1.0/3)/2, got.summary(t)["mean_share_of_cases"], 1e-9)
}

func TestAProblemTooLargeForOneJobRunsInSeveral(t *testing.T) {
	testenv.Heavy(t, "thousands of cases")
	t.Parallel()
	cases := make([]object, limits.MaxTests+2)
	for i := range cases {
		cases[i] = object{"args": []int{i}, "expected": i}
	}
	samples := file(t,
		sample("many", "solution", "f = lambda x: x", "passed", ""),
		sample("many", "solution", "f = lambda x: x % 10001", "wrong_answer", "case 10002 of 10002"),
		sample("many", "solution", "f = lambda x: x or 1", "wrong_answer", "case 1 of 10002"),
	)
	assertVerdicts(t, evaluate(t, "python", samples, "--problems", file(t, object{"task_id": "many", "function": "f", "tests": cases})), 3)
}

func TestTheSummarySuggestsExtractAndGroupByAndThenComparesTheModels(t *testing.T) {
	t.Parallel()
	const markup = "<b>small\x1b"
	reply := func(model, value string) object {
		return object{"task_id": "one", "model": model, "completion": "Here:\n```python\ndef one():\n    return " + value + "\nprint(one(1))\n```"}
	}
	samples, problems := file(t, reply("large", "1"), reply(markup, "2")), file(t, one)
	plain := evaluate(t, "python", samples, "--problems", problems)
	assert.Regexp(t, `(?s)--extract.*--group-by model`, plain.stderr)

	page := filepath.Join(t.TempDir(), "report.html")
	got := evaluate(t, "python", samples, "--problems", problems, "--extract", "--group-by", "model", "--report", page)
	assert.NotRegexp(t, `--extract|--group-by`, got.stderr)
	summary := got.summary(t)
	assert.Subset(t, summary["groups"].(object)["large"], object{"pass@1": 1.0})
	assert.Subset(t, summary["differences"].([]any)[0], object{"first": markup, "second": "large", "difference": -1.0, "problems": 1.0})
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	image := summary["environment"].(object)["image"].(string)
	require.NotEmpty(t, image)
	for _, words := range []string{"AssertionError at: assert f() == 1; got 2</summary>", "CPU time", "&lt;b&gt;small", image, "3 s for a program", "512MiB"} {
		assert.Contains(t, string(html), words)
	}
	assert.NotContains(t, string(html), "<b>small")
}

func TestAFailureCountsOnlyWhereBigCodeBenchsOwnSolutionPasses(t *testing.T) {
	ownCache(t)
	problem := func(id, solution string) object {
		return object{
			"task_id": id, "code_prompt": "import subprocess\ndef f():\n", "canonical_solution": "    " + solution,
			"test": "import unittest\nclass TestCases(unittest.TestCase):\n    def test_a(self): self.assertEqual(f(), 0)",
		}
	}
	const needsCommand = "return subprocess.call('absent-command')"
	problems := file(t, problem("sound", "return 0"), problem("lacking", needsCommand))
	samples := file(t,
		sample("sound", "completion", "    return 1", "", ""), sample("lacking", "completion", "    return 0", "", ""),
		sample("lacking", "completion", "    "+needsCommand, "", ""),
	)
	for _, referencesRun := range []string{"of 2 problems", "of 1 problem"} {
		got := evaluate(t, "python", samples, "--problems", problems)
		assert.Equal(t, 1, got.code)
		assert.Contains(t, got.stderr, referencesRun, "only a pass is remembered")
		rows := readRows(t, got.results)
		require.Len(t, rows, 3, got.stderr)
		assert.Equal(t, []*bool{new(false), new(true), nil}, []*bool{rows[0].Passed, rows[1].Passed, rows[2].Passed})
		assert.Contains(t, rows[2].Result, "reference solution also fails in this sandbox: test_a: FileNotFoundError")
	}
}
