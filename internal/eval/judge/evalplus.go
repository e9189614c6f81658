package judge

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/eval/harness"
	"github.com/sandq/sandq/jobs"
)

// EvalPlus's statuses.
const (
	StatusPass    = "pass"
	StatusFail    = "fail"
	StatusTimeout = "timeout"
)

// EvalPlus's rules.
const (
	// slowdown is how many times the reference's time a call may take.
	slowdown = 4
	// suiteSeconds limits all the calls of the base or the plus inputs.
	suiteSeconds      = 60
	floatTolerance    = 1e-6
	relativeTolerance = 1e-7
)

// glanceSeconds is how long a suite runs before its results so far are looked at.
// The container cannot stop at a wrong result, since it does not know the right
// ones, and a wrong sample is often a slow one too.
const glanceSeconds = 0.15

var suiteNames = [2]string{"base", "plus"}

// EvalPlus compares a function with a reference solution, on the base and the
// plus inputs. The container gets the inputs alone, and sends back a digest of
// each result; harness/evalplus.py describes the lines that it writes.
type EvalPlus struct {
	Entry, Reference string
	// Inputs has, for base and plus, each call's arguments as Python's JSON.
	Inputs [2][]string
	// Conversion and Rule name entries of the harness's tables.
	Conversion, Rule string
	Tolerance        float64
}

// Program implements [Tests].
func (e *EvalPlus) Program(code Code) string { return code.Text }

// Jobs implements [Tests].
func (e *EvalPlus) Jobs(code Code, options Options) []jobs.Job {
	job := e.job(code.Text, float64(options.Timeout), options.AllCases)
	// A changed reference must change the job, or an old verdict would be kept.
	job.Metadata, _ = json.Marshal(e.Reference)
	return []jobs.Job{job}
}

// ReferenceJob computes the expected values.
func (e *EvalPlus) ReferenceJob(Options) jobs.Job {
	job := e.job(e.Reference, suiteSeconds, false)
	job.Stdin = "null\n" + job.Stdin
	return job
}

func (e *EvalPlus) job(code string, callSeconds float64, allCases bool) jobs.Job {
	task, _ := json.Marshal(map[string]any{
		"code": code, "entry": e.Entry, "conversion": e.Conversion, "rule": e.Rule, "tolerance": e.Tolerance,
		"call_seconds": callSeconds, "suite_seconds": max(suiteSeconds, callSeconds), "all_cases": allCases,
	})
	return harness.EvalPlus(fmt.Sprintf("%s\n[%s]\n[%s]\n", task, strings.Join(e.Inputs[0], ","), strings.Join(e.Inputs[1], ",")))
}

// Expected returns the reference's values, or why it gave none.
func (e *EvalPlus) Expected(result *jobs.Result) (string, error) {
	if result.Status != jobs.Succeeded {
		return "", fmt.Errorf("%s: %s", result.Status, cmp.Or(result.Error, Clip(result.Stderr, longestExcerpt)))
	}
	for s, suite := range readSuites(result.Stdout) {
		for i, call := range suite.calls {
			if call.kind != returned || call.digest == noDigest {
				return "", fmt.Errorf("%s input %d: %s", suiteNames[s], i+1, call.text)
			}
		}
		if len(suite.calls) != len(e.Inputs[s]) {
			return "", fmt.Errorf("%s input %d: timed out", suiteNames[s], len(suite.calls)+1)
		}
	}
	return result.Stdout, nil
}

// Arm implements [Tests]. It tells the harness how long and how large results may be.
func (e *EvalPlus) Arm(job *jobs.Job, options Options) string {
	type allowance struct {
		Seconds     map[int]float64 `json:"seconds"`
		NumbersFrom int             `json:"numbers_from"`
		Bytes       int             `json:"bytes"`
		PauseAfter  float64         `json:"pause_after,omitempty"`
	}
	const perLine, perSuite = 160, 8192
	var allowances [2]allowance
	for s, suite := range readSuites(options.Expected) {
		allowed := allowance{Seconds: map[int]float64{}, NumbersFrom: len(suite.calls), Bytes: perSuite}
		for i, call := range suite.calls {
			if limit := slowdown * call.seconds; limit > float64(options.Timeout) {
				allowed.Seconds[i] = limit
			}
			if call.numbers != "" {
				allowed.NumbersFrom = min(allowed.NumbersFrom, i)
			}
			allowed.Bytes += perLine + len(call.numbers)
		}
		if options.Glance {
			allowed.PauseAfter = glanceSeconds
		}
		allowances[s] = allowed
	}
	line, _ := json.Marshal(allowances)
	job.Stdin = string(line) + "\n" + job.Stdin
	return ""
}

// Conclusive reports whether a glance has a verdict: no suite was paused with all its results right.
func (e *EvalPlus) Conclusive(result *jobs.Result, options Options) bool {
	if !strings.Contains(result.Stdout, paused+"\n") {
		return true
	}
	expected := readSuites(options.Expected)
	for s, got := range readSuites(result.Stdout) {
		if _, right := e.compare(s, expected[s], got, result); got.end == paused && right == len(got.calls) {
			return false
		}
	}
	return true
}

// Verdict implements [Tests].
func (e *EvalPlus) Verdict(result *jobs.Result, _ string, options Options) Verdict {
	if result.Status == jobs.TimedOut || result.Status == jobs.OutputLimitExceeded {
		// The harness keeps the benchmark's limits itself, so this one is the sandbox's.
		return NoVerdict("%s under the sandbox's own limits; raise its timeout_seconds or max_output_bytes", result.Status)
	}
	if !e.Conclusive(result, options) {
		return NoVerdict("the sample was paused before its tests ended")
	}
	expected, got := readSuites(options.Expected), readSuites(result.Stdout)
	first, passed := finding{outcome: Passed}, 0
	var statuses [2]string
	for s := range got {
		found, right := e.compare(s, expected[s], got[s], result)
		passed += right
		switch {
		case found.outcome == Passed:
			statuses[s] = StatusPass
		case got[s].end == outOfTime && right == len(got[s].calls):
			statuses[s] = StatusTimeout
		default:
			statuses[s] = StatusFail
		}
		if first.outcome == Passed {
			first = found
		}
	}
	verdict := first.verdict(result)
	verdict.Base, verdict.Plus = statuses[0], statuses[1]
	if options.AllCases || first.outcome == Passed {
		verdict.Cases = shareOf(passed, len(e.Inputs[0])+len(e.Inputs[1]))
	}
	return verdict
}

// compare finds a suite's first failure, and counts its right results.
func (e *EvalPlus) compare(s int, expected, got suite, result *jobs.Result) (found finding, right int) {
	wrong := -1
	for i, call := range got.calls[:min(len(got.calls), len(expected.calls))] {
		if e.matches(expected.calls[i], call) {
			right++
		} else if wrong < 0 {
			wrong = i
		}
	}
	if len(got.calls) > 0 && got.calls[0].kind == notLoaded {
		outcome := RuntimeError
		if got.calls[0].digest == string(CompileFailed) {
			outcome = CompileFailed
		}
		return finding{outcome: outcome, message: got.calls[0].text}, 0
	}
	var call call
	switch {
	case wrong >= 0:
		call = got.calls[wrong]
	case right == len(expected.calls):
		return finding{outcome: Passed}, right
	default:
		wrong = right
	}
	want := expected.calls[wrong].text
	switch {
	case call.kind == returned || call.kind == refused:
		found = finding{outcome: WrongAnswer, message: "returned " + call.text + ", expected " + want}
	case call.kind == raised:
		found = finding{outcome: RuntimeError, message: call.text}
	case call.kind == tooSlow || got.end == outOfTime:
		found = finding{outcome: TimedOut, message: cmp.Or(call.text, "the calls together took too long")}
	case call.kind == killed || result.Status == jobs.OutOfMemory:
		found = finding{outcome: OutOfMemory, message: "out of memory"}
	case call.kind == ended || result.Status == jobs.Succeeded:
		found = finding{outcome: ExitedEarly, message: cmp.Or(call.text, leftEarly)}
	default:
		found.outcome, found.message = breakdown(&result.Outcome)
	}
	place := fmt.Sprintf("%s input %d of %d", suiteNames[s], wrong+1, len(expected.calls))
	found.message = place + ": " + found.message
	found.details = sections(place, [2]string{"arguments", e.Inputs[s][wrong]}, [2]string{"expected", want}, [2]string{"got", call.text})
	return found, right
}

func (e *EvalPlus) matches(expected, got call) bool {
	if got.kind != returned {
		return got.kind == accepted && e.Rule != ""
	}
	if got.digest == expected.digest {
		return true
	}
	// The first word is the type, and the others are brackets or the bits of a number.
	want, have := strings.Fields(expected.numbers), strings.Fields(got.numbers)
	return len(want) > 1 && slices.EqualFunc(want, have, func(a, b string) bool {
		x, errX := strconv.ParseUint(a, 16, 64)
		y, errY := strconv.ParseUint(b, 16, 64)
		if a == b || errX != nil || errY != nil {
			return a == b
		}
		target := math.Float64frombits(x)
		allowed := cmp.Or(e.Tolerance, floatTolerance) + relativeTolerance*math.Abs(target)
		return !math.IsInf(target, 0) && math.Abs(math.Float64frombits(y)-target) <= allowed
	})
}
