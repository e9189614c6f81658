package judge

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

// series runs the cases of a program that reads stdin. It pipelines them where it can, to save a
// round trip for each.
type series struct {
	*cases
	// singly is true if each case must be run on its own.
	singly bool
}

func newSeries(s *cases) *series {
	// A series may run a case twice and delays output, so it suits neither side effects nor live
	// output. Nor can its cases wait for a checker, or have limits that depend on the earlier ones.
	singly := !s.repeatable() || s.program.Live || s.checker != nil || s.job.TestsTimeoutSeconds > 0
	return &series{cases: s, singly: singly}
}

func (s *series) advance(ctx context.Context, c Container) (err error) {
	first := s.next()
	if steps, captures := s.pipelined(c); len(steps) > 0 {
		broke := c.RunSeries(ctx, steps, func(exit Exit) bool {
			s.countTime(&exit)
			end := captures[s.next()-first].ending(exit)
			err = s.conclude(ctx, c, &end)
			return err == nil && !s.finished
		})
		// Any of the cases may have broken the container. Running each alone will show which.
		s.singly = broke != nil
		if s.singly || err != nil || s.next() > first {
			return err
		}
	}
	end, err := s.runStep(ctx, c, s.step(first), s.capture(first))
	if err != nil {
		s.interrupted = end.outcome
		return err
	}
	return s.conclude(ctx, c, &end)
}

// pipelined returns the next steps that are worth sending together, if any are.
func (s *series) pipelined(c Container) (steps []supervisor.Step, captures []*capture) {
	first, tests := s.next(), s.job.Tests
	if s.singly || first == 0 {
		return nil, nil
	}
	if last := &s.result.Tests[first-1]; last.Status != jobs.Succeeded || last.RunMS > quickCaseMS {
		return nil, nil
	}
	budget := c.Info().Budget
	for i := first; i < min(first+longestSeries, len(tests)) && len(tests[i].Stdin) <= smallStdin; i++ {
		step, capture := s.step(i), s.capture(i)
		if !step.Scrub || fitsIn(&step, budget) != nil {
			break
		}
		step.Output = capture.write
		steps, captures = append(steps, step), append(captures, capture)
	}
	return steps, captures
}
