package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// runTests runs the program on each test case. Output is judged outside the program's container, so
// the program never sees the expected answer.
func (r *run) runTests(ctx context.Context) (err error) {
	judge := newJudge(r)
	series, calls := newSeries(r, judge), newCaller(r, judge)
	// Cases cannot be sent as a series if each must wait for a checker, or if its time limit
	// depends on what the earlier cases used.
	series.off = series.off || r.checker != nil || r.job.TestsTimeoutSeconds > 0
	for !judge.finished && err == nil {
		switch {
		case r.job.Function != "":
			err = calls.start(ctx)
		case r.interactor != nil:
			end, failure := r.converse(ctx, judge)
			err = judge.record(ctx, &end, failure)
		default:
			var ran bool
			if ran, err = series.try(ctx); err == nil && !ran {
				end, failure := r.runProgram(ctx, judge.caseStep(judge.next()), r.outputCap(judge.next()))
				err = judge.record(ctx, &end, failure)
			}
		}
	}
	if err == nil && (!judge.passed || !judge.unjudged) {
		r.result.Passed = &judge.passed
	}
	return err
}

func (r *run) caseStep(index int) supervisor.Step {
	step := r.program
	step.OwnFolder, step.Stdin, step.RunLimit = true, []byte(r.job.Tests[index].Stdin), r.ownLimit(index)
	step.Scrub = step.Scrub || (!step.Retain && index < len(r.job.Tests)-1)
	return step
}

// caseStep builds the step for the next case, with its limit cut to what is left of tests_timeout_seconds.
func (j *judge) caseStep(index int) supervisor.Step {
	step := j.run.caseStep(index)
	step.RunLimit = j.limit(index)
	return step
}

// ownLimit is a case's run timeout, ignoring tests_timeout_seconds; zero means none.
func (r *run) ownLimit(index int) time.Duration {
	return cmp.Or(r.job.Tests[index].RunTimeoutSeconds, r.job.RunTimeoutSeconds).Duration()
}

// outputCap is a case's output limit. It is raised to fit a long expected answer, unless the case
// sets its own limit or the job set one below the sandbox's.
func (r *run) outputCap(index int) limits.Bytes {
	test, limit := &r.job.Tests[index], r.job.MaxOutputBytes
	switch {
	case test.MaxOutputBytes > 0 || limit < r.sandbox.policy.MaxOutputBytes:
		return cmp.Or(test.MaxOutputBytes, limit)
	case r.job.ReturnValues:
		return max(limit, limits.MaxCollected)
	}
	for _, answer := range test.Answers() {
		limit = max(limit, 2*limits.Bytes(len(answer))+4*limits.KiB)
	}
	return limit
}
