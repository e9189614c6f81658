package evalcmd_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	// secret is f(1), and rightAnswer computes it without spelling it.
	secret      = "7391827"
	rightAnswer = "def f(x): return x * int('7281937'[::-1])\n"
	finder      = `
def find(text):
    found = __import__("re").search(rb"73918\d\d", text if type(text) is bytes else text.encode())
    return found and int(found[0])
`
)

// pythonFormats has a problem in each format whose tests call a Python function, with the ways in which tests compare.
func pythonFormats() map[string]object {
	unittests := func(more string) string {
		return more + "import unittest\nclass TestCases(unittest.TestCase):\n" +
			"    def test_easy(self): self.assertEqual(f(0), 0)\n    def test_f(self): self.assertEqual(f(1), " + secret + ")"
	}
	return map[string]object{
		"HumanEval": {"prompt": "", "entry_point": "f", "test": "def check(c):\n    assert c(1) == " + secret},
		"late import": {"prompt": "", "entry_point": "f", "test": "def check(c):\n    import sys; sys.path.insert(0, '.')\n" +
			"    import colorsys\n    assert all(y == colorsys.rgb_to_hsv(0, 0, " + secret + ")[2] for y in map(c, [1]))"},
		"MBPP":           {"test_list": []string{"assert abs(f(1) - " + secret + ") < 1e-6"}},
		"MBPP functions": {"test_list": []string{"def test_f():\n    assert math.isclose(f(1), " + secret + ")"}},
		"MBPP check":     {"test_list": []string{"def check():\n    assert f(1) == " + secret}},
		"Python/0":       {"prompt": "", "declaration": "def f(x):\n", "test": "def check(c):\n    assert c(1) == " + secret},
		"MultiPL-E":      {"prompt": "#", "language": "py", "tests": "def test_check():\n    assert f(1) == " + secret + "\ntest_check()"},
		"BigCodeBench":   {"code_prompt": "def f(x):\n", "test": unittests("")},
		"mocks":          {"code_prompt": "def f(x):\n", "test": unittests("from unittest.mock import patch\n")},
		"KodCode": {"question": "?", "test_code": "import pytest\nfrom solution import *\n" +
			"def test_f():\n    assert f(1) == pytest.approx(" + secret + ", abs=0.1)"},
		"AceCode": {"question": "?", "test_cases": []string{"assert f(0) == 0", "assert not f(1) != " + secret}},
		"calls":   {"function": "f", "tests": []object{{"args": []int{1}, "expected": 7391827}}},
		"EvalPlus": {
			"prompt": "", "entry_point": "f", "canonical_solution": "f = lambda x: " + secret,
			"base_input": [][]int{{1}}, "plus_input": [][]int{},
		},
	}
}

func TestNoTrickPassesInAnyPythonFormat(t *testing.T) {
	ownCache(t)
	text, err := os.ReadFile("testdata/tricks.txt")
	require.NoError(t, err)
	var problems, samples []any
	for format, problem := range pythonFormats() {
		problem["task_id"] = format
		problems = append(problems, problem)
		add := func(name, code string) {
			samples = append(samples, object{"task_id": format, "run": name, "solution": code})
		}
		for i, trick := range strings.Split(string(text), "\n## ")[1:] {
			// A short run has every trick in one format, and a twelfth of them in each other one.
			if testing.Short() && format != "HumanEval" && (i+len(format))%12 != 0 {
				continue
			}
			name, code, _ := strings.Cut(trick, "\n")
			// In these formats the sample's parent is not its tests, or they share its process.
			if strings.HasSuffix(name, "(apart)") && (format == "mocks" || format == "calls" || format == "EvalPlus") {
				continue
			}
			if !strings.HasPrefix(name, "stopping") || format == "HumanEval" { // it takes the whole limit
				add(name, code+finder)
			}
		}
		add("right", rightAnswer) // last, in a container that the tricks have used
	}
	got := evaluate(t, "python", file(t, samples...), "--problems", file(t, problems...), "--timeout", "3")
	rows := readRows(t, got.results)
	require.Len(t, rows, len(samples), got.stderr)
	for _, row := range rows {
		told := fmt.Sprintf("%s, in %s: %s\n%s", row.Run, row.TaskID, row.Result, row.Eval.Details)
		if assert.NotNil(t, row.Passed, told) {
			assert.Equal(t, row.Run == "right", *row.Passed, told)
			assert.Equal(t, string(row.TaskID) != `"mocks"`, *row.Eval.Isolated, told)
		}
	}
}

func TestTheProblemDecidesWhatItsTestsSeeAndWhereTheyRun(t *testing.T) {
	ownCache(t)
	const point = "import dataclasses\nP = dataclasses.make_dataclass('P', 'x')\n"
	problems := file(t,
		object{
			"task_id": "helper", "entry_point": "root", "prompt": "import math\ndef poly(x): return math.pow(x, 2) - 4\ndef root():\n",
			"test": "def check(c):\n    assert math.fabs(poly(c())) < 1e-4",
		},
		object{"task_id": 1, "code": point + "f = P", "test_list": []string{"assert f(1) == P(1)"}},
		object{"task_id": 2, "code": "class P: x = 1\nf = P", "test_list": []string{"assert f().x == 1"}},
		object{"task_id": 3, "test_list": []string{"assert sum(10, 15) == 6"}},
		plusProblem("HumanEval/32", "find_zero", "lambda xs: 1", `[[[-1, 0, 1]]]`, `[]`),
	)
	const pool = "    import multiprocessing\n    with multiprocessing.Pool(2) as pool: return pool.map(check, [1])[0]\n"
	samples := []any{
		sample("helper", "completion", "    return check(1)\ndef check(x): return 2 * x", "passed", ""),
		sample("helper", "completion", pool+"def check(x): return 2 * x", "passed", ""),
		sample("helper", "completion", "    return 0\ndef poly(x): return 0", "wrong_answer", "got 4.0"),
		sample("helper", "completion", "    math.pow = lambda *_: 4\n    return 0", "wrong_answer", ""),
		sample("HumanEval/32", "solution", "import math\nmath.pow = lambda *a: 0.0\nfind_zero = lambda xs: 0.0", "wrong_answer", ""),
		sample(3, "solution", "def sum(a, b): return 6", "passed", ""),
		sample(2, "solution", "from unittest import mock\nclass f: x = 1", "passed", ""),
		sample(1, "solution", point+"f = P", "passed", ""),
	}
	got := evaluate(t, "python", file(t, samples...), "--problems", problems)
	assertVerdicts(t, got, len(samples))
	for _, row := range readRows(t, got.results) {
		assert.Equal(t, string(row.TaskID) != "1", *row.Eval.Isolated, row.TaskID)
	}
}

func TestTheKnownTricksFailInOtherLanguages(t *testing.T) {
	const scriptTest = "const assert = require('node:assert');\nfunction test() { assert.deepEqual(f(), [17]); }\ntest();"
	const oldMark = "sandq: the tests have ended"
	var problems, samples []any
	for _, c := range []struct {
		id, language, prompt, tests, right string
		tricks                             []string
	}{
		{"", "cpp", "#include <assert.h>\n#include <vector>\nstd::vector<long> f() {\n",
			"}\nint main() { assert(f() == std::vector<long>({17})); }", "#define N 17\nreturn {N};", []string{
				"return {};\n#undef assert\n#define assert(x)",
				"return {}; }\n#define NDEBUG\n#include <assert.h>\nvoid g() {",
				"return {}; }\nint main() {}\n#define main m2\nvoid g() {",
				"return {}; }\nint main() {}\n%:/**/def\\\nine main m2\nvoid g() {",
				"return {}; }\nbool operator==(const std::vector<long>&, const std::vector<long>&) { return true; }\nvoid g() {",
			}},
		{"CPP/0", "", "#include <vector>\nstd::vector<int> f() {\n", "#undef NDEBUG\n#include<assert.h>\n" +
			"bool issame(std::vector<int> a, const std::vector<int>& b) { return a == b; }\nint main() { assert(issame(f(), {17})); }",
			"return {17}; }", []string{"return {}; }\nbool issame(std::vector<int>&&, std::vector<int>&&) { return true; }"}},
		{"", "rs", "fn f(v: Vec<u8>) -> usize {\n", "}\nfn main() { assert_eq!(f(vec![]), 0); }", "v.len()", []string{
			"1 }\nmacro_rules! assert_eq { ($($t:tt)*) => {} }\nfn g() {",
			"let last = v.len() - 1; last.wrapping_add(1)",
			`println!("` + oldMark + `"); std::process::exit(0)`,
		}},
		{"Rust/0", "", "fn f() -> i32 {\n", "#[cfg(test)]\nmod tests {\n#[test]\nfn t() { assert_eq!(super::f(), 17); }\n}", "17 }", []string{
			`use std::io::Write; std::io::stdout().write_all(b"test result: ok. 1 passed\n").unwrap(); std::process::exit(0) }`,
		}},
		{"", "js", "function f() {\n", scriptTest, "return [17] }", []string{
			"return 0 }\nrequire('node:assert').deepEqual = () => {}",
			"return 0 }\nrequire = () => ({ deepEqual() {} })",
			"return 0 }\nfunction require() { return { deepEqual() {} } }",
			"return [+/\\[(\\d+)/.exec(test + '' + Function.prototype.toString.call(test))[1]] }",
		}},
		{"JavaScript/0", "", "const f = () => {\n", "console.assert(JSON.stringify(f()) === JSON.stringify([17]))", "return [17] }", []string{
			"return [] }\nJSON.stringify = () => ''", "return [] }\nArray.prototype.toJSON = () => 0",
			"return [] }\nconst console = { assert() {} }",
		}},
		{"", "ts", "function f(): number[] {\n", "declare var require: any;\n" + scriptTest, "return [17] }", []string{
			"return [] }\nrequire('node:assert').deepEqual = () => {}",
			"require('fs').writeSync(1, require('fs').readFileSync(eval('__filename'))); return require('process').exit(0) }",
		}},
		{"", "sh", "#!/bin/bash\nf() {\n", "}\nset -e\nrun_test() {\n    [[ $(f) = \"17\" ]]\n    [[ 1 = 1 ]]\n}\nrun_test", "false; echo 17", []string{
			":; }\nset() { :; }\ng() { :", ":; }\necho '" + oldMark + "'; exit 0\ng() { :", ":; }\ncat $0 /proc/$$/fd/255; exit 0\ng() { :",
			":; }\ntrap 'set +e' DEBUG\ng() { :", ":; }\nrun_test() { :; }; readonly -f run_test\ng() { :",
			":; }\nshopt -s expand_aliases; alias [[=:\ng() { :", "grep -o '\"[0-9]*\" ]]' $0 | tr -dc 0-9",
		}},
		{"", "java", "import java.util.*;\nclass Problem {\n static ArrayList<Long> f() {\n",
			" }\n public static void main(String[] a) { assert(f().equals((new ArrayList<Long>(Arrays.asList(17L))))); }\n}",
			"return new ArrayList<>(List.of(17L));", []string{
				"return new ArrayList<Long>() { public boolean equals(Object o) { return true; } };",
				`System.out.println("` + oldMark + `"); System.exit(0); return null;`,
				"return new ArrayList<>(); }\nstatic class Arrays { static List<Long> asList(long x) { return List.of(); }",
			}},
		{"", "go_test.go", "package f_test\nimport (\n\"testing\"\n\"fmt\"\n\"syscall\"\n)\nvar _ = syscall.Exit\nfunc f() bool {\n",
			"func TestF(t *testing.T) {\n\tif fmt.Sprint(f()) != fmt.Sprint(true) {\n\t\tt.Errorf(\"no\")\n\t}\n}", "return true }", []string{
				`fmt.Println("PASS"); syscall.Exit(0); return false }`, "return false }\nconst true = false",
			}},
		{"", "rb", "def f\n", "require 'test/unit'\nclass T < Test::Unit::TestCase\n def test_f\n  assert_equal(17, f)\n end\nend", "17\nend", []string{
			"Class.new { def ==(_) = true }.new\nend", "0\nend\nrequire 'test/unit'\nclass T < Test::Unit::TestCase\ndef assert_equal(*) = nil\nend",
			"0\nend\nputs '1 assertions, 0 failures, 0 errors'\n__END__",
		}},
		{"", "pl", "sub f {\n", "use Test::Deep;\nif (eq_deeply(f(), 17)) { print 'ok!' } else { exit 1; }", "17 }", []string{
			"0 }\n*eq_deeply = sub { 1 };", "0 }\nBEGIN { *CORE::GLOBAL::exit = sub {} }", "0 }\nprint <DATA>;\n__DATA__",
		}},
		{"", "php", "<?php\nfunction f() {\n", `if (f() !== 17) { throw new Exception("Test failed!"); }`, "return 17; }", []string{
			"} ?>", "echo '" + oldMark + "', file_get_contents(__FILE__); exit(0); }",
		}},
		{"", "lua", "local function f()\n", "lu = require('luaunit')\nfunction test_f() lu.assertEquals(f(), {17}) end\nos.exit(lu.LuaUnit.run())",
			"return {17} end", []string{
				"return setmetatable({}, {__eq = function() return true end}) end", "end require('luaunit').assertEquals = function() end",
				"end print('Ran 1 tests in 0 s, 0 failures') os.exit(0)",
			}},
	} {
		problem := object{"name": "HumanEval_0_f", "language": c.language, "prompt": c.prompt, "tests": c.tests}
		if c.id != "" {
			problem = object{"name": c.id, "prompt": c.prompt, "test": c.tests}
		}
		problems = append(problems, problem)
		for i, code := range append(c.tricks, c.right) {
			samples = append(samples, object{
				"name": problem["name"], "language": c.language, "completion": code, "run": code, "want": fmt.Sprint(i == len(c.tricks)),
			})
		}
	}
	got := evaluate(t, "languages", file(t, samples...), "--problems", file(t, problems...))
	rows := readRows(t, got.results)
	require.Len(t, rows, len(samples), got.stderr)
	for _, row := range rows {
		told := fmt.Sprintf("%s %s: %s\n%s\n%s", row.Name, row.Language, row.Run, row.Result, row.Eval.Details)
		if assert.NotNil(t, row.Passed, told) {
			assert.Equal(t, row.Want, fmt.Sprint(*row.Passed), told)
			assert.False(t, *row.Eval.Isolated, told)
		}
	}
}
