package pool

import (
	"context"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// runTests runs the program on each case and judges it here, so that no
// expected output enters a container.
func (r *run) runTests(ctx context.Context) error {
	judge := newJudge(&r.job, &r.result)
	series := newSeries(r, judge)
	for !judge.finished {
		next := judge.next()
		ran, err := series.try(ctx)
		if err == nil && !ran {
			var end ending
			end, err = r.runProgram(ctx, r.caseStep(next), r.outputCap(next))
			judge.record(ctx, &end, err)
		}
		if err != nil {
			return err
		}
	}
	r.result.Passed = &judge.passed
	return nil
}

func (r *run) caseStep(index int) supervisor.Step {
	step := r.program
	step.OwnFolder, step.Stdin = true, []byte(r.job.Tests[index].Stdin)
	step.Scrub = step.Scrub || (!step.Retain && index < len(r.job.Tests)-1)
	return step
}

// outputCap lets a case print a long expected answer, unless the job chose a
// cap below the sandbox's.
func (r *run) outputCap(index int) limits.Bytes {
	if r.job.MaxOutputBytes < r.site.policy.MaxOutputBytes {
		return r.job.MaxOutputBytes
	}
	return max(r.job.MaxOutputBytes, 2*limits.Bytes(len(r.job.Tests[index].ExpectedStdout))+4*limits.KiB)
}
