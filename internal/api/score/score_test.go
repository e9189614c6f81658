package score

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/api/waiting"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const oneCase = `{"tests": [{"stdin": "1", "expected_stdout": "1"}]}`

// fake is a server whose fleet passes the programs that have the word "right".
type fake struct {
	t       *testing.T
	handler *Handler
	memory  *memory.Budget
	slots   atomic.Int64
	// before, if set, sees each job that has cases, and may change its result or refuse it.
	before func(context.Context, *jobs.Job, *jobs.Result) error
}

// withFake runs a test in virtual time.
func withFake(t *testing.T, test func(*testing.T, *fake)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{t: t, memory: memory.NewBudget(limits.MiB)}
		f.slots.Store(2)
		backlog := admit.NewBacklog(f, slog.New(slog.DiscardHandler))
		defer backlog.Close()
		requests := waiting.New(waiting.Config{Memory: f.memory, KeepAlive: waiting.KeepAliveSpaces})
		defer requests.Close()
		f.handler = New(requests, backlog)
		test(t, f)
	})
}

func (f *fake) Policy(_ context.Context, sandbox string) (jobs.Policy, error) {
	return jobs.DefaultPolicy(sandbox), nil
}

func (f *fake) Slots(context.Context, string) (int, error) { return int(f.slots.Load()), nil }

func (f *fake) Capacities(context.Context) (admit.Capacities, error) {
	return admit.Capacities{jobs.DefaultSandbox: {"worker": {Slots: int(f.slots.Load())}}}, nil
}

func (f *fake) ReportBatch(context.Context, admit.Progress) (bool, error) { return false, nil }

func (f *fake) Run(ctx context.Context, request admit.Request) (jobs.Result, error) {
	job := &request.Job
	result := jobs.Result{Outcome: jobs.Outcome{Status: jobs.Succeeded}, Started: true}
	if len(job.Tests) == 0 { // a question about the image
		result.Stdout = `{"minor": 11}`
		return result, nil
	}
	result.Passed = new(strings.Contains(job.Code, "right"))
	result.Tests = []jobs.TestResult{{Outcome: result.Outcome, Passed: *result.Passed}}
	if f.before != nil {
		if err := f.before(ctx, job, &result); err != nil {
			return jobs.Result{}, err
		}
	}
	return result, nil
}

func (f *fake) post(ctx context.Context, body string) (rewards []eval.Reward, _ error) {
	r, w := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
	if err := f.handler.Score(w, r, Call{Body: r.Body, Permit: func(string) error { return nil }}); err != nil {
		return nil, err
	}
	var response Response
	err := json.Unmarshal(w.Body.Bytes(), &response)
	return response.Results, err
}

// rewards has nil for no verdict.
func (f *fake) rewards(problem string, completions ...string) (rewards []any) {
	list, _ := json.Marshal(completions)
	results, err := f.post(f.t.Context(), fmt.Sprintf(`{"problem": %s, "completions": %s}`, problem, list))
	assert.NoError(f.t, err)
	for _, result := range results {
		if result.Reward == nil {
			rewards = append(rewards, nil)
		} else {
			rewards = append(rewards, *result.Reward)
		}
	}
	return rewards
}

func TestLoadDelaysARewardAndNeverLowersIt(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		f.slots.Store(0)
		time.AfterFunc(time.Hour, func() { f.slots.Store(1) })
		var tries atomic.Int64
		f.before = func(_ context.Context, _ *jobs.Job, result *jobs.Result) error {
			switch try := tries.Add(1); {
			case try < 10:
				return fleet.ErrQueueFull
			case try < 20:
				return fleet.ErrTenantLimit
			case try < 30:
				*result = jobs.Result{Outcome: jobs.Outcome{Status: jobs.Expired}}
			case try < 40:
				*result = jobs.Result{Outcome: jobs.Outcome{Status: jobs.Error}}
			case try == 40:
				result.Status = jobs.Lost
			}
			return nil
		}
		assert.Equal(t, []any{1.0, 0.0, 1.0}, f.rewards(oneCase, "right()", "wrong()", "```python\nright()\n```"))
	})
}

func TestOnlyASampleThatAloneBreaksItsContainerIsBlamedForIt(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		breaks := func(when func(job *jobs.Job) bool) {
			f.before = func(_ context.Context, job *jobs.Job, result *jobs.Result) error {
				if when(job) {
					result.Status = jobs.Error
				}
				return nil
			}
		}
		breaks(func(job *jobs.Job) bool { return strings.Contains(job.Code, "crash") })
		assert.Equal(t, []any{0.0, 1.0}, f.rewards(oneCase, "crash()", "right()"))

		breaks(func(*jobs.Job) bool { return true })
		assert.Equal(t, []any{nil, nil}, f.rewards(oneCase, "crash()", "right()"))

		var tries atomic.Int64
		breaks(func(*jobs.Job) bool { return tries.Add(1) <= 3 })
		assert.Equal(t, []any{1.0}, f.rewards(oneCase, "right()"), "the fault was ours, and has passed")
	})
}

func TestAProblemGetsItsJudgesRuntimeUnlessTheRequestChooses(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		const apps = `{"input_output": {"inputs": ["1"], "outputs": ["1"]}}`
		var ranIn string
		f.before = func(_ context.Context, job *jobs.Job, _ *jobs.Result) error {
			ranIn = job.Sandbox
			return nil
		}
		f.handler.Runtimes = func(name string) bool {
			time.Sleep(time.Hour)
			return name == "contests"
		}
		for members, want := range map[string]string{
			apps: "contests", oneCase: "default", apps + `, "sandbox": "default"`: "default",
			apps + `, "language": "cpp"`: "default", // its image cannot be built
		} {
			_, err := f.post(t.Context(), `{"completions": ["right()"], "problem": `+members+`}`)
			require.NoError(t, err)
			assert.Equal(t, want, ranIn, members)
		}
	})
}

func TestAGroupThatHangsDoesNotHoldUpTheNext(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		f.before = func(_ context.Context, job *jobs.Job, _ *jobs.Result) error {
			if strings.Contains(job.Code, "hang") {
				time.Sleep(10 * time.Second)
			}
			return nil
		}
		slow := make(chan []any)
		go func() { slow <- f.rewards(oneCase, slices.Repeat([]string{"hang()"}, 100)...) }()
		time.Sleep(time.Second)
		began := time.Now()
		assert.Len(t, f.rewards(oneCase, slices.Repeat([]string{"right()"}, 16)...), 16)
		assert.Less(t, time.Since(began), time.Minute)
		assert.Len(t, <-slow, 100)
	})
}

func TestGroupsThatWaitHoldNoneOfTheServersMemory(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		isFree := func() bool {
			all := memory.Share{Budget: f.memory}
			defer all.Shrink(0)
			return all.Reserve(t.Context(), limits.MiB, time.Second) == nil
		}
		f.slots.Store(0)
		large := fmt.Sprintf(`{"tests": [{"stdin": %q, "expected_stdout": "1"}]}`, strings.Repeat("x", 600_000))
		answers := make(chan []any)
		for range 6 {
			go func() { answers <- f.rewards(large, "right()", "wrong()") }()
		}
		synctest.Wait()
		assert.True(t, isFree())
		f.slots.Store(2)
		for range 6 {
			assert.Equal(t, []any{1.0, 0.0}, <-answers)
		}
		assert.True(t, isFree())
	})
}

func TestARetryTakesOverItsGroupAndAHangUpEndsIt(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		var runs, cancelled atomic.Int64
		f.before = func(ctx context.Context, _ *jobs.Job, _ *jobs.Result) error {
			runs.Add(1)
			if !fleet.Sleep(ctx, 20*time.Second) {
				cancelled.Add(1)
			}
			return ctx.Err()
		}
		hangUp := func() {
			ctx, stop := context.WithTimeout(t.Context(), time.Second)
			defer stop()
			_, err := f.post(ctx, `{"problem": `+oneCase+`, "completions": ["right()"]}`)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		hangUp()
		assert.Equal(t, []any{1.0}, f.rewards(oneCase, "right()"))
		assert.EqualValues(t, 1, runs.Load())
		hangUp()
		time.Sleep(10 * time.Second)
		assert.EqualValues(t, 1, cancelled.Load())
	})
}

func TestAMistakeIsRefusedByItsField(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		with := func(members string) string { return `{"problem": ` + oneCase + `, ` + members + `}` }
		for body, want := range map[string]string{
			`{`:                   "bad JSON",
			`[]`:                  "must be an object",
			`{"completions": []}`: "problem: must be an object",
			`{"problem": {"question": "?"}, "completions": []}`:                      "problem: ",
			with(`"partial": true`):                                                  "completions: is required",
			with(`"completions": "x"`):                                               "completions: must be a list",
			with(`"completions": ["x", 1]`):                                          "completions[1]: ",
			with(`"completions": [], "partial": 1`):                                  "partial: has the wrong type",
			with(`"completions": [], "partal": true`):                                `did you mean "partial"`,
			with(`"completions": ["x"], "run_timeout_seconds": 9999`):                "run_timeout_seconds: must be less",
			with(`"completions": ["x"], "memory_bytes": "1000GiB"`):                  "memory_bytes: is more",
			with(`"completions": [` + strings.Repeat(`"",`, maxCompletions) + `""]`): "completions: may have at most",
		} {
			_, err := f.post(t.Context(), body)
			_, refused := errors.AsType[*jobs.FieldError](err)
			assert.True(t, refused, "%.200s: %v", body, err)
			assert.ErrorContains(t, err, want)
		}
		rewards, err := f.post(t.Context(), "\uFEFF"+`{"problem": {"weight": NaN, `+oneCase[1:]+`, "completions": ["right('\ud83d')"]}`)
		require.NoError(t, err, "Python writes all of this")
		assert.Equal(t, new(true), rewards[0].Passed)
	})
}

func FuzzParse(f *testing.F) {
	f.Add(`{"problem": ` + oneCase + `, "completions": ["x", [{"role": "assistant", "content": "y"}]], "partial": true}`)
	f.Fuzz(func(t *testing.T, body string) {
		request, _, err := parse([]byte(body))
		if _, refused := errors.AsType[*jobs.FieldError](err); !refused {
			require.NoError(t, err)
			require.LessOrEqual(t, len(request.Completions), maxCompletions)
		}
	})
}
