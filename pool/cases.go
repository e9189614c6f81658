package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// runTests runs the program on each case and judges it here, so that no
// expected output enters its container.
func (r *run) runTests(ctx context.Context) (err error) {
	judge := newJudge(r)
	series, calls := newSeries(r, judge), newCaller(r, judge)
	// A series would wait for the checker, and fixes its cases' limits in advance.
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

// caseStep is the step of a case that is the next to run.
func (j *judge) caseStep(index int) supervisor.Step {
	step := j.run.caseStep(index)
	step.RunLimit = j.limit(index)
	return step
}

// ownLimit is a case's run timeout; zero means none.
func (r *run) ownLimit(index int) time.Duration {
	return cmp.Or(r.job.Tests[index].RunTimeoutSeconds, r.job.RunTimeoutSeconds).Duration()
}

// outputCap lets a case print a long expected answer, unless it has a cap of
// its own or the job chose one below the sandbox's.
func (r *run) outputCap(index int) limits.Bytes {
	test, limit := &r.job.Tests[index], r.job.MaxOutputBytes
	switch {
	case test.MaxOutputBytes > 0 || limit < r.site.policy.MaxOutputBytes:
		return cmp.Or(test.MaxOutputBytes, limit)
	case r.job.ReturnValues:
		return max(limit, limits.MaxCollected)
	}
	for _, answer := range test.Answers() {
		limit = max(limit, 2*limits.Bytes(len(answer))+4*limits.KiB)
	}
	return limit
}
