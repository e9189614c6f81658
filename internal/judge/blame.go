package judge

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/judge/checkers"
	"github.com/sandq/sandq/internal/supervisor"
)

// A checker that is given no output is watched for twice as long as it first ran, within these bounds.
const shortestSilence, longestSilence = time.Second, 5 * time.Second

// checkerFailure is a checker's or an interactor's failure, and not its container's. A trainer masks a job that ends
// with one, so a program that causes one gets a wrong answer instead.
type checkerFailure struct {
	text string
	exit supervisor.Exit
}

func (f *checkerFailure) Error() string { return f.text }

func (f *checkerFailure) wrongAnswer() checkers.Verdict {
	return checkers.Verdict{Message: "on the program's output, " + f.text}
}

// check has the checker judge one case. A checker that fails on the expected answer too is broken.
func (s *cases) check(ctx context.Context, c Container, shown checkers.Case) (checkers.Verdict, error) {
	k := s.checker
	verdict, err := k.ask(ctx, c, checkers.Step(k.step, k.protocol, shown))
	failure, failed := errors.AsType[*checkerFailure](err)
	if !failed {
		return verdict, err
	}
	if len(shown.Answer) > 0 {
		if bytes.Equal(shown.Output, shown.Answer) {
			return verdict, failure
		}
		shown.Output = shown.Answer
		control, err := k.ask(ctx, c, checkers.Step(k.step, k.protocol, shown))
		if err != nil || control.Passed {
			return failure.wrongAnswer(), err
		}
	}
	shown.Output = nil
	step := checkers.Step(k.step, k.protocol, shown)
	checkers.OutputOnStdin(&step, k.protocol)
	return failure.wrongAnswer(), s.ownFailure(ctx, c, k, step, failure)
}

// ownFailure returns the failure unless the program is to blame for it. To learn that, it runs the step, which reads
// the program's output on stdin, without the program.
func (s *cases) ownFailure(
	ctx context.Context, c Container, k *checker, step supervisor.Step, failure *checkerFailure,
) error {
	first := &failure.exit
	switch {
	case !s.passed: // another run takes a while, and cannot save a job that has failed
		return nil
	case first.Wall >= k.step.RunLimit && first.Cause != supervisor.Exited && first.CPU < k.step.RunLimit/10:
		return failure // it slept, though it had all of its input
	}
	input := newPipe()
	defer input.close()
	step.Input, step.Live = input, true
	step.RunLimit = min(shortestSilence+2*first.Wall, longestSilence)
	admitted := first.Code == checkers.OwnFault
	if admitted { // that stands, unless it can judge a program that prints nothing
		input.close()
		step.RunLimit = k.step.RunLimit
	}
	_, err := k.ask(ctx, c, step)
	second, failed := errors.AsType[*checkerFailure](err)
	if !failed {
		return err
	}
	waited := second.exit.Cause == supervisor.RunLimitReached && second.exit.CPU < step.RunLimit*3/4
	if waited && !admitted {
		return nil
	}
	return failure
}
