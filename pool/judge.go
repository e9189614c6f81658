package pool

import (
	"context"
	"fmt"

	"github.com/sandq/sandq/internal/text/compare"
	"github.com/sandq/sandq/jobs"
)

// Of each case that does not pass, the start of each stream is kept, until
// they add up to allExcerpts.
const (
	excerpt     = 2 << 10
	allExcerpts = 256 << 10
)

// judge gives a job's cases their verdicts, in order.
type judge struct {
	job    *jobs.Job
	result *jobs.Result
	// room is what is left of allExcerpts.
	room             int
	passed, finished bool
}

func newJudge(job *jobs.Job, result *jobs.Result) *judge {
	return &judge{job: job, result: result, room: allExcerpts, passed: true}
}

// next is the index of the first case without a verdict.
func (j *judge) next() int { return len(j.result.Tests) }

// record judges the next case. With an error, that has no verdict and the job is over.
func (j *judge) record(ctx context.Context, end *ending, err error) {
	result := j.result
	if err != nil {
		result.Outcome, j.finished = end.outcome, true
		return
	}
	verdict := j.verdict(end)
	j.room -= len(verdict.Stdout) + len(verdict.Stderr)
	result.Tests = append(result.Tests, verdict)

	if j.passed || (result.Status == jobs.Succeeded && verdict.Status != jobs.Succeeded) {
		result.Outcome, result.Error = end.outcome, ""
		if end.why != "" {
			result.Error = fmt.Sprintf("case %d: %s", len(result.Tests), end.why)
		}
	}
	j.passed = j.passed && verdict.Passed
	j.finished = j.next() == len(j.job.Tests) || (!j.passed && (j.job.StopOnFailure || ctx.Err() != nil))
}

func (j *judge) verdict(end *ending) jobs.TestResult {
	stdout, stderr := end.outcome.Output()
	verdict := jobs.TestResult{
		Outcome: end.outcome, RunMS: milliseconds(end.Wall),
		Usage: jobs.Usage{CPUMS: milliseconds(end.CPU), MaxRSSBytes: int64(end.MaxRSS)},
		Passed: end.outcome.Status == jobs.Succeeded && !end.outcome.Truncated &&
			compare.Matches(j.job.Compare, j.job.Tolerance, j.job.Tests[j.next()].ExpectedStdout, string(stdout)),
	}
	keep := min(excerpt, max(0, j.room))
	if verdict.Passed {
		keep = 0
	}
	verdict.SetOutput(startOf(stdout, keep), startOf(stderr, keep))
	verdict.Truncated = verdict.Truncated || (!verdict.Passed && max(len(stdout), len(stderr)) > keep)
	return verdict
}

func startOf(data []byte, size int) []byte {
	return append([]byte(nil), data[:min(size, len(data))]...)
}
