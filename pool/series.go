package pool

import (
	"context"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// Cases go in a series only if they are this quick and small: otherwise the round trip that it
// saves is negligible.
const (
	quickCaseMS   = 100
	smallStdin    = 32 << 10
	longestSeries = 64
)

// series pipelines a job's next test cases to its container, to save a round trip for each. It is
// only an optimization: a case that it leaves without a verdict is then run on its own.
type series struct {
	run   *run
	judge *judge
	off   bool
}

func newSeries(r *run, judge *judge) *series {
	// A series may run a case twice and delays output, so it suits neither side effects nor live output.
	return &series{run: r, judge: judge, off: !r.sandbox.policy.Repeatable(&r.job) || r.program.Live}
}

// try runs the next cases as a series if that is worthwhile, and reports whether any got a verdict.
func (s *series) try(ctx context.Context) (ran bool, err error) {
	r, first := s.run, s.judge.next()
	if s.off || first == 0 || !r.reusable || ctx.Err() != nil {
		return false, nil
	}
	if last := &r.result.Tests[first-1]; last.Status != jobs.Succeeded || last.RunMS > quickCaseMS {
		return false, nil
	}
	steps, captures := s.steps(first)
	clean, broke := r.held.Container.RunSeries(ctx, steps, func(exit supervisor.Exit) bool {
		end := newEnding(exit, captures[s.judge.next()-first].output)
		err = s.judge.record(ctx, &end, r.account(ctx, &end))
		return !s.judge.finished
	})
	r.reusable, s.off = clean, broke != nil
	return s.judge.next() > first, err
}

func (s *series) steps(first int) (steps []supervisor.Step, captures []*capture) {
	r := s.run
	for i := first; i < min(first+longestSeries, len(r.job.Tests)) && len(r.job.Tests[i].Stdin) <= smallStdin; i++ {
		step, capture := r.caseStep(i), r.newCapture(r.outputCap(i))
		if !step.Scrub || len(step.Collect) > 0 || fitsIn(&step, r.held.Container.request.Budget) != nil {
			break
		}
		step.Output = capture.write
		steps, captures = append(steps, step), append(captures, capture)
	}
	return steps, captures
}
