package eval

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/jobs"
)

// Outcome is what became of a sample.
type Outcome string

// The outcomes. All but Unscored are the sample's own doing.
const (
	Passed              Outcome = "passed"
	WrongAnswer         Outcome = "wrong_answer"
	RuntimeError        Outcome = "runtime_error"
	CompileFailed       Outcome = "compile_failed"
	ExitedEarly         Outcome = "exited_early"
	TimedOut            Outcome = "timed_out"
	OutOfMemory         Outcome = "out_of_memory"
	OutputLimitExceeded Outcome = "output_limit_exceeded"
	Unscored            Outcome = "unscored"
)

// Outcomes lists every outcome, in the order of a summary.
func Outcomes() []Outcome {
	return []Outcome{Passed, WrongAnswer, RuntimeError, CompileFailed, ExitedEarly, TimedOut, OutOfMemory, OutputLimitExceeded, Unscored}
}

// Bounds on the text of one verdict, in bytes.
const (
	longestMessage = 1000
	longestDetails = 4000
	longestExcerpt = 600
)

// Verdict is all that is kept of a sample's run.
type Verdict struct {
	Outcome Outcome `json:"outcome"`
	// Result is "passed", "timed out" or "failed: …", as in openai/human-eval,
	// or else "not scored: …".
	Result string  `json:"-"`
	RunMS  float64 `json:"run_ms"`
	// Details is a traceback, the compiler's message or the failed case.
	Details string `json:"details,omitempty"`
}

func (s *Sample) judge(result *jobs.Result) Verdict {
	var outcome Outcome
	message, details := result.Error, result.Stderr
	switch {
	case !result.Status.IsVerdict():
		why := fmt.Sprintf("not scored: %s: %s", result.Status, result.Error)
		return Verdict{Outcome: Unscored, Result: Clip(why, longestMessage)}
	case result.Status == jobs.CompileFailed:
		outcome, message = CompileFailed, "compilation error: "+cmp.Or(compilerError.FindString(details), message)
	case len(s.problem.cases) > 0:
		outcome, message, details = s.judgeCases(result)
	default:
		outcome, message = s.judgeTests(result)
	}
	verdict := Verdict{Outcome: outcome, RunMS: math.Round(100*result.Timing.RunMS) / 100, Details: Clip(details, longestDetails)}
	switch outcome {
	case Passed:
		verdict.Result, verdict.Details = "passed", ""
	case TimedOut:
		verdict.Result = "timed out"
	default:
		verdict.Result = "failed: " + Clip(message, longestMessage)
	}
	return verdict
}

var (
	compilerError = regexp.MustCompile(`(?m)\berror\b.*$`)
	cAssertion    = regexp.MustCompile("Assertion [`'].* failed")
)

// judgeTests passes a sample only on its harness's word and a clean exit.
func (s *Sample) judgeTests(result *jobs.Result) (Outcome, string) {
	said, message := s.token.Report(result.Stdout)
	switch outcome := Outcome(said); {
	case outcome == Passed && result.Status == jobs.Succeeded:
		return Passed, ""
	case slices.Contains([]Outcome{WrongAnswer, RuntimeError, CompileFailed, ExitedEarly}, outcome):
		return outcome, message
	case result.Status == jobs.Succeeded:
		return ExitedEarly, "the program exited before its tests ended"
	case result.Signal == "SIGABRT" && cAssertion.MatchString(result.Stderr):
		return WrongAnswer, cAssertion.FindString(result.Stderr)
	default:
		return breakdown(&result.Outcome)
	}
}

func (s *Sample) judgeCases(result *jobs.Result) (outcome Outcome, message, details string) {
	if result.Passed != nil && *result.Passed {
		return Passed, "", ""
	}
	// The job stops at its first failure.
	index := min(max(len(result.Tests), 1), len(s.problem.cases)) - 1
	test := s.problem.cases[index]
	if outcome, message = WrongAnswer, "wrong answer"; result.Status != jobs.Succeeded {
		outcome, message = breakdown(&result.Outcome)
	}
	place := fmt.Sprintf("case %d of %d", index+1, len(s.problem.cases))
	details = place
	for _, part := range [][2]string{
		{"stdin", test.Stdin}, {"expected", test.ExpectedStdout}, {"stdout", result.Stdout}, {"stderr", result.Stderr},
	} {
		details += fmt.Sprintf("\n--- %s\n%s", part[0], strings.TrimSuffix(Clip(part[1], longestExcerpt), "\n"))
	}
	return outcome, place + ": " + message, details
}

// breakdown describes a program that did not end well.
func breakdown(end *jobs.Outcome) (Outcome, string) {
	switch end.Status {
	case jobs.TimedOut:
		return TimedOut, ""
	case jobs.OutOfMemory:
		return OutOfMemory, "out of memory"
	case jobs.OutputLimitExceeded:
		return OutputLimitExceeded, "too much output"
	}
	how := "killed by " + end.Signal
	if end.Signal == "" && end.ExitCode != nil {
		how = fmt.Sprintf("exit code %d", *end.ExitCode)
	}
	stderr := strings.TrimSpace(end.Stderr)
	if last := stderr[strings.LastIndexByte(stderr, '\n')+1:]; last != "" {
		how += ": " + last
	}
	return RuntimeError, how
}

// Clip keeps the start and the end of a text, about size bytes in all.
func Clip(text string, size int) string {
	if len(text) <= size {
		return strings.Clone(text) // a short piece must not pin a long output
	}
	return strings.ToValidUTF8(text[:size/2]+" […] "+text[len(text)-size/2:], "")
}
