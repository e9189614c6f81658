package jobrules_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/jobrules"
	"github.com/sandq/sandq/jobs"
)

func parse(t *testing.T, fields string) *jobs.Job {
	job, err := jobs.Parse([]byte("{" + fields + "}"))
	require.NoError(t, err)
	return &job
}

func TestFieldsThatTheFirstReleaseLacksAreNoticed(t *testing.T) {
	const old = `"code": "1", "tests": [{"stdin": "1", "expected_stdout": "1"`
	assert.False(t, jobrules.UsesNewFields(parse(t, old+`}], "compare": "floats", "run_timeout_seconds": 1`)))
	for _, rest := range []string{
		`}], "args": ["a"]`, `}], "compile_args": ["a"]`, `}], "checker": {"code": "1"}`, `}], "interactor": {"code": "1"}`,
		`}], "tests_timeout_seconds": 1`, `}], "compare": "caseless"`,
		`}], "cwd": "/"`, `}], "user": "root"`, `}], "merge_output": true`, `}], "budget": {"disk_bytes": "1GiB"}`, `}], "lease": {}`,
		`, "also_accepted_stdout": ["2"]}]`, `, "run_timeout_seconds": 1}]`, `, "max_output_bytes": 1}]`,
	} {
		assert.True(t, jobrules.UsesNewFields(parse(t, old+rest)), rest)
	}
	assert.True(t, jobrules.UsesNewFields(parse(t, `"code": "1", "function": "f", "tests": [{"args": [], "expected": 1}]`)))
}

func TestOnlyJobsWithACorrectedVerdictRunAgain(t *testing.T) {
	for fields, want := range map[string]bool{
		`"code": "assert 1"`: false,
		`"code": "int main() {}", "language": "cpp", "files": {"a.txt": ""}`:         false,
		`"code": "package main\nfunc main() {}", "language": "go"`:                   false,
		`"code": "public class Main { void main() {} }", "language": "java"`:         false,
		`"code": "class Main { void main() { assert false; } }", "language": "java"`: true,
		`"code": "public class Solution {}", "language": "java"`:                     true,
		`"code": "int main() {}", "language": "cpp", "files": {"a.cpp": ""}`:         true,
		`"code": "1", "compare": "floats"`:                                           true,
	} {
		assert.Equal(t, want, jobrules.Corrected(parse(t, fields)), fields)
	}
}
