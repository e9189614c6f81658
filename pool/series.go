package pool

import (
	"context"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// A round trip counts only beside cases that are this quick and small.
const (
	quickCaseMS   = 100
	smallStdin    = 32 << 10
	longestSeries = 64
)

// series sends a job's next cases to its container together. It is only ever a
// short cut: a case that it leaves without a verdict is then run alone.
type series struct {
	run   *run
	judge *judge
	off   bool
}

func newSeries(r *run, judge *judge) *series {
	// A series may run a case twice, and holds output back.
	return &series{run: r, judge: judge, off: !r.site.policy.Repeatable(&r.job) || r.program.Live}
}

// try reports whether it gave any case a verdict.
func (s *series) try(ctx context.Context) (ran bool, err error) {
	r, first := s.run, s.judge.next()
	if s.off || first == 0 || !r.reusable || ctx.Err() != nil {
		return false, nil
	}
	if last := &r.result.Tests[first-1]; last.Status != jobs.Succeeded || last.RunMS > quickCaseMS {
		return false, nil
	}
	steps, captures := s.steps(first)
	clean, broke := r.lease.Container.RunSeries(ctx, steps, func(exit supervisor.Exit) bool {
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
		if !step.Scrub || len(step.Collect) > 0 || fitsIn(&step, r.lease.Container.request.Budget) != nil {
			break
		}
		step.Output = capture.write
		steps, captures = append(steps, step), append(captures, capture)
	}
	return steps, captures
}
