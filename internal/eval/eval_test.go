package eval

import (
	"context"
	"errors"
	"math/big"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/jobs"
)

const mbppProblem = `{"task_id": 12, "code": "x = 1", "test_list": ["assert x"]}`

func problemsOf(t testing.TB, text string) *Problems {
	t.Helper()
	problems, err := ReadProblems([]string{records.Stdin}, strings.NewReader(text), Selection{})
	require.NoError(t, err)
	t.Cleanup(problems.Close)
	return problems
}

func samplesOf(t *testing.T, problems *Problems, text string) (samples []*Sample) {
	t.Helper()
	for sample, err := range problems.Samples(Source{Path: records.Stdin, Stdin: strings.NewReader(text)}) {
		require.NoError(t, err)
		samples = append(samples, sample)
	}
	return samples
}

func TestPassAtKEqualsItsDefinition(t *testing.T) {
	choose := func(n, k int) *big.Int { return new(big.Int).Binomial(int64(n), int64(k)) }
	for _, n := range []int{1, 7, 200} {
		for c := 0; c <= n; c += 1 + n/20 {
			for k := 1; k <= n; k += 1 + n/20 {
				allFail, _ := new(big.Rat).SetFrac(choose(n-c, k), choose(n, k)).Float64()
				require.InDelta(t, 1-allFail, PassAtK(n, c, k), 1e-12, "n=%d c=%d k=%d", n, c, k)
			}
		}
	}
}

func TestTheIntervalIsWilsonsForOneSampleAProblem(t *testing.T) {
	near := func(low, high float64, got [2]float64) { assert.InDeltaSlice(t, []float64{low, high}, got[:], 1e-4) }
	near(0.4902, 0.9433, Interval([]float64{1, 1, 1, 1, 1, 1, 1, 1, 0, 0}, 10))
	near(0, 0.2775, Interval(make([]float64, 10), 10))
	// Problems that barely differ are worth no more than their samples.
	near(0.4038, 0.5962, Interval([]float64{0.49, 0.51}, 100))
}

func TestALineOfResultsKeepsItsFormatAndTheSamplesOwnValues(t *testing.T) {
	sample := samplesOf(t, problemsOf(t, mbppProblem), `{
		"task_id": 12.0, "passed": true, "completion": "\u00e9 \ud83d <", "n": [1.10, 1E400, 123456789012345678901],
		"logp": -Infinity, "NaN": NaN, "sandq": 1, "result": "old", "Result": 1
	}`)[0]
	require.NoError(t, sample.err)
	verdict := judge.Verdict{Outcome: judge.WrongAnswer, Result: "failed: ", Reason: "why", RunMS: 1.5, Details: "trace"}
	line, err := resultLine(sample, verdict, false)
	require.NoError(t, err)
	const golden = `{"task_id":12.0,"completion":"\u00e9 \ud83d <","n":[1.10,1E400,123456789012345678901],"logp":-1e999,"NaN":null,"Result":1,` +
		`"result":"failed: ","passed":false,"sandq_eval":{"format":1,"outcome":"wrong_answer","run_ms":1.5,"reason":"why","details":"trace",` +
		`"isolated":false}}`
	assert.Zero(t, strings.Compare(golden, string(line)), "%s", line)
	again, err := readVerdict(line)
	require.NoError(t, err)
	assert.Equal(t, verdict, again)
}

func TestAProblemThatWouldGiveAWrongScoreIsUnusable(t *testing.T) {
	for says, problem := range map[string]string{
		"never calls check":        `{"task_id": "a", "test": "def check(f): assert f()"}`,
		"has no tests":             `{"task_id": "a", "test_list": []}`,
		`written in "zig"`:         `{"task_id": "a", "language": "zig", "test": "test {}"}`,
		"neither a function check": `{"task_id": "a", "entry_point": "f", "test": "def test_f(): assert f()"}`,
		"seconds or milliseconds":  `{"task_id": "a", "time_limit": 2000, "tests": [{"stdin": "", "output": ""}]}`,
		"known unit":               `{"task_id": "a", "memory_limit": "lots", "tests": [{"stdin": "", "output": ""}]}`,
		"must be a program":        `{"task_id": "a", "checker": "wcmp", "tests": [{"stdin": "", "output": ""}]}`,
		"canonical_solution":       `{"task_id": "a", "test_list": ["assert 1"], "plus_input": [[1]]}`,
		"2 inputs and 1 outputs":   `{"id": 1, "input_output": {"inputs": ["", ""], "outputs": [""]}}`,
		"no func_name":             `{"question_id": "a", "public_test_cases": [{"input": "1", "output": "1", "testtype": "functional"}]}`,
		"use files":                `{"name": "a", "input_file": "in.txt", "public_tests": [{"input": "", "output": ""}]}`,
		"case 1 needs":             `{"task_id": "a", "tests": [{"stdin": ""}]}`,
		"wrong type":               `{"task_id": "a", "tests": "assert 1"}`,
		"task_id must be":          `{"test_list": ["assert 1"]}`,
		"line 1 and line 3 give":   `{"task_id": "12", "test_list": ["assert 2"]}`,
	} {
		problems := problemsOf(t, mbppProblem+"\n"+mbppProblem+"\n"+problem+"\n"+`{"task_id": 13, "test_list": ["assert 1"]}`)
		require.Len(t, problems.unusable, 1, says)
		assert.Contains(t, problems.unusable[0], says)
	}
}

// broken is a fleet whose every job hits an error.
type broken struct {
	admit.Backend
	ids chan string
}

type failed struct{ admit.Pending }

func (broken) Policy(_ context.Context, name string) (jobs.Policy, error) {
	return jobs.DefaultPolicy(name), nil
}
func (broken) Slots(context.Context, string) (int, error)           { return 1, nil }
func (broken) Capacities(context.Context) (admit.Capacities, error) { return nil, nil }
func (broken) ReportBatch(context.Context, admit.Progress) (bool, error) {
	return false, errors.ErrUnsupported
}

func (b broken) Submit(_ context.Context, job jobs.Job, _ func(jobs.Chunk)) (admit.Pending, error) {
	b.ids <- job.ID
	return failed{}, nil
}

func (failed) Saved() {}
func (failed) Wait(context.Context) (jobs.Result, error) {
	return jobs.Unrun(&jobs.Job{}, jobs.Error, "the image is missing"), nil
}

func TestOurFaultIsRetriedUnderNewIDsAndThenLeavesNoScore(t *testing.T) {
	fleet, problems := broken{ids: make(chan string, 9)}, problemsOf(t, mbppProblem)
	tally, err := (&Evaluation{Backend: fleet, Problems: problems, Samples: problems.References()}).Run(t.Context())
	require.NoError(t, err)
	require.Len(t, fleet.ids, 3)
	assert.Len(t, map[string]bool{<-fleet.ids: true, <-fleet.ids: true, <-fleet.ids: true}, 3)
	assert.Contains(t, tally.Text([]int{1}), "pass@1    incomplete")
	assert.Equal(t, []string{"not scored: error: the image is missing"}, tally.Warnings(nil, false))
}

func FuzzAnyRecordGivesValidLines(f *testing.F) {
	for _, seed := range []string{
		mbppProblem, `{"task_id":12,"completion":"","a":NaN}`, `{}`, `[1]`, `{"a":`, `{"tests":1,`, "{\"\xff\":1}",
		`{"question_id":12,"code_list":["a",{"code":""},1],"graded_list":[1,2,3]}`, `{"eval":{"12":[{"solution":""}],"a":1}}`,
		`{"task_id":12,"messages":[{"role":"assistant","content":""}],"contest_date":"2024-01-01"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		problems, record := problemsOf(t, mbppProblem), dataset.Record{Record: records.Record{Line: 2, Data: data}}
		require.NoError(t, problems.add(new(record)))
		for sample := range problems.samplesOf(&record, &Source{Replies: true}) {
			line, err := resultLine(sample, judge.Verdict{Outcome: judge.Passed}, false)
			require.NoError(t, err)
			require.True(t, jsontext.Value(line).IsValid(dataset.Lenient))
			require.NotContains(t, string(line), "\n")
		}
	})
}

// heldBack is a fleet on which the second problem's reference solution ends only once a sample has been submitted.
type heldBack struct {
	broken
	sampleCame chan struct{}
	once       *sync.Once
}

type waiting struct {
	ended
	until <-chan struct{}
}

func (heldBack) Slots(context.Context, string) (int, error) { return 4, nil }

func (h heldBack) Submit(_ context.Context, job jobs.Job, _ func(jobs.Chunk)) (admit.Pending, error) {
	done := ended{result: jobs.Result{Outcome: jobs.Outcome{Status: jobs.Failed}, Metadata: job.Metadata}}
	switch reminder := noteOf(job.Metadata); {
	case reminder.Key != "":
		h.once.Do(func() { close(h.sampleCame) })
	case reminder.TaskID == "second":
		return waiting{done, h.sampleCame}, nil
	}
	return done, nil
}

func (w waiting) Wait(ctx context.Context) (jobs.Result, error) {
	select {
	case <-w.until:
		return w.result, nil
	case <-ctx.Done():
		return jobs.Result{}, ctx.Err()
	}
}

func TestASampleWaitsOnlyForItsOwnReferenceSolution(t *testing.T) {
	const rest = `, "code_prompt": "def f():\n", "canonical_solution": " pass", "test": "class TestCases: pass"}` + "\n"
	problems := problemsOf(t, `{"task_id": "first"`+rest+`{"task_id": "second"`+rest)
	require.True(t, problems.inOrder[1].runsReference)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	fleet := heldBack{sampleCame: make(chan struct{}), once: new(sync.Once)}
	tally, err := (&Evaluation{Backend: fleet, Problems: problems, Samples: problems.References()}).Run(ctx)
	require.NoError(t, err)
	assert.Equal(t, 2, tally.Samples)
}
