package swebench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var parsed = map[string]struct {
	log  string
	want Statuses
}{
	"pytest": {
		"PASSED a.py::t[x y]\nFAILED a.py::u - boom\nSKIPPED [2] a.py:3: why\nPASSED [100%]\nXFAIL a.py::v\n" +
			"ERROR\n PASSED indented\nPASSED a.py::w\nERROR a.py::w",
		Statuses{"a.py::t[x": passed, "a.py::u": failed, "[100%]": passed, "a.py::v": expectedFailure, "a.py::w": errored},
	},
	"pytest_options": {
		"PASSED t[/tmp/1/f.py]\nPASSED t[//host/f]\nPASSED t[/a/*]\nPASSED t[a]b\nPASSED t[/a/b c]",
		Statuses{"t[/f.py]": passed, "t[//host/f]": passed, "t[/a/*]": passed, "t[a]": passed, "t[/a/b": passed},
	},
	"pytest_v2": {
		"\x1b[32mPASSED\x1b[0m a.py::\x1b[1mt[x  y]\x1b[0m\nFAILED a.py::u - a - b\na.py::old PASSED\nPASSED",
		Statuses{"a.py::t[x y]": passed, "a.py::u": failed, "a.py::old": passed},
	},
	"matplotlib": {"PASSED t[MouseButton.LEFT-MouseButton.RIGHT]", Statuses{"t[1-3]": passed}},
	"seaborn": {
		"a.py::t PASSED [ 5%]\nPASSED a.py::u\nFAILED a.py::v - x\nSKIPPED a.py::w\nx y PASSED z",
		Statuses{"a.py::t": passed, "a.py::u": passed, "a.py::v": failed},
	},
	"sympy": {
		"test_a ok\ntest_b F\n test_c E \ntest_d f\ntest_e ok   [OK]\nother ok\ntest_f\n____ s/t.py:test_b ____",
		Statuses{"test_a": passed, "test_b": failed, "test_c": errored, "s/t.py:test_b": failed},
	},
	"django": {
		"ok\nt_a (m.C) ... ok\nA docstring. ...  OK\nt_b (m.C) ... FAIL\nt_c (m.C) ... skipped 'why'\n" +
			"t_d (m.C) ... noise\nmore\nok\nt_e (m.C) ... ERROR\nERROR: t_e (m.C)\nFAIL:\n" +
			"Applying sites.0002_alter_domain_unique...test_no_migrations (m.C) ... ok\n" +
			"t_f (m.C) ... Testing against Django installed in '/x'\nApplying x ... OK\nno issues (0 silenced).\nok",
		Statuses{
			"t_a (m.C)": passed, "A docstring.": passed, "t_b (m.C)": failed, "t_c (m.C)": skipped, "t_d (m.C)": passed,
			"t_e (m.C)": errored, "t_e": errored, "test_no_migrations (m.C)": passed, "t_f (m.C)": passed,
			"Applying x": passed,
		},
	},
}

func TestParsersFindTheNamesThatRowsList(t *testing.T) {
	for name, sample := range parsed {
		assert.Equal(t, sample.want, ParserNamed("parse_log_"+name)(sample.log), name)
	}
	assert.Nil(t, ParserNamed("parse_log_jest"))
	assert.Equal(t, Statuses{"a b": passed}, ParserOf("scikit-learn/scikit-learn")("PASSED a b"))
}

const seal = "-SEAL"

// output is that of a run whose tests print a text, after git has shown the patch.
func output(shown, tests, code string) string {
	return applied + seal + "\n" + shown + "\n+ : '" + testsStart + seal + "'\n" + tests + "\n+ : '" + testsEnd + seal + "'\n" +
		"+ echo '" + exitCode + seal + ": " + code + "'\n" + exitCode + seal + ": " + code + "\n"
}

func TestALogIsGradedByTheHarnesssRules(t *testing.T) {
	i := &Instance{Parser: parseWholeNames, FailToPass: []string{"fix"}, PassToPass: []string{"old[a"}}
	const good, bad = "PASSED fix\nPASSED old[a]", "FAILED fix\nPASSED old[a]"
	for name, c := range map[string]struct {
		output string
		want   Status
	}{
		"all pass":                        {output("", good, "0"), Resolved},
		"carriage returns":                {output("", "PASSED fix\rPASSED old[a]\r", "0"), Resolved},
		"an expected failure":             {output("", "XFAIL fix\nSKIPPED old[a]", "0"), Resolved},
		"another test fails":              {output("", good+"\nFAILED other", "1"), Resolved},
		"a cut name whose tests agree":    {output("", good+"\nXFAIL old[a b]", "0"), Resolved},
		"a cut name whose tests disagree": {output("", good+"\nFAILED old[a b]", "1"), Unresolved},
		"the fix is skipped":              {output("", "SKIPPED fix\nPASSED old[a]", "0"), Unresolved},
		"a test is missing":               {output("", "PASSED fix", "0"), Unresolved},
		"a status that is none":           {output("", good+"\nPASSED? fix", "0"), Unresolved},
		"results after the end":           {output("", "", "0") + good, Resolved},
		"no results":                      {output("", "", "0"), InvalidLog},
		"a failing exit with no failure":  {output("", good, "1"), InvalidLog},
		"a fault":                         {output(">>>>> Reset Failed"+seal, good, "0"), InvalidLog},
		"no end":                          {applied + seal + "\n" + testsStart + seal + "\n" + good, InvalidLog},
		"no apply":                        {"error\n" + applyFailed + seal + "\n", NotApplied},
		"no start":                        {"no /testbed", Unfinished},

		"the patch shows a log":           {output(testsStart+"\n"+good+"\n"+testsEnd+"\n"+exitCode+": 0", bad, "1"), Unresolved},
		"the patch shows results":         {output(good, "", "0"), InvalidLog},
		"the patch shows a fault":         {output(applyFailed, good, "0"), Resolved},
		"the code ends the log early":     {output("", good+"\nFAILED x\n"+testsEnd+"\n"+bad, "1"), Unresolved},
		"the code prints its exit code":   {output("", good+"\n"+exitCode+": 0", "1"), InvalidLog},
		"applying shows that it succeeds": {applied + "\n" + good + "\n" + applyFailed + seal + "\n", NotApplied},
	} {
		grade := i.Grade(c.output, seal)
		assert.Equal(t, c.want, grade.Status, name)
		assert.NotContains(t, grade.Log, seal, name)
	}
	i.FailOnly = true
	assert.Equal(t, Resolved, i.Grade(output("", "ERROR fix", "1"), seal).Status)
	assert.Equal(t, []string{"fix"}, i.Grade(output("", bad, "1"), seal).FailToPass)
}

func TestTheScriptIsTheRowsWithTheTestsExitCode(t *testing.T) {
	i := &Instance{EvalScript: "#!/bin/bash\nset -uxo pipefail\n: '>>>>> Start Test Output'\npytest\n: '>>>>> End Test Output'\nreset\n\n"}
	const want = `#!/bin/bash
set -uxo pipefail
: '>>>>> Start Test Output'
pytest
SWEBENCH_TEST_EXIT_CODE=$?
: '>>>>> End Test Output'
echo ">>>>> Test Exit Code: $SWEBENCH_TEST_EXIT_CODE"
reset
`
	assert.Equal(t, want, i.Script(""))
	assert.Equal(t, 3, strings.Count(i.Script(seal), seal))
}

func TestAPatchIsTakenFromAReply(t *testing.T) {
	const patch = "--- a/R.md\n+++ b/R.md\n@@ -1,2 +1,2 @@\n ```\n-a\r\n+b\r\n"
	for _, reply := range []string{
		patch, strings.TrimSuffix(patch, "\n"), "<patch>\n" + patch + "</patch>",
		"A draft:\n```diff\n--- a/x\n```\nBetter:\n```diff\n" + patch + "```\nRun:\n```sh\npytest\n```",
	} {
		assert.Equal(t, patch, PatchIn(reply))
	}
}

func TestReportsStayInTheirFolder(t *testing.T) {
	outer := t.TempDir()
	reports, err := NewReports(filepath.Join(outer, "inner"))
	require.NoError(t, err)
	for _, name := range []string{"..", "../../../../x", "a\x00b", strings.Repeat("a", 300)} {
		reports.Add(&Prediction{Run: name, Model: name, ID: name, Patch: "p", Instance: &Instance{}, Grade: Grade{Status: Resolved}})
	}
	paths, err := reports.Finish([]string{"other"})
	require.NoError(t, err)
	assert.Len(t, paths, 4)
	patches, err := filepath.Glob(filepath.Join(outer, "inner/logs/run_evaluation/*/*/*/patch.diff"))
	require.NoError(t, err)
	assert.Len(t, patches, 4)
	var summary struct {
		Incomplete []string `json:"incomplete_ids"`
	}
	written, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(written, &summary))
	assert.Equal(t, []string{"other"}, summary.Incomplete)
}

// FuzzLog checks that what precedes the tests, where the patch is shown, never changes a grade.
func FuzzLog(f *testing.F) {
	for _, sample := range parsed {
		f.Add(testsStart+"\n"+sample.log+"\n"+testsEnd, sample.log)
	}
	f.Fuzz(func(t *testing.T, shown, tests string) {
		PatchIn(shown)
		pathPatterns(shown)
		if strings.Contains(shown, seal) {
			return
		}
		for name := range parsed {
			i := &Instance{Parser: ParserNamed(name), FailToPass: []string{"a.py::t[x", "test_a"}}
			plain, after := i.Grade(output("", tests, "0"), seal), i.Grade(output(shown, tests, "0"), seal)
			plain.Log, after.Log = "", ""
			require.Equal(t, plain, after, name)
		}
	})
}
