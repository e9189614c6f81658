package eval

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/testenv"
)

func TestProblemsLargerThanTheCacheStayOutOfMemory(t *testing.T) {
	testenv.Heavy(t, "150 MiB of problems")
	const count, each = 150, 1 << 20
	reader, writer := io.Pipe()
	go func() {
		for i := range count {
			_, _ = fmt.Fprintf(writer, `{"task_id": %d, "tests": [{"stdin": "%s", "output": "%[1]d"}]}`+"\n", i, strings.Repeat("x", each))
		}
		_ = writer.Close()
	}()
	problems, err := ReadProblems([]string{"-"}, reader, Selection{})
	require.NoError(t, err)
	defer problems.Close()
	for i, task := range problems.inOrder {
		problem, err := problems.load(task)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(i), problem.Tests.(*judge.Cases).List[0].ExpectedStdout)
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	assert.Less(t, memory.HeapAlloc, uint64(count*each/2))
}

func TestAListOfProgramsGivesARowForEach(t *testing.T) {
	rows := func(text string) (rows []string) {
		for _, sample := range samplesOf(t, problemsOf(t, mbppProblem), text) {
			require.NoError(t, sample.err)
			rows = append(rows, string(sample.row))
		}
		return rows
	}
	assert.Equal(t, []string{`{"question_id":12,"index":0,"graded":true,"code":"a"}`, `{"question_id":12,"index":1,"graded":false,"code":"b"}`},
		rows(`[{"question_id":12,"code_list":["a","b"],"graded_list":[true,false]}]`))
	assert.Equal(t, []string{`{"task_id":"Mbpp/12","solution":"a"}`}, rows(`{"date":"","eval":{"Mbpp/12":[{"solution":"a"}]}}`))
}

func TestASampleOfSeveralLanguagesTaskMustNameOne(t *testing.T) {
	problems := problemsOf(t, `{"name": "f", "language": "sh", "prompt": "f() {", "tests": "}"}
		{"name": "f", "language": "rb", "prompt": "def f", "tests": "f"}`)
	samples := samplesOf(t, problems, `{"name": "f", "language": "Ruby", "completion": ""}
		{"name": "f", "language": "sh", "completion": ""}
		{"name": "f", "completion": ""}`)
	assert.Equal(t, []string{"f (ruby)", "f (bash)"}, []string{samples[0].task.name(), samples[1].task.name()})
	assert.ErrorContains(t, samples[2].err, "several languages")
}

func TestFieldsThatMayJudgeAndAreNotUsedAreNamed(t *testing.T) {
	problems := problemsOf(t, `{"task_id": 1, "test_list": ["assert 1"], "challenge_test_list": ["assert 0"], "hidden_tests": [], "text": "Prose."}
		{"task_id": 2, "contest_id": 7, "input_format": "Prose.", "cpu_limit": 1, "tests": [{"stdin": "", "output": "", "Expected_Exit": 1}]}`)
	assert.ElementsMatch(t, []string{"challenge_test_list", "cpu_limit", "tests.Expected_Exit"}, problems.unused.first)
}

func TestThePairedIntervalIsAgrestiAndMinsAndCoversTheTruth(t *testing.T) {
	// Their formula, for 14 problems won, 4 lost and 82 tied: (10 ± 1.96·√(19 − 100/102)) / 102.
	differences := make([]float64, 100)
	for i := range 18 {
		differences[i] = map[bool]float64{true: 1, false: -1}[i < 14]
	}
	got := pairedInterval(differences)
	assert.InDeltaSlice(t, []float64{0.01647, 0.17961}, got[:], 1e-4)

	const trials, wins, losses = 2000, 0.15, 0.05
	random, covered := rand.New(rand.NewPCG(1, 2)), 0
	for range trials {
		for i := range differences {
			draw := random.Float64()
			differences[i] = map[bool]float64{true: 1}[draw < wins] - map[bool]float64{true: 1}[draw > 1-losses]
		}
		if got := pairedInterval(differences); got[0] <= wins-losses && wins-losses <= got[1] {
			covered++
		}
	}
	assert.InDelta(t, 0.95, float64(covered)/trials, 0.02)
}

func TestRowsWithNoIDAreFoundByNumberStatementOrTests(t *testing.T) {
	const first = `{"prompt": [{"role": "user", "content": "A"}], "reward_model": {"ground_truth": ["assert f(1)"]}`
	problems := problemsOf(t, first+"}\n"+first+`, "response": "again"}
		{"problem": "Say B.", "tests": {"inputs": [""], "outputs": ["B"]}}
		{"question": "C", "test_cases": ["assert f(2)"]}
		{"question": "C", "test_cases": ["assert f(3)"]}`)
	require.Len(t, problems.inOrder, 4)
	samples := samplesOf(t, problems, `{"task_id": 0, "code": ""}
		{"task_id": 1, "code": ""}
		{"prompt": "A", "code": ""}
		{"task_id": 2, "code": ""}
		{"tests": {"outputs":["B"],"inputs":[""]}, "code": ""}
		{"question": "C", "test_cases": ["assert f(3)"], "code": ""}
		{"question": "C", "code": ""}`)
	for i, want := range []int{0, 0, 0, 1, 1, 3} {
		require.NoError(t, samples[i].err, i)
		assert.Same(t, problems.inOrder[want], samples[i].task, i)
	}
	assert.ErrorContains(t, samples[6].err, "several problems")
}

func TestAGenerationThatStartsWithItsPromptDoesNotGetItTwice(t *testing.T) {
	problems := problemsOf(t, `{"task_id": "CPP/0", "prompt": "\nint f() {\n", "test": "int main() {}"}`)
	problem, err := problems.load(problems.inOrder[0])
	require.NoError(t, err)
	for _, generation := range []string{`  return 1; }`, `\nint f() {\n  return 1; }`, `int f() {\r\n  return 1; }`} {
		sample := samplesOf(t, problems, `{"task_id": "CPP/0", "generation": "`+generation+`"}`)[0]
		assert.Equal(t, "\nint f() {\n  return 1; }", sample.codeFor(problem, &Settings{}).Text)
	}
}
