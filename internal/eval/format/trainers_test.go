package format

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func refusal(t *testing.T, record string) string {
	t.Helper()
	fields, err := dataset.Parse([]byte(record))
	require.NoError(t, err)
	_, err = Read(fields)
	require.Error(t, err, record)
	return err.Error()
}

func casesOf(t *testing.T, record string) *judge.Cases {
	t.Helper()
	cases, found := read(t, record).Tests.(*judge.Cases)
	require.True(t, found, record)
	return cases
}

// holdings are the places where trainers keep tests.
var holdings = map[string]string{
	verl:         `{"data_source": "taco", "prompt": [{"role": "user", "content": "Add."}], "reward_model": {"style": "rule", "ground_truth": %s}}`,
	rLLM:         `{"problem": "Add them.", "tests": %s}`,
	verification: `{"problem_statement": "Add.", "verification_info": {"language": "Python", "test_cases": %s}}`,
	neMoGym:      `{"responses_create_params": {"input": []}, "verifier_metadata": {"unit_tests": %s}}`,
	aceCode:      `{"question": "Add.", "test_cases": %s}`,
}

var (
	stdinShapes = []string{
		`{"inputs": ["1 2\r\n"], "outputs": ["3\n"], "fn_name": null}`,
		`{"inputs": [["1 2"]], "outputs": [["3"]]}`,
		`[{"input": "1 2", "output": "3\n"}]`,
		`[{"type": "stdin_stdout", "fn_name": null, "input": "1 2\n", "output": "3\n"}]`,
		`[{"input": "1 2\n", "output": "3\n", "testtype": "stdin", "metadata": {"func_name": null}}]`,
	}
	callShapes = []string{
		`{"inputs": ["1\n\"a\""], "outputs": ["[3, 4]"], "fn_name": "f"}`,
		`[{"type": "function_call", "fn_name": "f", "input": [1, "a"], "output": [3, 4]}]`,
		`[{"input": "1\n\"a\"", "output": "[3, 4]", "testtype": "functional", "metadata": {"func_name": "f"}}]`,
	}
	codeShapes = []string{
		`["assert len(f(1)) == 1", "assert f(2) == 2"]`,
		`"from solution import f\n\ndef test_f():\n    assert f(2) == 2"`,
		`{"functional": "def check(candidate):\n    assert candidate(2) == 2\n\ncheck(Solution().f)"}`,
		`{"inputs": [""], "outputs": [null], "assert_case": ["assert f(2) == 2"]}`,
	}
)

func TestEachTrainersLayoutHoldsEachShapeOfTests(t *testing.T) {
	for name, holding := range holdings {
		each := func(shapes []string, check func(record string)) {
			for _, shape := range shapes {
				for _, written := range []string{shape, quote(shape)} {
					record := fmt.Sprintf(holding, written)
					assert.Equal(t, name, read(t, record).Format, record)
					assert.Empty(t, read(t, record).Unused, record)
					check(record)
				}
			}
		}
		each(stdinShapes, func(record string) {
			assert.Equal(t, []jobs.Test{{Stdin: "1 2\n", ExpectedStdout: "3\n"}}, casesOf(t, record).List, record)
		})
		each(callShapes, func(record string) {
			assert.Equal(t, []jobs.Test{{Args: `[1,"a"]`, Expected: "[3,4]"}}, casesOf(t, record).List, record)
			assert.Equal(t, "f", casesOf(t, record).Function, record)
		})
		each(codeShapes, func(record string) {
			assert.Contains(t, read(t, record).Needs, "(2) == 2", record)
			assert.Equal(t, "f", read(t, record).Entry, record)
		})
	}
}

func TestTrainersRowsInTheirOtherSpellings(t *testing.T) {
	printed := `{'test_cases': [{'type': 'stdin_stdout', 'fn_name': None, 'input': 'é\xe9 \'\n', 'output': "it's"}], 'language': 'cpp'}`
	problem := read(t, `{"verification_info": `+quote(printed)+`}`)
	assert.Equal(t, []jobs.Test{{Stdin: "éé '\n", ExpectedStdout: "it's"}}, problem.Tests.(*judge.Cases).List)
	assert.Equal(t, "cpp", problem.Language)

	deepCoder := `{"tests": "[{\"input\": \"1\", \"output\": \"2\", \"testtype\": \"functional\"}]", "metadata": {"func_name": "g"}}`
	assert.Equal(t, "g", casesOf(t, deepCoder).Function)
	assert.Equal(t, "HumanEval", read(t, `{"reward_model": {"ground_truth": `+quote(examples["HumanEval"])+`}}`).Format)
	for _, name := range []string{"test", "test_code"} {
		problem := read(t, `{"solution": "x", "`+name+`": "def test_a():\n    q = Queue(3)\n    assert q.size() == 0"}`)
		assert.Equal(t, []any{kodCode, "Queue", 1}, []any{problem.Format, problem.Entry, len(problem.References)})
	}
}

func TestARowThatCannotBeScoredSaysWhyAndNamesTheNearestLayout(t *testing.T) {
	for record, says := range map[string]string{
		`{"reward_model": {"ground_truth": "42"}}`:                            "neither JSON nor Python that asserts",
		`{"reward_model": {"ground_truth": "{\"inputs\": [\"1\"], \"outp"}}`:  "neither JSON nor Python that asserts",
		`{"ground_truth": {"inputs": ["1"], "outputs": []}}`:                  "1 inputs and 0 outputs",
		`{"test_cases": [{"input": "1"}]}`:                                    "case 1 needs input and output",
		`{"test_cases": ["assert 1", 2]}`:                                     "mixes asserts",
		`{"tests": [{"input": "", "output": "", "testtype": "functional"}]}`:  "func_name",
		`{"ground_truth": "def check(f):\n    assert f()"}`:                   "never calls check",
		`{"test_code": "def f(): return 1\ndef test_f():\n    assert f()"}`:   "every sample would pass",
		`{"inputs": ["1"], "outputs": ["2"]}`:                                 "nearest is APPS",
		`{"verificaton_info": {"a": 1}}`:                                      "nearest is open-r1 verification_info",
		`{"data_source": "apps", "reward_models": 1}`:                         "nearest is verl",
		`{"text": "", "code": "", "tests_list": [1]}`:                         "nearest is MBPP",
		`{"reward_model": {"ground_truth": {"public_test_case": "[]"}}}`:      "nearest is LiveCodeBench",
		strings.Repeat(`{"ground_truth": `, 9) + "1" + strings.Repeat("}", 9): "nested too deeply",
	} {
		assert.Contains(t, refusal(t, record), says, record)
	}
}

func FuzzHeldTests(f *testing.F) {
	for _, shapes := range [][]string{stdinShapes, callShapes, codeShapes} {
		for _, shape := range shapes {
			f.Add(shape)
		}
	}
	f.Fuzz(func(t *testing.T, tests string) {
		for _, written := range []string{tests, quote(tests)} {
			for _, holding := range append([]string{`{"test_code": %s}`}, slices.Collect(maps.Values(holdings))...) {
				fields, err := dataset.Parse(fmt.Appendf(nil, holding, written))
				if err != nil {
					continue
				}
				if problem, err := Read(fields); err == nil {
					require.Positive(t, problem.Timeout)
					require.NotEmpty(t, problem.Tests.Jobs(judge.Code{Text: "x", Whole: true}, judge.Options{}))
				}
			}
		}
	})
}

func FuzzLiteralAsJSON(f *testing.F) {
	for _, seed := range []string{`{'a': [None, True, -1.5e3, "b\\"]}`, `['\U0001f600', '\`, `[Tru]`, `("a",)`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if written := literalAsJSON(text); written != nil {
			require.True(t, json.Valid(written))
		}
		var back []string
		require.NoError(t, json.Unmarshal(literalAsJSON(fmt.Sprintf("[%+q]", strings.ToValidUTF8(text, ""))), &back))
		require.Equal(t, []string{strings.ToValidUTF8(text, "")}, back)
	})
}

func TestOnlyListsOfOneAreAPPSsWrappers(t *testing.T) {
	accepted := func(outputs string) *[]jobs.Value {
		return casesOf(t, `{"input_output": {"fn_name": "f", "inputs": [[1], [2]], "outputs": `+outputs+`}}`).List[0].AlsoAccepted
	}
	assert.Equal(t, &[]jobs.Value{"[1,2]"}, accepted(`[[[1, 2]], [[]]]`))
	assert.Nil(t, accepted(`[[1, 2], [3, 4]]`))
	assert.Nil(t, accepted(`[[1], [3, 4]]`), "a result that happens to have one element")
}

func TestADataSetsInputHasTheLineEndsOfAContest(t *testing.T) {
	for record, stdin := range map[string]string{
		`{"input_output": {"inputs": ["a\r\nb"], "outputs": [""]}}`:       "a\nb\n",
		`{"input_output": {"inputs": [["a\r", "b"]], "outputs": [""]}}`:   "a\nb\n",
		`{"public_test_cases": [{"input": "a\r\nb", "output": ""}]}`:      "a\nb\n",
		`{"public_tests": {"input": ["a\r\nb"], "output": [""]}}`:         "a\nb\n",
		`{"official_tests": [{"input": "a\r\nb\r\n", "output": ""}]}`:     "a\nb\n",
		`{"tests": [{"stdin": "a\r\nb", "expected_stdout": "as a job"}]}`: "a\r\nb",
	} {
		assert.Equal(t, stdin, casesOf(t, record).List[0].Stdin, record)
	}
}

func TestAContestsProgramIsToldThatItIsOnAnOnlineJudge(t *testing.T) {
	cases := casesOf(t, examples["CodeContests"])
	for language, argument := range map[string]string{"cpp": "-DONLINE_JUDGE", "java": "-DONLINE_JUDGE=true", "rust": "ONLINE_JUDGE"} {
		job := cases.Jobs(judge.Code{Text: "ONLINE_JUDGE", Language: language}, judge.Options{})[0]
		assert.Contains(t, job.CompileArgs, argument)
	}
}

func TestIncompleteTestsAreNamed(t *testing.T) {
	const official = `{"official_tests": [{"input": "", "output": ""}], `
	whole := read(t, official+`"generated_tests": 0, "official_tests_complete": true, "testset_size": 1}`)
	assert.Equal(t, "open-r1 Codeforces", whole.Format)
	assert.Empty(t, append(whole.Caveats, whole.Unused...))
	assert.Len(t, read(t, official+`"generated_tests": 25, "official_tests_complete": false}`).Caveats, 2)
	assert.Len(t, casesOf(t, official+`"generated_tests": [{"input": "", "output": ""}]}`).List, 2)
	const several = `"question": "If there are many answers, print any of them."`
	assert.Contains(t, read(t, `{"input_output": {"inputs": [""], "outputs": [""]}, `+several+`}`).Caveats[0], "no checker")
	assert.Empty(t, read(t, official+`"generated_checker": "print(1)", `+several+`}`).Caveats)
}

func TestAProblemNamesItsRuntime(t *testing.T) {
	asksForCpp := read(t, `{"official_tests": [{"input": "", "output": ""}], "language": "cpp", "prompt": "Solve it."}`)
	assert.Equal(t, []string{cpp, languagesImage}, []string{asksForCpp.Language, asksForCpp.Runtime.Image})
	assert.Equal(t, contestRuntime, read(t, examples["LiveCodeBench"]).Runtime)
	assert.Equal(t, contestRuntime, read(t, examples["APPS"]).Runtime)
	assert.Equal(t, Runtime{Image: languagesImage}, read(t, examples["MultiPL-E"]).Runtime)
	assert.Zero(t, read(t, examples["HumanEval"]).Runtime)
	assert.Equal(t, Runtime{Imported: []string{"pandas", "yaml"}, Image: rewardsImage},
		read(t, `{"test_code": "import os, pandas as pd\nfrom yaml.x import y\nfrom solution import f\nassert f()"}`).Runtime)
}

func TestASmallLineThatUnpacksToMillionsOfCasesIsRefusedInLittleMemory(t *testing.T) {
	list := "[" + strings.Repeat("{},", 4_000_000) + "{}]"
	pickle := binary.LittleEndian.AppendUint32([]byte("\x80\x02X"), uint32(len(list)))
	record := `{"private_test_cases": "` + packed(append(pickle, list+"q\x00."...)) + `"}`
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	assert.Contains(t, refusal(t, record), "more than 100000")
	runtime.ReadMemStats(&after)
	// Decoding the cases would take over forty times their text. The race detector adds to what is left.
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8*len(list)))
}
