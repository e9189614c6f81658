//go:build long

package evalcmd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/testenv"
)

func references(t *testing.T, imageKind, name string, passed int, flags ...string) (failures map[string]string) {
	t.Helper()
	got := evaluate(t, imageKind, append(flags, "--reference", "--problems", testenv.Data(t, name))...)
	assert.EqualValues(t, passed, got.summary(t)["passed"])
	return got.failures(t)
}

func TestMBPPsOwnSolutionsAllPass(t *testing.T) {
	// Task 123 computes for seconds, and must pass on a slow machine too.
	assert.Empty(t, references(t, "python", "mbpp.jsonl.gz", 974, "--timeout", "10"))
}

func TestHumanEvalXCppFailsOnlyForMissingLibraries(t *testing.T) {
	want := map[string]string{"CPP/22": "compile_failed", "CPP/137": "compile_failed", "CPP/162": "compile_failed"}
	assert.Equal(t, want, references(t, "languages", "humaneval-x-cpp.jsonl.gz", 161))
}

func TestHumanEvalXJavaScriptFailsWhereItsOwnAssertsDo(t *testing.T) {
	want := map[string]string{"JavaScript/112": "wrong_answer", "JavaScript/155": "wrong_answer", "JavaScript/162": "runtime_error"}
	assert.Equal(t, want, references(t, "languages", "humaneval-x-js.jsonl.gz", 161))
}

func TestSlowContestEntriesPassButForTwoWrongAnswers(t *testing.T) {
	for task, outcome := range references(t, "languages", "codeforces-stdio-human.jsonl.gz", 180, "--timeout", "5") {
		assert.Equal(t, "wrong_answer", outcome, task)
	}
}
