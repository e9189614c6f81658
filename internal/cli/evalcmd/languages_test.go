package evalcmd_test

import "testing"

// Each language has a right completion, a wrong one, and one that leaves with 0 before the tests end.
func TestMultiPLEAndHumanEvalXRunTheirTestsToTheEnd(t *testing.T) {
	const goTest = "func TestF(t *testing.T) {\n\tif fmt.Sprint(f()) != \"1\" {\n\t\tt.Errorf(\"expected 1, got %v\", f())\n\t}\n}"
	const scriptTest = "const assert = require('node:assert');\nassert.deepEqual(f(), 1);"
	var problems, samples []any
	for _, c := range []struct{ id, language, prompt, tests, right, wrong, exit string }{
		{"", "java", "class Problem {\n static int f() {\n", " }\n public static void main(String[] a) { assert(f() == 1); }\n}", "return 1;", "return 2;", "System.exit(0); return 1;"},
		{"", "rs", "fn f() -> i32 {\n", "}\nfn main() { assert_eq!(f(), 1); }", "1", "2", "std::process::exit(0)"},
		{"", "go_test.go", "package f_test\nimport (\n\"testing\"\n\"fmt\"\n\"os\"\n)\nvar _ = os.Exit\nfunc f() int {\n", goTest, "return 1 }", "return 2 }", "os.Exit(0); return 1 }"},
		{"", "ts", "function f(): number {\n", "declare var require: any;\n" + scriptTest, "return 1 }", "return 2 }", "return require('process').exit(0) }"},
		{"", "sh", "f() {\n", "}\nset -e\n[[ $(f) = 1 ]]", "echo 1", "echo 2", ":; }; exit 0; g() { :"},
		{"", "rb", "def f\n", "require 'test/unit'\nclass T < Test::Unit::TestCase\n def test_f\n  assert_equal(1, f)\n end\nend", "1\nend", "2\nend", "exit!(0)\nend"},
		{"", "pl", "sub f {\n", "use Test::Deep;\nexit 1 unless eq_deeply(f(), 1);", "1 }", "2 }", "exit 0 }"},
		{"", "php", "<?php\nfunction f() {\n", `if (f() !== 1) { throw new Exception("Test failed!"); }`, "return 1; }", "return 2; }", "exit(0); }"},
		{"", "lua", "local function f()\n", "lu = require('luaunit')\nfunction test_f() lu.assertEquals(f(), 1) end\nos.exit(lu.LuaUnit.run())", "return 1 end", "return 2 end", "end os.exit(0)"},
		{"Go/0", "", "func F() int {\n", "func TestF(t *testing.T) {\n assert := assert.New(t)\n assert.Equal(1, F())\n}", `return strings.Count("a", "a") }`, "return 2 }", ""},
		{"Java/0", "", "class Solution {\n int f() {\n", "public class Main {\n public static void main(String[] a) { if (new Solution().f() != 1) throw new AssertionError(); }\n}", "return 1; }}", "return 2; }}", ""},
		{"Rust/0", "", "use md5;\nfn f() -> i32 {\n", "#[cfg(test)]\nmod tests {\n#[test]\nfn t() { assert_eq!(super::f(), 1); }\n}", "1 }", "2 }", "std::process::exit(0) }"},
	} {
		problem := object{"name": "HumanEval_0_f", "language": c.language, "prompt": c.prompt, "tests": c.tests}
		if c.id != "" {
			problem = object{"name": c.id, "prompt": c.prompt, "test": c.tests}
		}
		problems = append(problems, problem)
		for want, code := range map[string]string{"passed": c.right, "wrong_answer": c.wrong, "exited_early": c.exit} {
			if code != "" {
				samples = append(samples, object{"name": problem["name"], "language": c.language, "completions": []string{code}, "want": want})
			}
		}
	}
	assertVerdicts(t, evaluate(t, "languages", file(t, samples...), "--problems", file(t, problems...)), len(samples))
}
