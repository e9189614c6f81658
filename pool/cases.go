package pool

import (
	"context"
	"fmt"

	"github.com/sandq/sandq/internal/compare"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Of each case that does not pass, the start of each stream is kept, until
// they add up to allExcerpts.
const (
	excerpt     = 2 << 10
	allExcerpts = 256 << 10
)

// runTests runs the program on each case and judges it here, so that no
// expected output enters a container.
func (r *run) runTests(ctx context.Context) error {
	result, step := &r.result, r.program
	step.OwnFolder = true
	passed, room := true, allExcerpts
	for i, test := range r.job.Tests {
		step.Stdin = []byte(test.Stdin)
		step.Scrub = r.program.Scrub || (!step.Retain && i < len(r.job.Tests)-1)
		end, err := r.runProgram(ctx, step, r.outputCap(&test))
		if err != nil {
			result.Outcome = end.outcome
			return err
		}

		stdout, stderr := end.outcome.Output()
		verdict := jobs.TestResult{
			Outcome: end.outcome, RunMS: milliseconds(end.Wall),
			Usage: jobs.Usage{CPUMS: milliseconds(end.CPU), MaxRSSBytes: int64(end.MaxRSS)},
			Passed: end.outcome.Status == jobs.Succeeded && !end.outcome.Truncated &&
				compare.Matches(r.job.Compare, r.job.Tolerance, test.ExpectedStdout, string(stdout)),
		}
		keep := min(excerpt, max(0, room))
		if verdict.Passed {
			keep = 0
		}
		verdict.SetOutput(startOf(stdout, keep), startOf(stderr, keep))
		verdict.Truncated = verdict.Truncated || (!verdict.Passed && max(len(stdout), len(stderr)) > keep)
		room -= len(verdict.Stdout) + len(verdict.Stderr)
		result.Tests = append(result.Tests, verdict)

		if passed || (result.Status == jobs.Succeeded && verdict.Status != jobs.Succeeded) {
			result.Outcome, result.Error = end.outcome, ""
			if end.why != "" {
				result.Error = fmt.Sprintf("case %d: %s", i+1, end.why)
			}
		}
		passed = passed && verdict.Passed
		if !passed && (r.job.StopOnFailure || ctx.Err() != nil) {
			break
		}
	}
	result.Passed = &passed
	return nil
}

// outputCap lets a case print a long expected answer, unless the job chose a
// cap below the sandbox's.
func (r *run) outputCap(test *jobs.Test) limits.Bytes {
	if r.job.MaxOutputBytes < r.site.policy.MaxOutputBytes {
		return r.job.MaxOutputBytes
	}
	return max(r.job.MaxOutputBytes, 2*limits.Bytes(len(test.ExpectedStdout))+4*limits.KiB)
}

func startOf(data []byte, size int) []byte {
	return append([]byte(nil), data[:min(size, len(data))]...)
}
