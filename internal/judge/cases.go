package judge

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/judge/checkers"
	"github.com/sandq/sandq/internal/judge/compare"
	"github.com/sandq/sandq/internal/language/pyvalue"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// A failed case keeps up to excerpt bytes of each stream, until the job's excerpts total allExcerpts.
const (
	excerpt     = 2 << 10
	allExcerpts = 256 << 10
)

// cases gives a job's cases their verdicts, in order. Output is judged outside the program's
// container, so the program never sees the expected answer.
type cases struct {
	*run
	values compare.Values
	// room is how much of allExcerpts is unused, and valueRoom how many more bytes of return values
	// the result may hold.
	room      int
	valueRoom limits.Bytes
	// cpu is what the cases have used of tests_timeout_seconds.
	cpu              time.Duration
	passed, finished bool
	// unjudged is true once a case had nothing to be compared with.
	unjudged bool
	// interrupted is the output of the last run of a case that got no verdict.
	interrupted jobs.Outcome
}

func (r *run) runCases(ctx context.Context) (err error) {
	s := &cases{
		run: r, values: compare.Values{How: r.job.Compare, Tolerance: r.job.Tolerance},
		room: allExcerpts, valueRoom: limits.MaxCollected, passed: true,
	}
	// advance judges some of the next cases, or none if it has learnt that it needs another container.
	var advance func(context.Context, Container) error
	switch {
	case r.job.Function != "":
		calls := newCaller(s)
		defer calls.keepPrinted()
		advance = calls.advance
	case r.interactor != nil:
		advance = (&interaction{cases: s}).advance
	default:
		advance = newSeries(s).advance
	}
	began := time.Now()
	for !s.finished && err == nil {
		err = r.exec.Do(ctx, Need{}, func(c Container) error { return advance(ctx, c) })
	}
	// A wrong program does not lose its verdict by being slow on the remaining cases as well. A job
	// that spent its time waiting has none, so that load does not lower its share of passed cases.
	if !s.passed && timeIsUp(ctx) && r.isMostOfTimeout(time.Since(began)-r.delayed) {
		err = nil
	}
	if err != nil {
		r.result.Outcome = s.interrupted
		return err
	}
	if !s.passed || !s.unjudged {
		r.result.Passed = new(s.passed)
	}
	return nil
}

// next is the index of the first case without a verdict.
func (s *cases) next() int { return len(s.result.Tests) }

// ownLimit is a case's run timeout, ignoring tests_timeout_seconds; zero means none.
func (r *run) ownLimit(index int) time.Duration {
	return cmp.Or(r.job.Tests[index].RunTimeoutSeconds, r.job.RunTimeoutSeconds).Duration()
}

// timeLeft is what remains of tests_timeout_seconds; zero means that the job sets no such limit.
func (s *cases) timeLeft() time.Duration {
	if total := s.job.TestsTimeoutSeconds.Duration(); total > 0 {
		return max(total-s.cpu, time.Microsecond)
	}
	return 0
}

// limit is the smaller of a case's own timeout and timeLeft; zero means no limit.
func (s *cases) limit(index int) time.Duration {
	own, left := s.ownLimit(index), s.timeLeft()
	if own == 0 || left == 0 {
		return max(own, left)
	}
	return min(own, left)
}

// hasOwnCap reports whether the case sets its output limit, or the job sets one below the sandbox's.
func (s *cases) hasOwnCap(index int) bool {
	return s.job.Tests[index].MaxOutputBytes > 0 || s.job.MaxOutputBytes < s.sandbox.Policy.MaxOutputBytes
}

// capture is for a case's output. A right answer passes though it comes with much debugging output.
func (s *cases) capture(index int) *capture {
	output := s.newCapture(s.outputCap(index))
	if !s.hasOwnCap(index) {
		output.log = limits.NewOutput(s.job.MaxOutputBytes, true)
	}
	return output
}

// outputCap is a case's output limit. Unless hasOwnCap, it is raised to fit a long expected answer.
func (s *cases) outputCap(index int) limits.Bytes {
	test, limit := &s.job.Tests[index], s.job.MaxOutputBytes
	switch {
	case s.hasOwnCap(index):
		return cmp.Or(test.MaxOutputBytes, limit)
	case s.job.ReturnValues:
		return max(limit, limits.MaxCollected)
	}
	for _, answer := range test.Answers() {
		limit = max(limit, 2*limits.Bytes(len(answer))+4*limits.KiB)
	}
	return limit
}

func (s *cases) step(index int) supervisor.Step {
	step := s.program
	step.OwnFolder, step.Stdin, step.RunLimit = true, []byte(s.job.Tests[index].Stdin), s.limit(index)
	step.Scrub = step.Scrub || (!step.Retain && index < len(s.job.Tests)-1)
	return step
}

// conclude classifies a run of the next case, and records it.
func (s *cases) conclude(ctx context.Context, c Container, end *ending) error {
	s.interrupted = end.outcome
	if err := s.classify(ctx, c, end); err != nil {
		return err
	}
	return s.record(ctx, c, end)
}

// record judges the next case, whose ending has its status, and adds it to the result. After an
// error the case has no verdict, and may be run again.
func (s *cases) record(ctx context.Context, c Container, end *ending) error {
	job, result, index := s.job, s.result, s.next()
	s.interrupted = end.outcome
	mark, err := s.mark(ctx, c, end)
	if err != nil {
		return err
	}
	judged := job.Function == "" || job.Checker != nil || len(job.Tests[index].Answers()) > 0
	switch size := limits.Bytes(len(end.returned)); {
	case !job.ReturnValues:
	case size <= s.valueRoom:
		s.valueRoom -= size
	case !s.passed || (judged && !mark.Passed): // large values must not take away a failure
		end.returned, end.outcome.Truncated = "", true
	default:
		const reason = "the values pass %v at case %d; send fewer cases in one job"
		return refuse("return_values", reason, limits.MaxCollected, index+1)
	}
	outOfTime := end.outcome.Status == jobs.TimedOut && s.limit(index) != s.ownLimit(index)
	if outOfTime {
		end.set(jobs.TimedOut, "stopped at tests_timeout_seconds, %v s", job.TestsTimeoutSeconds)
	}
	s.cpu += end.CPU
	s.interrupted = jobs.Outcome{}
	result.Tests = append(result.Tests, s.entry(end, mark))

	succeeded := end.outcome.Status == jobs.Succeeded
	if s.passed || (result.Status == jobs.Succeeded && !succeeded) || outOfTime {
		result.Outcome, result.Error = end.outcome, ""
		if end.why != "" {
			result.Error = fmt.Sprintf("case %d: %s", index+1, end.why)
		}
	}
	if succeeded && !judged {
		s.unjudged = true
	} else {
		s.passed = s.passed && mark.Passed
	}
	s.finished = s.next() == len(job.Tests) || outOfTime || (!s.passed && job.StopOnFailure) || s.keepsCrashing()
	return nil
}

// mark says whether the next case's output is right.
func (s *cases) mark(ctx context.Context, c Container, end *ending) (checkers.Verdict, error) {
	job := s.job
	test := &job.Tests[s.next()]
	switch {
	case end.verdict != nil:
		return *end.verdict, nil
	case end.outcome.Status != jobs.Succeeded || end.cut:
		return checkers.Verdict{Message: end.why}, nil
	case job.Function != "" && job.Checker != nil:
		shown := checkers.Case{Input: []byte(test.Args), Output: []byte(end.returned), Answer: []byte(test.Expected)}
		return s.check(ctx, c, shown)
	case job.Function != "":
		return checkers.Verdict{Passed: s.returnedAnAnswer(test, end.returned)}, nil
	}
	stdout, _ := end.outcome.Output()
	if job.Checker != nil {
		shown := checkers.Case{Input: []byte(test.Stdin), Output: stdout, Answer: []byte(test.ExpectedStdout)}
		return s.check(ctx, c, shown)
	}
	got := string(stdout)
	matches := func(answer string) bool { return compare.Matches(job.Compare, job.Tolerance, answer, got) }
	return checkers.Verdict{Passed: slices.ContainsFunc(test.Answers(), matches)}, nil
}

func (s *cases) returnedAnAnswer(test *jobs.Test, returned jobs.Value) bool {
	answers := test.Answers()
	// Identical text passes without parsing, unless it has a value that is unequal to itself or the
	// comparison checks more than equality.
	if how := s.values.How; how != jobs.CompareEvalPlus && how != jobs.CompareSets &&
		slices.Contains(answers, string(returned)) &&
		!strings.Contains(string(returned), `"$float"`) && !strings.Contains(string(returned), `"$object"`) {
		return true
	}
	if len(answers) == 0 || returned.TooLarge() { // no answer is that large
		return false
	}
	got, err := pyvalue.Parse(string(returned))
	return err == nil && slices.ContainsFunc(answers, func(answer string) bool {
		expected, err := pyvalue.Parse(answer)
		return err == nil && s.values.Matches(&expected, &got)
	})
}

// entry is a case's part of the result.
func (s *cases) entry(end *ending, mark checkers.Verdict) jobs.TestResult {
	entry := jobs.TestResult{
		Outcome: end.outcome, Passed: mark.Passed, Score: mark.Score, RunMS: milliseconds(end.Wall),
		Usage: jobs.Usage{CPUMS: milliseconds(end.CPU), MaxRSSBytes: int64(end.MaxRSS)},
	}
	keep := min(excerpt, max(0, s.room))
	if entry.Passed {
		keep = 0
	}
	stdout, stderr := end.outcome.Output()
	entry.SetOutput(slices.Clone(text.Prefix(stdout, keep)), slices.Clone(text.Prefix(stderr, keep)))
	entry.Truncated = entry.Truncated || (!entry.Passed && max(len(stdout), len(stderr)) > keep)
	entry.Message = excerptOf(mark.Message, keep)
	if s.job.ReturnValues {
		entry.Value = end.returned
	} else if len(end.returned) <= keep {
		entry.Value = end.returned
		s.room -= len(entry.Value)
	}
	s.room -= len(entry.Stdout) + len(entry.Stderr) + len(entry.Message)
	return entry
}
