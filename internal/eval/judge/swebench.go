package judge

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/jobs"
)

// SWEBench applies a sample, which is a patch, in the instance's own image and runs the repository's tests. The
// patched code runs in their process, so no verdict is isolated.
type SWEBench struct{ swebench.Instance }

// resolvedIn precedes the id of the image in which the gold patch passed, in what [SWEBench.Expected] returns.
const resolvedIn = "resolved in "

// Program implements [Tests].
func (*SWEBench) Program(code Code) string { return code.Text }

// Jobs implements [Tests].
func (s *SWEBench) Jobs(code Code, options Options) []jobs.Job {
	return []jobs.Job{{
		Image: s.Image, Command: s.Command(""), User: "0", Cwd: "/", MergeOutput: true,
		Files:             map[string]string{swebench.ScriptFile: s.Script("")},
		FilesBase64:       map[string][]byte{swebench.PatchFile: []byte(code.Text)},
		RunTimeoutSeconds: options.Timeout, MaxOutputBytes: options.OutputCeiling,
	}}
}

// Arm implements [Tests].
func (s *SWEBench) Arm(job *jobs.Job, _ Options) (seal string) {
	seal = "-" + rand.Text()
	job.Command, job.Files = s.Command(seal), map[string]string{swebench.ScriptFile: s.Script(seal)}
	return seal
}

// EmptyPatch is the verdict on one, which needs no job.
func EmptyPatch() Verdict {
	verdict := finding{outcome: WrongAnswer, message: "the patch is empty"}.verdict(&jobs.Result{})
	verdict.SWEBench = &swebench.Grade{Status: swebench.EmptyPatch}
	return verdict
}

// Verdict implements [Tests].
func (s *SWEBench) Verdict(result *jobs.Result, seal string, options Options) Verdict {
	grade := s.Grade(result.Stdout, seal)
	finished := result.Status == jobs.Succeeded || result.Status == jobs.Failed
	// The kernel may kill one process, and the tests pass all the same.
	stopped := !finished && (result.Status != jobs.OutOfMemory || grade.Status != swebench.Resolved)
	found := s.explain(&grade)
	if stopped {
		grade = swebench.Grade{Status: swebench.Unfinished, Log: grade.Log}
		found.outcome, found.message = breakdown(&result.Outcome)
	}
	verdict := found.verdict(result)
	goldImage, goldPassed := strings.CutPrefix(options.Expected, resolvedIn)
	switch {
	case result.Status == jobs.OutputLimitExceeded:
		verdict = NoVerdict("the log is longer than the sandbox's %v, where the benchmark has no limit; "+
			"raise its max_output_bytes", options.OutputCeiling)
	case finished && grade.Status == swebench.Unfinished:
		verdict = NoVerdict("%s: %s", grade.Why, lastPart(grade.Log, longestReason))
	case found.outcome != Passed && goldPassed && goldImage != result.Sandbox.Image:
		verdict = NoVerdict("the gold patch was tried in another image named %s; try it again with --fresh", s.Image)
	case grade.Status == swebench.Resolved || (grade.Status == swebench.Unresolved && options.AllCases):
		total := len(s.FailToPass) + len(s.PassToPass)
		verdict.Cases = shareOf(total-len(grade.FailToPass)-len(grade.PassToPass), total)
	}
	verdict.SWEBench = &grade
	return verdict
}

func (s *SWEBench) explain(grade *swebench.Grade) finding {
	details := lastPart(grade.Log, longestDetails)
	switch grade.Status {
	case swebench.Resolved:
		return finding{outcome: Passed}
	case swebench.NotApplied:
		return finding{CompileFailed, grade.Why, details}
	case swebench.Unresolved:
		return finding{WrongAnswer, fmt.Sprintf("%d of %d FAIL_TO_PASS and %d of %d PASS_TO_PASS tests do not pass: %s",
			len(grade.FailToPass), len(s.FailToPass), len(grade.PassToPass), len(s.PassToPass),
			slices.Concat(grade.FailToPass, grade.PassToPass)[0]), details}
	}
	return finding{RuntimeError, grade.Why, details}
}

func lastPart(text string, size int) string {
	return strings.ToValidUTF8(text[max(0, len(text)-size):], "")
}

// ReferenceJob implements [Referenced], for a row that has its gold patch.
func (s *SWEBench) ReferenceJob(options Options) jobs.Job {
	return s.Jobs(Code{Text: s.Patch}, options)[0]
}

// Expected says in which image the gold patch passed, or why it did not.
func (s *SWEBench) Expected(result *jobs.Result) (string, error) {
	if !result.Status.IsVerdict() {
		return "", fmt.Errorf("%s: %s", result.Status, result.Error)
	}
	if verdict := s.Verdict(result, "", Options{}); verdict.Outcome != Passed {
		return referenceFailed + cmp.Or(result.Error, strings.TrimPrefix(verdict.Reason, "not scored: ")), nil
	}
	return resolvedIn + result.Sandbox.Image, nil
}

// Reusable is false for a failure, whose cause may have passed.
func (*SWEBench) Reusable(expected string) bool { return strings.HasPrefix(expected, resolvedIn) }
