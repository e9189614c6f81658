package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/judge/checkers"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	defaultCheckerTimeout limits.Seconds = 30
	checkerOutput                        = 16 * limits.KiB
)

// checker is a job's checker or interactor.
type checker struct {
	// role is "checker" or "interactor".
	role     string
	protocol jobs.Protocol
	source   source
	step     supervisor.Step
}

func (j *Judge) planChecker(role string, given *jobs.Checker) (*checker, error) {
	if given == nil {
		return nil, nil
	}
	k := &checker{
		role: role, protocol: given.Protocol,
		source: source{
			field: role + ".", language: strings.ToLower(given.Language),
			code: given.Code, compileArgs: given.CompileArgs,
		},
		step: supervisor.Step{
			Args: checkers.Arguments(given), Files: inputFiles(given.Files), OwnFolder: true, Scrub: true,
			RunLimit:     cmp.Or(given.RunTimeoutSeconds, defaultCheckerTimeout).Duration(),
			CollectLimit: limits.MaxCollected,
		},
	}
	return k, j.planSource(&k.source, &k.step)
}

// compileCheckers runs before the program is compiled, so that a broken checker ends the job with
// an error and never with a verdict on the program.
func (r *run) compileCheckers(ctx context.Context) error {
	for _, k := range []*checker{r.interactor, r.checker} {
		if k == nil || k.source.compiler == nil {
			continue
		}
		built, err := r.compile(ctx, &k.source, &k.step)
		if err != nil {
			return err
		}
		if built.failure != "" {
			return k.failure("did not compile: "+built.failure, built.report.Stderr+built.report.Stdout, nil)
		}
	}
	return nil
}

func (k *checker) ask(ctx context.Context, c Container, step supervisor.Step) (checkers.Verdict, error) {
	said := newLog(checkerOutput)
	step.Output = said.write
	exit, err := k.run(ctx, c, step)
	if err != nil {
		return checkers.Verdict{}, err
	}
	return k.verdict(ctx, &exit, said)
}

func (k *checker) run(ctx context.Context, c Container, step supervisor.Step) (supervisor.Exit, error) {
	if step.Mode == supervisor.Python {
		checkers.GuardPython(&step)
	}
	if budget := c.Info().CheckerBudget; fitsIn(&step, budget) != nil {
		detail := fmt.Sprintf("they do not fit in %v of memory", budget.Memory)
		return supervisor.Exit{Cause: supervisor.NotPrepared, Detail: detail}, nil
	}
	exit, err := c.RunChecker(ctx, step)
	if err != nil {
		return exit, fmt.Errorf("the %s's container failed: %w", k.role, err)
	}
	return exit, nil
}

// verdict turns the checker's exit into its verdict. A checker that crashed, timed out or broke its
// protocol gives an error instead.
func (k *checker) verdict(ctx context.Context, exit *supervisor.Exit, said *capture) (checkers.Verdict, error) {
	stdout, stderr := said.output.Text()
	verdict, meaning := checkers.Read(k.protocol, exit, string(stdout), string(stderr))
	switch {
	case ctx.Err() != nil:
		return checkers.Verdict{}, ctx.Err()
	case exit.Cause == supervisor.NotFound:
		return checkers.Verdict{}, k.source.notInImage(exit.Detail)
	case exit.Cause == supervisor.NotPrepared:
		meaning = errors.New("could not be given its files: " + exit.Detail)
	case exit.Cause != supervisor.Exited:
		meaning = fmt.Errorf("was stopped at its run_timeout_seconds, %v s", k.step.RunLimit.Seconds())
	case exit.OutOfMemory:
		meaning = errors.New("ran out of memory")
	case exit.Signal != 0:
		meaning = errors.New("was killed by " + wire.SignalName(exit.Signal))
	case exit.LeftOut != "":
		meaning = errors.New("wrote files that could not be read: " + exit.LeftOut)
	}
	if meaning != nil {
		return checkers.Verdict{}, k.failure(meaning.Error(), verdict.Message, exit)
	}
	return verdict, nil
}

// failure takes how the checker ended, if that is the cause.
func (k *checker) failure(what, said string, exit *supervisor.Exit) error {
	text := fmt.Sprintf("the %s %s\n%s", k.role, what, excerptOf(said, excerpt))
	failure := &checkerFailure{text: strings.TrimSpace(text)}
	if exit != nil {
		failure.exit = *exit
	}
	return failure
}
