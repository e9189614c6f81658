package judge

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/eval/swebench"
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
	return []Outcome{
		Passed, WrongAnswer, RuntimeError, CompileFailed, ExitedEarly,
		TimedOut, OutOfMemory, OutputLimitExceeded, Unscored,
	}
}

// Bounds on the text of one verdict, in bytes.
const (
	longestMessage = 1000
	longestReason  = 300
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
	CPUMS  float64 `json:"cpu_ms,omitempty"`
	// Reason is one line on why the sample did not pass.
	Reason string `json:"reason,omitempty"`
	// Details is a traceback, the compiler's message or the failed case.
	Details string `json:"details,omitempty"`
	// Isolated is true if the sample could not reach its tests.
	Isolated bool `json:"isolated"`
	// Runs is set for a sample that ran several times: how many of them passed.
	Runs *Share `json:"runs,omitempty"`
	// Cases is set if every case was tried.
	Cases *Share `json:"cases,omitempty"`
	// Base and Plus are EvalPlus's statuses.
	Base string `json:"base_status,omitempty"`
	Plus string `json:"plus_status,omitempty"`
	// SWEBench is set for a patch whose job has run, or that is empty.
	SWEBench *swebench.Grade `json:"swebench,omitempty"`
}

// WithoutLog is for keeping a verdict, since a log may be large.
func (v Verdict) WithoutLog() Verdict {
	if v.SWEBench != nil {
		v.SWEBench = new(*v.SWEBench)
		v.SWEBench.Log = ""
	}
	return v
}

// Share counts the cases that a sample passed.
type Share struct {
	Passed int     `json:"passed"`
	Total  int     `json:"total"`
	Share  float64 `json:"share"`
}

func shareOf(passed, total int) *Share {
	return &Share{Passed: passed, Total: total, Share: float64(passed) / float64(max(total, 1))}
}

// NoVerdict is for a sample that could not be judged.
func NoVerdict(format string, args ...any) Verdict {
	why := Clip("not scored: "+fmt.Sprintf(format, args...), longestMessage)
	return Verdict{Outcome: Unscored, Result: why}.Explained()
}

// finding is what the tests make of a result.
type finding struct {
	outcome          Outcome
	message, details string
}

func (f finding) verdict(result *jobs.Result) Verdict {
	round := func(ms float64) float64 { return math.Round(100*ms) / 100 }
	verdict := Verdict{
		Outcome: f.outcome, Details: Clip(f.details, longestDetails),
		RunMS: round(result.Timing.RunMS), CPUMS: round(result.Usage.CPUMS),
	}
	switch f.outcome {
	case Passed:
		verdict.Result, verdict.Details = "passed", ""
	case TimedOut:
		verdict.Result, verdict.Reason = "timed out", f.message
	default:
		verdict.Result = "failed: " + Clip(f.message, longestMessage)
	}
	return verdict.Explained()
}

// lastFrame matches the end of a Python traceback: the line of source, and the exception.
var lastFrame = regexp.MustCompile(`(?s)^Traceback .*\n  File [^\n]*\n(?: +([^\n]*)\n)?(?: [^\n]*\n)*(\S[^\n]*)`)

// Explained fills in a missing Reason. Result alone will not do: it has the
// words of openai/human-eval, which for a failed assert are none.
func (v Verdict) Explained() Verdict {
	if v.Outcome == Passed || v.Reason != "" {
		return v
	}
	reason := strings.TrimPrefix(v.Result, "failed: ")
	if frame := lastFrame.FindStringSubmatch(v.Details); frame != nil && v.Outcome != TimedOut {
		if reason = frame[2]; frame[1] != "" && (v.Outcome == WrongAnswer || !strings.Contains(reason, ":")) {
			reason += " at: " + frame[1]
		}
	}
	v.Reason = Clip(strings.Join(strings.Fields(cmp.Or(reason, string(v.Outcome))), " "), longestReason)
	return v
}

var compilerError = regexp.MustCompile(`(?m)\berror\b.*$|^\S+\.go:\d+:.*$`)

func compileFailure(result *jobs.Result) finding {
	said := cmp.Or(result.Stderr, result.Stdout) // tsc complains on stdout
	return finding{CompileFailed, "compilation error: " + cmp.Or(compilerError.FindString(said), result.Error), said}
}

// breakdown describes a program that did not end well.
func breakdown(end *jobs.Outcome) (Outcome, string) {
	switch end.Status {
	case jobs.TimedOut:
		return TimedOut, "timed out"
	case jobs.OutOfMemory:
		return OutOfMemory, "out of memory"
	case jobs.OutputLimitExceeded:
		return OutputLimitExceeded, "too much output"
	}
	how := "failed"
	if end.Signal != "" {
		how = "killed by " + end.Signal
	} else if end.ExitCode != nil {
		how = fmt.Sprintf("exit code %d", *end.ExitCode)
	}
	stderr := strings.TrimSpace(end.Stderr)
	if last := stderr[strings.LastIndexByte(stderr, '\n')+1:]; last != "" {
		how += ": " + last
	}
	return RuntimeError, how
}

// sections lays out the named texts of a failed case.
func sections(place string, parts ...[2]string) string {
	for _, part := range parts {
		place += fmt.Sprintf("\n--- %s\n%s", part[0], strings.TrimSuffix(Clip(part[1], longestExcerpt), "\n"))
	}
	return place
}

// Clip keeps the start and the end of a text, about size bytes in all.
func Clip(text string, size int) string {
	if len(text) <= size {
		return strings.Clone(text) // a short piece must not pin a long output
	}
	return strings.ToValidUTF8(text[:size/2]+" […] "+text[len(text)-size/2:], "")
}
