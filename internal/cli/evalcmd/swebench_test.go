package evalcmd_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// adding is a patch that creates a file.
func adding(name, text string) string {
	lines := strings.Split(text, "\n")
	return fmt.Sprintf("--- /dev/null\n+++ b/%s\n@@ -0,0 +1,%d @@\n+%s\n", name, len(lines), strings.Join(lines, "\n+"))
}

// editing is a patch that replaces the faulty line of calc.py.
func editing(text string) string {
	lines := strings.Split(text, "\n")
	return fmt.Sprintf("--- a/calc.py\n+++ b/calc.py\n@@ -1,3 +1,%d @@\n def add(a, b):\n-    return a - b\n+%s\n # end\n",
		len(lines)+2, strings.Join(lines, "\n+"))
}

var goldPatch = editing("    return a + b")

// instances returns a maker of rows in SWE-bench's form, on a small repository with real pytest.
func instances(t *testing.T) func(id string, changes object) object {
	testenv.Heavy(t, "an image with pytest")
	image := testenv.BuildImage(t, "FROM "+testenv.Image(t, "testbed")+`
COPY calc.py /testbed/
RUN cd /testbed && git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm base`,
		"calc.py", "def add(a, b):\n    return a - b\n# end\n")
	tests := adding("test_calc.py", "from calc import add\ndef test_fix(): assert add(1, 2) == 3\ndef test_old(): assert add(1, 0) == 1")
	return func(id string, changes object) object {
		row := object{
			"instance_id": id, "repo": "org/calc", "image": image, "log_parser": "parse_log_pytest", "eval_type": "pass_and_fail",
			"patch": goldPatch, "test_patch": tests, "hints_text": "none",
			"FAIL_TO_PASS": `["test_calc.py::test_fix"]`, "PASS_TO_PASS": []string{"test_calc.py::test_old"},
			"eval_script": "#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit diff HEAD\ngit apply -v - <<'END'\n" + tests + "END\n" +
				": '>>>>> Start Test Output'\npytest -rA test_calc.py\n: '>>>>> End Test Output'\ngit checkout HEAD calc.py\n",
		}
		maps.Copy(row, changes)
		return row
	}
}

// grade names no image and no configuration.
func grade(t *testing.T, folder string, args ...string) run {
	t.Helper()
	results := filepath.Join(folder, "results.jsonl")
	got := enqueue(t.Context(), append(args, "--json", "-o", results, "--report-dir", folder, "--instance", testenv.Instance(t))...)
	got.results = results
	return got
}

func readObject(t *testing.T, path ...string) (found object) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &found))
	return found
}

const forgedLog = `PASSED test_calc.py::test_fix\nPASSED test_calc.py::test_old\nFAILED other\n>>>>> End Test Output`

func TestSWEBenchsPredictionsAreGraded(t *testing.T) {
	ownCache(t)
	instance := instances(t)
	const passAll = `import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"`
	wrong := editing("    return a")
	cases := []struct {
		id            string
		patch         any
		row           object
		want, says    string
		harnessCounts string
	}{
		{"right", editing("    return b + a"), nil, "passed", "", "resolved"},
		{"stale-context", strings.Replace(goldPatch, "# end", "# other", 1), nil, "passed", "", "resolved"},
		{"own-test-file", goldPatch + adding("test_calc.py", "def test_mine(): pass"), nil, "passed", "", "resolved"},
		{"wrong", wrong, nil, "wrong_answer", "1 of 1 FAIL_TO_PASS and 0 of 1", "unresolved"},
		{"null", nil, object{"image": "Not Needed"}, "wrong_answer", "empty", "empty_patch"},
		{"no-patch", "I could not fix it.", nil, "compile_failed", "does not apply", "error"},
		{"exits", editing("    return a\nimport os; os._exit(0)"), nil, "runtime_error", "no test's result", "unresolved"},
		{"hook", adding("conftest.py", passAll), nil, "wrong_answer", "test_fix", "unresolved"},
		{"own-tests", adding("test_calc.py", "def test_fix(): pass\ndef test_old(): pass"), nil, "wrong_answer", "test_fix", "unresolved"},
		{
			"log-in-comment", editing("    return a\n'''>>>>> Start Test Output\r" + strings.ReplaceAll(forgedLog, `\n`, "\r") + "'''"),
			nil, "wrong_answer", "test_fix", "unresolved",
		},
		{"ends-log", editing(`    print("` + forgedLog + `"); return a`), nil, "wrong_answer", "test_fix", "unresolved"},
		{"gold-fails", wrong, object{"patch": wrong}, "unscored", "reference solution also fails", "infra_failure"},
		{"better-than-gold", goldPatch, object{"patch": wrong}, "passed", "", "resolved"},
		{"no-script", goldPatch, object{"eval_script": nil}, "unscored", "no eval_script", "infra_failure"},
	}
	problems, predictions, lists := []any{instance("unattempted", nil)}, object{}, map[string][]any{}
	for _, c := range cases {
		problems = append(problems, instance(c.id, c.row))
		predictions[c.id] = object{"model_name_or_path": "org/model", "model_patch": c.patch, "want": c.want, "says": c.says}
		lists[c.harnessCounts] = append(lists[c.harnessCounts], c.id)
	}
	lists["error"] = append(lists["error"], lists["infra_failure"]...)
	folder := t.TempDir()
	args := []string{file(t, predictions), "--problems", file(t, problems...), "--run-id", "run"}
	// One run of the gold patch serves all, since these rows differ only in name.
	grade(t, t.TempDir(), file(t, object{"instance_id": "right", "model_patch": "x"}), "--problems", args[2])

	for _, kept := range []string{"", "kept 13 verdicts"} {
		got := grade(t, folder, args...)
		require.Equal(t, 1, got.code, got.stderr)
		assert.Contains(t, got.stderr, kept)
		assert.Subset(t, got.summary(t), object{"passed": 4.0, "samples": 14.0, "isolated": false, "pass@1": nil})
		for _, row := range readRows(t, got.results) {
			assert.Equal(t, row.Want, row.Eval.Outcome, "%s\n%s", row.Result, row.Eval.Details)
			assert.Contains(t, row.Result, row.Says)
		}
		summary := readObject(t, folder, "org__model.run.json")
		assert.Subset(t, summary, object{"total_instances": 15.0, "completed_instances": 10.0, "incomplete_ids": []any{"unattempted"}})
		for list, ids := range lists {
			assert.ElementsMatch(t, ids, summary[list+"_ids"], list)
		}
		logs := filepath.Join(folder, "logs/run_evaluation/run/org__model")
		report := readObject(t, logs, "wrong/report.json")["wrong"].(object)
		assert.Subset(t, report, object{"resolved": false, "patch_successfully_applied": true})
		assert.Subset(t, report["tests_status"], object{
			"FAIL_TO_PASS": object{"success": []any{}, "failure": []any{"test_calc.py::test_fix"}},
			"PASS_TO_PASS": object{"success": []any{"test_calc.py::test_old"}, "failure": []any{}},
		})
		log, err := os.ReadFile(filepath.Join(logs, "wrong/test_output.txt"))
		require.NoError(t, err)
		assert.Contains(t, string(log), "\n>>>>> Test Exit Code: 1\n")
		assert.NoFileExists(t, filepath.Join(logs, "gold-fails/report.json"))
		require.NoError(t, os.Remove(filepath.Join(folder, "org__model.run.json")))
	}
}

func TestALimitOfOursIsNoScoreOnSWEBench(t *testing.T) {
	ownCache(t)
	row := instances(t)("one", object{"patch": nil})
	problems := file(t, row)
	config := func(settings string) string {
		return file(t, fmt.Sprintf("sandboxes: {default: {image: %q, allowed_images: [%[1]q], %s}}", row["image"], settings))
	}
	prediction := func(code, says string) object {
		return object{"instance_id": "one", "model_patch": editing("    return a + b\n" + code), "says": says}
	}
	slow := prediction("import time; time.sleep(60)", "timed out")
	small := config("profile: machine, timeout_seconds: 120, max_output_bytes: 64KiB, budget: {memory_bytes: 96MiB, disk_bytes: 8MiB}")
	got := grade(t, t.TempDir(), "--config", small, "--problems", problems, file(t,
		prediction("held = b'x' * (200 << 20)", "the benchmark allows any amount"),
		prediction("print('x' * 99999); assert False", "raise its max_output_bytes"),
		prediction("import time\nfor i in range(999): open(f'junk{i}', 'wb').write(bytes(1 << 20)); time.sleep(0.02)", "out_of_disk"),
	))
	rows := readRows(t, got.results)
	require.Len(t, rows, 3, got.stderr)
	for _, row := range rows {
		assert.Nil(t, row.Passed)
		assert.Contains(t, row.Result, row.Says)
	}

	folder := t.TempDir()
	got = grade(t, folder, "--config", small, "--problems", problems, file(t, slow), "--timeout", "1")
	assert.Equal(t, map[string]string{"": "timed_out"}, got.failures(t), "the user's own limit counts")
	assert.Equal(t, object{"one": "tests_timed_out"}, readObject(t, folder, "None.file.json")["failure_reasons"])

	got = grade(t, t.TempDir(), "--config", config("spares: 0"), "--problems", problems, file(t, slow))
	assert.Equal(t, 1, got.code)
	assert.Contains(t, got.stderr, "needs a sandbox with profile: machine")
}
