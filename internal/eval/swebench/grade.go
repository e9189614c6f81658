package swebench

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Status is what came of a prediction.
type Status string

// The statuses. The harness writes a report for the first three, and counts NotApplied and Unfinished as errors.
const (
	Resolved   Status = "resolved"
	Unresolved Status = "unresolved"
	InvalidLog Status = "invalid_log"
	EmptyPatch Status = "empty_patch"
	NotApplied Status = "not_applied"
	Unfinished Status = "unfinished"
)

// Grade is what the reports need of a prediction.
type Grade struct {
	Status Status `json:"status"`
	// These list the tests of each group that did not do as they should.
	FailToPass []string `json:"fail_to_pass_failures,omitempty"`
	PassToPass []string `json:"pass_to_pass_failures,omitempty"`
	// Why explains any status but the first two.
	Why string `json:"-"`
	// Log is the output of eval_script or, if that did not start, of applying the patch.
	Log string `json:"-"`
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Grade judges all the output of [Instance.Command].
func (i *Instance) Grade(output, seal string) Grade {
	_, log, started := strings.Cut(output, applied+seal+"\n")
	if !started {
		if log, _, refused := strings.Cut(output, applyFailed+seal+"\n"); refused {
			return Grade{Status: NotApplied, Why: "the patch does not apply", Log: log}
		}
		return Grade{Status: Unfinished, Why: "the run ended before the patch was applied", Log: output}
	}
	grade := Grade{Status: InvalidLog}
	found, fault := i.read(newlines.Replace(log), seal)
	if fault == "" {
		grade = i.Compare(found)
	}
	grade.Why, grade.Log = fault, strings.ReplaceAll(log, seal, "")
	return grade
}

var leadingNumber = regexp.MustCompile(`^\s*(-?\d+)`)

// read returns what the log says of the tests, or why it is invalid. The patch is shown before they start, so that
// part is never parsed.
func (i *Instance) read(log, seal string) (found Statuses, fault string) {
	_, fromStart, started := strings.Cut(log, testsStart+seal)
	for _, marker := range faults {
		if strings.Contains(log, marker+seal) || strings.Contains(fromStart, marker) {
			return nil, fmt.Sprintf("the log says %q", marker)
		}
	}
	tests, _, ended := strings.Cut(fromStart, testsEnd+seal)
	if !started || !ended {
		return nil, "eval_script did not reach the end of its tests"
	}
	if found = i.Parser(tests); len(found) == 0 {
		found = i.Parser(fromStart)
	}
	if len(found) == 0 {
		return nil, "the log has no test's result"
	}
	_, afterMarker, _ := strings.Cut(fromStart, exitCode+seal+":")
	code := leadingNumber.FindStringSubmatch(afterMarker)
	isFailure := func(status string) bool { return status == failed || status == errored }
	if code != nil && code[1] != "0" && !slices.ContainsFunc(slices.Collect(maps.Values(found)), isFailure) {
		return nil, "the tests exited with " + code[1] + ", yet the log has no failure"
	}
	return found, ""
}

// Compare holds what a parser found against the row's lists.
func (i *Instance) Compare(found Statuses) Grade {
	failures := func(tests []string, accepted ...string) (names []string) {
		for _, name := range tests {
			fails := found[name] == failed
			if !i.FailOnly {
				fails = !slices.Contains(accepted, found.of(name))
			}
			if fails {
				names = append(names, name)
			}
		}
		return names
	}
	grade := Grade{
		Status:     Unresolved,
		FailToPass: failures(i.FailToPass, passed, expectedFailure),
		PassToPass: failures(i.PassToPass, passed, expectedFailure, skipped),
	}
	if len(grade.FailToPass)+len(grade.PassToPass) == 0 {
		grade.Status = Resolved
	}
	return grade
}

// of also takes a name that a row has cut short inside its parameters. That stands for every test that starts so,
// and has no status if some of them passed and others did not.
func (s Statuses) of(name string) string {
	if status, exact := s[name]; exact || strings.Count(name, "[") <= strings.Count(name, "]") {
		return status
	}
	seen := map[string]bool{}
	for whole, status := range s {
		if status == expectedFailure {
			status = passed
		}
		if strings.HasPrefix(whole, name) {
			seen[status] = true
		}
	}
	if len(seen) != 1 {
		return ""
	}
	return slices.Collect(maps.Keys(seen))[0]
}
