package judge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/judge/checkers"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// conversationMultiples scale the wall-clock limit of an interactive case. Time spent blocked on
// the interactor is not the program's fault, so its run timeout applies to CPU time, and it is
// killed only after a multiple of that timeout plus conversationGrace. If it was still waiting for
// the interactor then, the case is run again with the next multiple.
var conversationMultiples = []time.Duration{2, 6, 30}

const (
	conversationGrace = time.Second
	// exitDelay is how long the report of the interactor's exit may take to reach the worker.
	exitDelay = 200 * time.Millisecond
)

// interaction runs the cases of a job with an interactor.
type interaction struct {
	*cases
	// extensions counts how often the next case has been given more time.
	extensions int
	// doubted is true once it has been given more on the weak evidence of interactorsTurn.
	doubted bool
}

// conversation is one case's run of a program and its interactor.
type conversation struct {
	program    ending
	interactor supervisor.Exit
	// verdict is the interactor's, unless failure says why it gave none.
	verdict checkers.Verdict
	failure error
	// programsTime is how long the interactor waited for the program's messages.
	programsTime time.Duration
	// interactorFirst is true if the interactor had ended when the program did.
	interactorFirst bool
	// keptWaiting is true if, when the program ended, the two had recently exchanged data or the
	// interactor was busy.
	keptWaiting bool
	// interactorsTurn is true if the program wrote last, or the interactor wrote after it ended.
	// This is weaker evidence than keptWaiting: the program may have sent only part of a message.
	interactorsTurn bool
}

// dawdled reports whether nearly all of the conversation was spent waiting for the program.
func (talk *conversation) dawdled() bool { return talk.programsTime >= talk.program.Wall*9/10 }

// advance runs the next case once. As in Kattis, a rejection by an interactor that ended first
// takes precedence over the program's own failure. Otherwise that failure stands, whatever it then
// did to the interactor.
func (in *interaction) advance(ctx context.Context, c Container) error {
	index := in.next()
	step, limit := in.step(index), in.limit(index)
	if limit > 0 {
		step.RunLimit = conversationMultiples[in.extensions]*limit + conversationGrace
	}
	talk, err := in.talk(ctx, c, step)
	end := &talk.program
	in.interrupted = end.outcome
	switch {
	case err != nil:
		return err
	case end.Cause == supervisor.NotFound || end.Cause == supervisor.NotPrepared:
		return in.conclude(ctx, c, end)
	case end.flooded && (!talk.interactorFirst || talk.failure != nil): // output_limit_exceeded stands
	case talk.interactorFirst && !talk.verdict.Passed && ctx.Err() == nil:
		// The interactor had already given up on the program, so how that then ended is irrelevant.
		end.outcome.Status = jobs.Succeeded
		return in.finish(ctx, c, &talk)
	case limit > 0 && end.CPU > limit:
		end.Cause = supervisor.RunLimitReached
	case end.Cause == supervisor.RunLimitReached:
		if again, err := in.stalled(ctx, c, &talk, step.RunLimit); again || err != nil {
			return err
		}
	}
	if err := in.classify(ctx, c, end); err != nil {
		return err
	}
	return in.finish(ctx, c, &talk)
}

// stalled decides whether a program that was stopped while it waited runs again with more time. An error means that
// the wait was the interactor's fault.
func (in *interaction) stalled(
	ctx context.Context, c Container, talk *conversation, limit time.Duration,
) (again bool, _ error) {
	if !talk.dawdled() {
		if err := in.assignFailure(ctx, c, talk); err != nil {
			return false, err
		}
	}
	switch {
	case !talk.keptWaiting && (!talk.interactorsTurn || in.doubted):
	case in.extensions+1 < len(conversationMultiples) && in.repeatable():
		in.extensions++
		in.doubted = in.doubted || !talk.keptWaiting
		return true, nil
	case !talk.dawdled():
		const why = "case %d: the program was still waiting for the interactor after %v"
		return false, fmt.Errorf(why, in.next()+1, limit)
	}
	return false, nil
}

// finish records a conversation whose program has its status.
func (in *interaction) finish(ctx context.Context, c Container, talk *conversation) (err error) {
	end, test := &talk.program, &in.job.Tests[in.next()]
	if end.outcome.Status == jobs.Succeeded {
		if err := in.assignFailure(ctx, c, talk); err != nil {
			return err
		}
		end.verdict = &talk.verdict
	}
	if end.verdict != nil && talk.verdict.Passed && in.checker != nil {
		talk.verdict, err = in.check(ctx, c, checkers.Case{
			Input: []byte(test.Stdin), Output: checkers.Output(&talk.interactor), Answer: []byte(test.ExpectedStdout),
		})
		if err != nil {
			return err
		}
	}
	in.extensions, in.doubted = 0, false
	return in.record(ctx, c, end)
}

// assignFailure returns the interactor's failure, if it had one, unless the program is to blame. The program is then
// given a wrong answer.
func (in *interaction) assignFailure(ctx context.Context, c Container, talk *conversation) error {
	failure, failed := errors.AsType[*checkerFailure](talk.failure)
	if !failed {
		return talk.failure
	}
	talk.verdict = failure.wrongAnswer()
	return in.ownFailure(ctx, c, in.interactor, in.interactorStep(), failure)
}

// talk runs the program and the interactor, each one's stdout piped to the other's stdin. A side's
// stdin is closed only after the other's exit has been seen, so that we know which ended first.
func (in *interaction) talk(ctx context.Context, c Container, step supervisor.Step) (talk conversation, _ error) {
	index, k := in.next(), in.interactor
	toProgram, toInteractor := newPipe(), newPipe()
	defer toProgram.close()
	// A conversation cannot go on with its middle left out, whatever on_output_limit says.
	output := in.capture(index)
	output.truncates = false
	step.Stdin, step.Input, step.Live = nil, toProgram, true
	step.Output = func(stream limits.Stream, data []byte) bool {
		if stream == limits.Stdout {
			talk.programsTime += programsTurn(toProgram, toInteractor)
		}
		return output.write(stream, data) && (stream != limits.Stdout || toInteractor.write(data))
	}

	programCtx, stopProgram := context.WithCancel(ctx)
	defer stopProgram()
	interactorCtx, stopInteractor := context.WithCancel(ctx)
	defer stopInteractor()
	said := newLog(checkerOutput)
	interactorStep := in.interactorStep()
	// The interactor idles while the program runs, so its timeout starts only when the program ends.
	interactorStep.Input, interactorStep.Live, interactorStep.RunLimit = toInteractor, true, 0
	interactorStep.Output = func(stream limits.Stream, data []byte) bool {
		if stream == limits.Stdout {
			return toProgram.write(data)
		}
		return said.write(stream, data)
	}
	var interactorErr error
	ended := make(chan struct{})
	go func() {
		talk.interactor, interactorErr = k.run(interactorCtx, c, interactorStep)
		talk.verdict, talk.failure = k.verdict(ctx, &talk.interactor, said)
		stop := interactorErr != nil || !talk.verdict.Passed
		close(ended)
		toProgram.close()
		if stop {
			stopProgram()
		}
	}()

	end, err := in.runStep(programCtx, c, step, output)
	programEnded := time.Now()
	talk.programsTime += programsTurn(toProgram, toInteractor)
	talking := min(time.Since(toProgram.lastWrite()), time.Since(toInteractor.lastWrite())) < in.limit(index)
	if end.Cause == supervisor.Exited && (end.Code != 0 || end.Signal != 0) {
		select { // the interactor may have caused this by exiting, and not be reported yet
		case <-ended:
		case <-time.After(exitDelay):
		}
	}
	select {
	case <-ended:
		talk.interactorFirst = true
	default:
	}
	toInteractor.close()
	if err != nil {
		stopInteractor()
	}
	overdue := time.AfterFunc(k.step.RunLimit, stopInteractor)
	<-ended
	overdue.Stop()

	talk.program = end
	if !talk.interactorFirst {
		lastSaid := toProgram.lastWrite()
		talk.interactorsTurn = lastSaid.After(programEnded) || toInteractor.lastWrite().After(lastSaid)
		talk.keptWaiting = talking || talk.interactor.CPU > end.Wall/4 || time.Since(programEnded) > conversationGrace
	}
	if toProgram.overflowed() {
		what := fmt.Sprintf("wrote more than %v that the program did not read", limits.MaxOutput)
		talk.failure = k.failure(what, "", nil)
	}
	if interactorErr != nil {
		return talk, interactorErr
	}
	return talk, err
}

// programsTurn is how long the program has had the interactor's last message without answering.
func programsTurn(toProgram, toInteractor *pipe) time.Duration {
	if asked := toProgram.lastWrite(); !asked.IsZero() && !asked.Before(toInteractor.lastWrite()) {
		return time.Since(asked)
	}
	return 0
}

func (in *interaction) interactorStep() supervisor.Step {
	test, k := &in.job.Tests[in.next()], in.interactor
	shown := checkers.Case{Input: []byte(test.Stdin), Answer: []byte(test.ExpectedStdout)}
	step := checkers.Step(k.step, k.protocol, shown)
	if in.checker != nil {
		checkers.KeepOutput(&step)
	}
	return step
}
