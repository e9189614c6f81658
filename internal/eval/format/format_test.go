package format

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/limits"
)

var examples = map[string]string{
	"HumanEval":             `{"prompt": "def f():\n", "entry_point": "f", "test": "def check(f): f()"}`,
	"HumanEval+ as asserts": `{"entry_point": "f", "test": "def assertion(out, exp, atol): pass\ndef check(f): f()"}`,
	"unittest":              `{"entry_point": "f", "test": "class T(unittest.TestCase): pass"}`,
	"MBPP":                  `{"code": "def f(): pass", "test_list": ["assert set(f())"]}`,
	"MBPP+ as asserts":      `{"test_list": ["assert f()"], "test": "assert f(1)"}`,
	"EvalPlus (HumanEval+)": `{"task_id": "HumanEval/0", "entry_point": "f", "canonical_solution": "", "base_input": [[1]], "plus_input": {}}`,
	"EvalPlus (MBPP+)":      `{"task_id": "Mbpp/2", "entry_point": "f", "canonical_solution": "", "base_input": "[[NaN]]", "atol": 0}`,
	"LiveCodeBench":         `{"public_test_cases": "[{\"input\": \"1\\n[2]\", \"output\": \"3\"}]", "metadata": "{\"func_name\": \"f\"}"}`,
	"APPS":                  `{"input_output": "{\"inputs\": [[{\"1\": 2}]], \"outputs\": [[1]], \"fn_name\": \"f\"}", "solutions": ""}`,
	"TACO":                  `{"input_output": "{\"inputs\": [[\"1\", 2]], \"outputs\": [\"1\"]}", "raw_tags": "[]"}`,
	"CodeContests":          `{"public_tests": {"input": ["1"], "output": ["2"]}, "time_limit": {"seconds": 1}, "solutions": {"language": [2], "solution": [""]}}`,
	"open-r1 Codeforces":    `{"official_tests": [{"input": "", "output": ""}], "generated_checker": "print(1)", "memory_limit": 256.0}`,
	"BigCodeBench":          `{"code_prompt": "def f():\n", "test": "class TestCases: pass"}`,
	"MultiPL-E":             `{"language": "java", "prompt": "class Problem { int f() {", "tests": "} static void main() {} }"}`,
	"HumanEval-X":           `{"task_id": "Go/0", "prompt": "import \"math\"\nfunc F() {", "test": "func TestF(t *testing.T) {}"}`,
	"Kattis":                `{"problem": "a", "kind": "checker", "validator": {"v.cc": "main", "v.h": ""}, "tests": [{"input": "", "answer": ""}]}`,
	"stdin/stdout":          `{"tests": [{"stdin": "", "accepted_stdout": ["1", "2"], "time_limit": "2 s"}]}`,
	"function calls":        `{"function": "f", "tests": [{"args": [], "expected": null}]}`,

	"stdin/stdout with a checker":     `{"checker": {"code": "exit()", "protocol": "Kattis"}, "tests": [{"stdin": ""}]}`,
	"stdin/stdout with an interactor": `{"interactor": "#include <x>\n", "tests": [{"stdin": ""}]}`,
}

func read(t *testing.T, record string) *Problem {
	t.Helper()
	fields, err := dataset.Parse([]byte(record))
	require.NoError(t, err)
	problem, err := Read(fields)
	require.NoError(t, err, record)
	return problem
}

func TestEachFormatIsNamedAndMakesAValidJob(t *testing.T) {
	for name, record := range examples {
		problem := read(t, record)
		assert.Equal(t, name, problem.Format)
		assert.Empty(t, problem.Unused, name)
		job := problem.Tests.Jobs(judge.Code{Text: "x"}, judge.Options{Timeout: problem.Timeout, MaxOutput: limits.MiB})[0]
		assert.NoError(t, job.Validate(), name)
	}
}

func TestLimitsAreReadAsContestsWriteThem(t *testing.T) {
	for _, written := range []string{
		`"time_limit": 1.5, "memory_limit": 256`, `"time_limit": "1.5 Seconds", "memory_limit": "256.0 megabytes"`,
		`"time_limit": "1500ms", "memory_limit": 268435456`, `"time_limit_ms": 1500, "memory_limit_mb": "256"`,
		`"time_limit": {"seconds": 1, "nanos": 500000000}, "memory_limit_bytes": 268435456`,
	} {
		problem := read(t, `{"tests": [{"stdin": "", "output": ""}], `+written+`}`)
		assert.Equal(t, []any{limits.Seconds(1.5), 256 * limits.MiB}, []any{problem.Timeout, problem.Memory}, written)
	}
}

func packed(pickle []byte) string {
	var compressed bytes.Buffer
	writer := zlib.NewWriter(&compressed)
	_, _ = writer.Write(pickle)
	_ = writer.Close()
	return base64.StdEncoding.EncodeToString(compressed.Bytes())
}

// These are pickle.dumps("[]") in protocols 4 and 2, and with a length of 8 bytes.
var pickles = []string{
	"\x80\x04\x95\x06\x00\x00\x00\x00\x00\x00\x00\x8c\x02[]\x94.", "\x80\x02X\x02\x00\x00\x00[]q\x00.", "\x80\x04\x8d\x02\x00\x00\x00\x00\x00\x00\x00[]\x94.",
}

func TestOnlyAPickledStringIsRead(t *testing.T) {
	for _, pickle := range pickles {
		text, err := unpack(packed([]byte(pickle)))
		require.NoError(t, err)
		assert.Equal(t, "[]", string(text))
	}
	for says, pickle := range map[string]string{
		"never unpickles":      "\x80\x02cbuiltins\nprint\n)R.",
		"more than one string": "\x80\x04\x8c\x08builtins\x94\x8c\x05print\x94\x93\x94)R\x94\x94\x94\x94.",
		"cut short":            pickles[0][:14],
		"more than the limit":  "\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\xff[]\x94.",
	} {
		_, err := unpack(packed([]byte(pickle)))
		assert.ErrorContains(t, err, says)
	}
}

func FuzzUnpack(f *testing.F) {
	for _, pickle := range pickles {
		f.Add([]byte(pickle))
	}
	f.Fuzz(func(t *testing.T, pickle []byte) {
		if text, err := unpack(packed(pickle)); err == nil {
			require.True(t, bytes.Contains(pickle, text))
		}
	})
}

// FuzzRead starts from every format.
func FuzzRead(f *testing.F) {
	for _, record := range examples {
		f.Add([]byte(record), "int f() { return '}'; }")
	}
	f.Fuzz(func(t *testing.T, record []byte, code string) {
		fields, err := dataset.Parse(record)
		if err != nil {
			return
		}
		if problem, err := Read(fields); err == nil {
			require.Positive(t, problem.Timeout)
			require.NotEmpty(t, problem.Tests.Jobs(judge.Code{Text: code, Whole: true}, judge.Options{}))
		}
	})
}

func TestAWholeFunctionIsNotClosedTwice(t *testing.T) {
	for code, language := range map[string]string{
		"f() {\n  echo ${1#-} $((10#08))\n}\nf 1":  "bash",
		"function f(s) {\n  return /{/.test(s)\n}": "typescript",
	} {
		assert.Equal(t, code+"\n\ntests", closeWith(judge.Code{Text: code, Whole: true}, language, "}\ntests"))
	}
	assert.Equal(t, "f() {\n  :\n}\ntests", closeWith(judge.Code{Text: "f() {\n  :", Whole: true}, "bash", "}\ntests"))
}
