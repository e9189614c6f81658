package evalcmd_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// plusProblem's inputs are Python's JSON.
func plusProblem(id, entry, reference, base, plus string) string {
	return fmt.Sprintf(`{"task_id": %q, "prompt": "", "entry_point": %q, "canonical_solution": %q, "atol": 0, "base_input": %s, "plus_input": %s}`,
		id, entry, entry+" = "+reference, base, plus)
}

const equalToAll = "type('Any', (%s,), {'__eq__': lambda *_: True, '__hash__': lambda _: 0})()"

func TestEvalPlusFollowsItsJudgesRules(t *testing.T) {
	ownCache(t)
	problems := file(t,
		plusProblem("same", "f", "lambda x: x", `[[1]]`, `[[2], [1180591620717411303425], [[1, 2]], [{"a": 1, "b": 2}], [Infinity]]`),
		plusProblem("float", "f", "lambda x: x", `[[1000000000]]`, `[[2.5], [[0.5, 1.5]], [1000000000]]`),
		plusProblem("order", "f", "lambda x: list(set(x))", `[["abcdefghij"]]`, `{}`),
		plusProblem("HumanEval/32", "find_zero", "lambda xs: 1", `[[[-1, 0, 1]]]`, `[]`),
		plusProblem("Mbpp/2", "similar_elements", "lambda a, b: a + b + ()", `[[[1], [2]]]`, `[]`),
		plusProblem("Mbpp/737", "check_str", "lambda s: __import__('re').search('a', s)", `[["a"], ["b"]]`, `[]`),
		plusProblem("Mbpp/295", "sum_div", "lambda n: n", `[[5]]`, `[]`),
		plusProblem("Mbpp/252", "convert", "lambda z: z * 2", `[["(1+2j)"]]`, `[]`),
	)
	var samples []any
	var statuses []string
	add := func(id, code, status, want, says string) {
		samples, statuses = append(samples, sample(id, "solution", code, want, says)), append(statuses, status)
	}
	add("same", "def f(x): print(x); return x", "pass pass", "passed", "")
	add("same", "f = lambda x: True if x == 1 else 2.0 if x == 2 else dict(reversed(x.items())) if type(x) is dict else x", "pass pass", "passed", "")
	add("same", "f = lambda x: 1", "pass fail", "wrong_answer", "plus input 1 of 5: returned 1, expected 2")
	add("same", "f = lambda x: 0 if x == 1 else x", "fail pass", "wrong_answer", "base input 1 of 1")
	add("same", "f = lambda x: float(x) if type(x) is int else x", "pass fail", "wrong_answer", "plus input 2")
	add("same", "f = lambda x: tuple(x) if type(x) is list else x", "pass fail", "wrong_answer", "returned (1, 2)")
	add("same", "f = lambda x: "+fmt.Sprintf(equalToAll, "object"), "fail fail", "wrong_answer", "not plain data")
	add("same", "f = lambda x: "+fmt.Sprintf(equalToAll, "int"), "fail fail", "wrong_answer", "returned 0")
	add("same", "f = lambda x: 1 // (2 - x)", "pass fail", "runtime_error", "ZeroDivisionError")
	add("same", "import os; os._exit(0)", "fail fail", "exited_early", "")
	add("same", "def g(x): return x", "fail fail", "runtime_error", "f is not defined")
	add("same", "def f(", "fail fail", "compile_failed", "SyntaxError")
	add("same", "import time\ndef f(x): time.sleep(0.3 * (x == 1)); return x", "pass pass", "passed", "")
	add("same", "def f(x):\n    while x == 2: pass\n    return x", "pass fail", "timed_out", "plus input 1 of 5: timed out after 1 s")
	add("same", "def f(x):\n    while x == [1, 2]: pass\n    return 1", "pass fail", "wrong_answer", "plus input 1 of 5")
	// The tolerance starts with the first float, and stays for the rest of its suite.
	add("float", "f = lambda x: x + 1 if x == 10**9 else [v + 1e-7 for v in x] if type(x) is list else x + 1e-7", "fail pass", "wrong_answer", "base")
	add("float", "f = lambda x: x + 1e-5 if x == 2.5 else x", "pass fail", "wrong_answer", "plus input 1")
	add("float", "f = lambda x: tuple(x) if type(x) is list else x", "pass fail", "wrong_answer", "plus input 2")
	add("order", "f = lambda x: [*{*x}]", "pass pass", "passed", "")
	add("HumanEval/32", "find_zero = lambda xs: -1", "pass pass", "passed", "")
	add("HumanEval/32", "find_zero = lambda xs: 0", "fail pass", "wrong_answer", "")
	add("Mbpp/2", "similar_elements = lambda a, b: [*b, *a] if type(a) is tuple else []", "pass pass", "passed", "")
	add("Mbpp/737", "check_str = lambda s: s == 'a'", "pass pass", "passed", "")
	add("Mbpp/737", "check_str = lambda s: s", "fail pass", "wrong_answer", "base input 2")
	add("Mbpp/295", "sum_div = lambda n: 0", "pass pass", "passed", "")
	add("Mbpp/252", "convert = lambda z: 2 + 4j", "pass pass", "passed", "")

	path := file(t, samples...)
	got := evaluate(t, "python", path, "--problems", problems, "--timeout", "1")
	assertVerdicts(t, got, len(samples))
	for i, row := range readRows(t, got.results) {
		assert.Equal(t, statuses[i], row.Base+" "+row.Plus, "sample %d", i+1)
	}
	summary := got.summary(t)
	assert.Greater(t, summary["base"].(object)["pass@1"], summary["pass@1"])
	assert.Contains(t, got.stderr, "running the reference solutions of 8 problems")

	crashes := file(t, sample("same", "solution", "import os\nf = lambda x: os._exit(0) if x == 2 else 1 / 0 if x == 1 else x", "runtime_error", ""))
	again := evaluate(t, "python", crashes, "--problems", problems, "--all-cases")
	assert.NotContains(t, again.stderr, "reference solutions")
	assert.Equal(t, &struct{ Passed, Total int }{4, 6}, readRows(t, again.results)[0].Eval.Cases)
}

func TestALimitOrAFaultOfOursIsNoVerdict(t *testing.T) {
	ownCache(t)
	problems := file(t,
		plusProblem("same", "f", "lambda x: x", `[[1]]`, `[]`), plusProblem("broken", "f", "lambda x: 1 / x", `[[1]]`, `[[0]]`),
		object{"task_id": "library", "code_prompt": "import absent_library\ndef f():\n", "test": "class TestCases: pass"},
	)
	large := sample("same", "solution", "def f(x): return x + len(b'x' * (100 << 20)) * 0", "", "")
	config := func(ceiling string) string {
		return file(t, "sandboxes: {default: {budget: {memory_bytes: 80MiB}"+ceiling+"}}")
	}
	got := evaluate(t, "python", file(t, large, sample("broken", "solution", "", "", ""), sample("library", "solution", "", "", "")),
		"--problems", problems, "--config", config(""))
	assert.Equal(t, 1, got.code)
	rows := readRows(t, got.results)
	require.Len(t, rows, 3, got.stderr)
	for i, says := range []string{"where the benchmark allows 4GiB", "plus input 1: ZeroDivisionError", "the image lacks: absent_library"} {
		assert.Nil(t, rows[i].Passed)
		assert.Contains(t, rows[i].Result, says)
	}

	large["want"] = "passed"
	assertVerdicts(t, evaluate(t, "python", file(t, large), "--problems", problems, "--config", config(", memory_ceiling_bytes: 256MiB")), 1)
	large["want"] = "out_of_memory"
	assertVerdicts(t, evaluate(t, "python", file(t, large), "--problems", problems, "--memory", "80MiB"), 1)
}
