package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/eval/harness"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/internal/judge/apart"
	"github.com/sandq/sandq/jobs"
)

// Python is tests that are Python code: a job's test_code.
type Python struct {
	// Prelude precedes the sample, and Setup the tests.
	Prelude, Setup string
	Tests          string
	// OffersNumpy imports NumPy for a sample that uses it, and for no other, since an image may lack it.
	OffersNumpy bool
	// Reference, if set, is tried first. It shows whether the tests can run apart
	// from a sample, and whether the sandbox has what they need.
	Reference *Code
}

// What [Python.Expected] returns.
const (
	passedApart        = "passed apart"
	passedInOneProcess = "passed in one process"
	referenceFailed    = "failed: "
)

var mentionsNumpy = regexp.MustCompile(`\b(np|numpy)\.`)

// Program implements [Tests].
func (p *Python) Program(code Code) string {
	if p.OffersNumpy && mentionsNumpy.MatchString(code.Text) {
		return source.Prepend("import numpy, numpy as np; "+p.Prelude, code.Text)
	}
	return source.Prepend(p.Prelude, code.Text)
}

// Jobs implements [Tests].
func (p *Python) Jobs(code Code, options Options) []jobs.Job {
	return []jobs.Job{{
		Language: harness.Python, TestCode: source.Prepend(p.Setup, p.Tests),
		Code:          cmp.Or(p.Program(code), "\n"), // an empty answer is a wrong one, not an invalid job
		StopOnFailure: !options.AllCases, RunTimeoutSeconds: options.Timeout,
		MaxOutputBytes: min(harnessOutput, options.MaxOutput),
	}}
}

// Arm implements [Tests].
func (p *Python) Arm(job *jobs.Job, options Options) string {
	if options.Expected == passedInOneProcess {
		job.TestIsolation = jobs.IsolationOff
	}
	return ""
}

// Verdict implements [Tests].
func (p *Python) Verdict(result *jobs.Result, _ string, options Options) Verdict {
	found, passed := finding{outcome: Passed}, 0
	var failed *jobs.TestResult
	for i := range result.Tests {
		if result.Tests[i].Passed {
			passed++
		} else if failed == nil {
			failed = &result.Tests[i]
		}
	}
	var reason string
	switch {
	case result.Passed != nil && *result.Passed:
	case failed == nil:
		found.outcome, found.message = breakdown(&result.Outcome)
	default:
		found, reason = explainTest(failed)
	}
	if found.outcome == TimedOut {
		found.message = fmt.Sprintf("timed out after %v s", float64(options.Timeout))
	}
	verdict := found.verdict(result)
	if reason != "" {
		verdict.Reason = Clip(strings.Join(strings.Fields(reason), " "), longestReason)
	}
	verdict.Isolated = result.Isolated != nil && *result.Isolated
	if options.AllCases || found.outcome == Passed {
		verdict.Cases = shareOf(passed, max(1, len(result.Tests)))
	}
	return verdict
}

var (
	exception   = regexp.MustCompile(`(?s)^(\w+)(?:: (.*))?$`)
	doesntParse = regexp.MustCompile(`^(Syntax|Indentation|Tab)Error$`)
	testName    = regexp.MustCompile(`\btest\w*(\[\d+\])*$`)
)

// explainTest gives a finding the words of openai/human-eval, and the reason more than those.
func explainTest(test *jobs.TestResult) (found finding, reason string) {
	if test.Status != jobs.Succeeded && test.Status != jobs.Failed {
		found.outcome, found.message = breakdown(&test.Outcome)
		return found, ""
	}
	found = finding{RuntimeError, test.Message, test.Stderr}
	parts := exception.FindStringSubmatch(test.Message)
	if parts == nil {
		if test.Message == apart.LeftEarly || test.Message == apart.NoTestRan || test.Message == apart.SkippedLate {
			found.outcome = ExitedEarly
		}
		return found, ""
	}
	found.message = strings.Replace(parts[2], "(solution.py, line", "(<string>, line", 1)
	switch {
	case test.Status == jobs.Succeeded:
		found.outcome = WrongAnswer
	case parts[1] == "SystemExit":
		found.outcome = ExitedEarly
	case test.Name == apart.LoadingTest && doesntParse.MatchString(parts[1]):
		found.outcome = CompileFailed
	}
	reason = test.Message
	if frame := lastFrame.FindStringSubmatch(test.Stderr); frame != nil && frame[1] != "" &&
		(found.outcome == WrongAnswer || parts[2] == "") {
		reason = Clip(reason, longestReason/3) + " at: " + Clip(frame[1], longestReason/3)
	}
	if name := testName.FindString(test.Name); name != "" && name != "tests" {
		reason = name + ": " + reason
	}
	if test.Got != "" {
		reason += "; got " + Clip(test.Got, longestReason/4)
		found.details += "got: " + test.Got + "\n"
	}
	return found, reason
}

// ReferenceJob implements [Referenced], for tests that have a Reference.
func (p *Python) ReferenceJob(options Options) jobs.Job {
	job := p.Jobs(*p.Reference, options)[0]
	job.TestIsolation = jobs.IsolationProbe
	return job
}

// Expected says how the reference passed, or why it did not.
func (p *Python) Expected(result *jobs.Result) (string, error) {
	if !result.Status.IsVerdict() {
		return "", fmt.Errorf("%s: %s", result.Status, result.Error)
	}
	switch verdict := p.Verdict(result, "", Options{}); {
	case verdict.Outcome == TimedOut:
		return referenceFailed + "timed out", nil
	case verdict.Outcome != Passed:
		return referenceFailed + verdict.Reason, nil
	case verdict.Isolated:
		return passedApart, nil
	}
	return passedInOneProcess, nil
}

// Reusable is false for a failure, whose cause may have passed.
func (*Python) Reusable(expected string) bool {
	return expected == passedApart || expected == passedInOneProcess
}

// ReferenceFailure returns why the problem's own solution failed its tests, if it was tried and did.
func (o *Options) ReferenceFailure() (reason string, failed bool) {
	return strings.CutPrefix(o.Expected, referenceFailed)
}

// ReferenceOf reports whether the problem's reference solution must run before any sample.
func ReferenceOf(tests Tests) (Referenced, bool) {
	if python, isPython := tests.(*Python); isPython && python.Reference == nil {
		return nil, false
	}
	if instance, isInstance := tests.(*SWEBench); isInstance && instance.Patch == "" {
		return nil, false
	}
	referenced, has := tests.(Referenced)
	return referenced, has
}
