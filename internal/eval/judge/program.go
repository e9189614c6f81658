package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/harness"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// harnessOutput holds a report and a traceback.
const harnessOutput = 32 * limits.KiB

// Program is tests that are appended to the sample, and run in its process.
type Program struct {
	Language string
	// Join puts a sample and the tests together.
	Join func(code Code) string
	// Classes, if any, are the unittest classes to run once the program has loaded.
	Classes []string
	// Reference, if set, is tried first. It is for tests that may need more than a
	// sandbox has, such as a network or a command.
	Reference *Code

	// Evidence is for a language with no harness: what stdout holds only if
	// the tests reached their end. Failure, if set, is what it must not hold.
	Evidence, Failure *regexp.Regexp
	CompileArgs       []string
}

// Program implements [Tests].
func (p *Program) Program(code Code) string { return p.Join(code) }

// Jobs implements [Tests].
func (p *Program) Jobs(code Code, options Options) []jobs.Job {
	job := jobs.Job{
		Language: p.Language, CompileArgs: p.CompileArgs,
		RunTimeoutSeconds: options.Timeout, MaxOutputBytes: min(harnessOutput, options.MaxOutput),
	}
	if len(p.Classes) > 0 {
		harness.WrapUnittest(&job, p.Join(code), p.Classes)
	} else {
		harness.Wrap(&job, p.Join(code))
	}
	return []jobs.Job{job}
}

// Arm implements [Tests].
func (p *Program) Arm(job *jobs.Job, _ Options) string {
	if p.Evidence != nil {
		return ""
	}
	return string(harness.Arm(job))
}

// Verdict implements [Tests].
func (p *Program) Verdict(result *jobs.Result, token string, options Options) Verdict {
	var found finding
	var cases *Share
	switch {
	case result.Status == jobs.CompileFailed:
		found = compileFailure(result)
	case p.Evidence != nil:
		found = p.byEvidence(result)
	default:
		found, cases = byReport(result, harness.Token(token))
	}
	if found.outcome == TimedOut {
		found.message = fmt.Sprintf("timed out after %v s", float64(options.Timeout))
	}
	verdict := found.verdict(result)
	if verdict.Cases = cases; cases == nil && options.AllCases {
		// Asserts end at the first failure, so together they are one case.
		if verdict.Cases = shareOf(0, 1); found.outcome == Passed {
			verdict.Cases = shareOf(1, 1)
		}
	}
	return verdict
}

const leftEarly = "the program exited before its tests ended"

var cAssertion = regexp.MustCompile("Assertion [`'].* failed")

// byReport passes a sample only on its harness's word and a clean exit.
func byReport(result *jobs.Result, token harness.Token) (found finding, cases *Share) {
	said, message := token.Report(result.Stdout)
	var passed, total int
	if _, err := fmt.Sscanf(said, "%s %d %d", &said, &passed, &total); err == nil {
		cases = shareOf(passed, total)
	}
	found = finding{Outcome(said), message, result.Stderr}
	switch {
	case found.outcome == Passed && result.Status == jobs.Succeeded:
	case slices.Contains([]Outcome{WrongAnswer, RuntimeError, CompileFailed, ExitedEarly}, found.outcome):
	case result.Status == jobs.Succeeded:
		found.outcome, found.message = ExitedEarly, leftEarly
	case result.Signal == "SIGABRT" && cAssertion.MatchString(result.Stderr):
		found.outcome, found.message = WrongAnswer, cAssertion.FindString(result.Stderr)
	default:
		found.outcome, found.message = breakdown(&result.Outcome)
	}
	return found, cases
}

// These know the words of the languages with no harness, and of their test libraries.
var (
	failedAssertion = regexp.MustCompile(`(?m)^.*(AssertionError|assertion .*failed|Test failed!|expected but was|expected:? .*(got|actual)|^expected: ).*$`)
	syntaxError     = regexp.MustCompile(`(?m)^.*(syntax error|SyntaxError|Parse error|expected.* near ).*$`)
	crash           = regexp.MustCompile(`(?m)^.*(Exception|Error\b|panic).*$`)
	// quotedSource is the line of code that Node shows above an error, with the caret below it.
	quotedSource = regexp.MustCompile(`(?m)^.*\n[ \t]*\^+$`)
)

func (p *Program) byEvidence(result *jobs.Result) finding {
	output := strings.TrimSpace(result.Stderr + "\n" + result.Stdout)
	found := finding{details: output}
	switch {
	case result.Status == jobs.Succeeded && p.Failure != nil && p.Failure.MatchString(result.Stdout):
		found.outcome, found.message = WrongAnswer, "it printed "+p.Failure.FindString(result.Stdout)
	case result.Status == jobs.Succeeded && p.Evidence.MatchString(result.Stdout):
		found.outcome = Passed
	case result.Status == jobs.Succeeded:
		found.outcome, found.message = ExitedEarly, leftEarly
	case result.Status != jobs.Failed:
		found.outcome, found.message = breakdown(&result.Outcome)
	default:
		found.outcome, found.message = whyItFailed(result, output)
	}
	return found
}

// whyItFailed tells a failed test from a syntax error or a crash, by what the program printed.
func whyItFailed(result *jobs.Result, output string) (Outcome, string) {
	switch output = quotedSource.ReplaceAllString(output, ""); {
	case failedAssertion.MatchString(output):
		return WrongAnswer, failedAssertion.FindString(output)
	case syntaxError.MatchString(output):
		return CompileFailed, syntaxError.FindString(output)
	case result.Stderr == "" && result.Signal == "" && !crash.MatchString(output): // as Bash's and Perl's tests fail
		return WrongAnswer, "a test failed"
	}
	outcome, message := breakdown(&result.Outcome)
	return outcome, cmp.Or(crash.FindString(output), message)
}
