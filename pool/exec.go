package pool

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/warmpool"
)

// executor is a run's [judge.Exec], and also the [judge.Container] that it lends.
type executor struct {
	run *run
	// compiling is true while the run holds a compiler's container.
	compiling bool
	// broke is true once a container has failed during this call of work. An interactor's
	// goroutine may set it.
	broke atomic.Bool
	// streamed is true once this call of work has sent output to OnOutput. A retry would send it twice.
	streamed bool
}

// runJudge runs the job's plan.
func (r *run) runJudge(ctx context.Context) error {
	e := &executor{run: r}
	var onOutput func(jobs.Chunk)
	if r.options.OnOutput != nil {
		onOutput = func(chunk jobs.Chunk) {
			e.streamed = true
			r.options.OnOutput(chunk)
		}
	}
	if err := r.judge.Run(ctx, e, &r.result, onOutput); err != nil {
		return err
	}
	return r.doubtForNetwork()
}

func (e *executor) Do(ctx context.Context, need judge.Need, work func(judge.Container) error) error {
	r := e.run
	e.compiling = need.Compiler
	for attempt := 1; ; attempt++ {
		if err := e.acquire(ctx, need); err != nil {
			return err
		}
		e.broke.Store(false)
		e.streamed = false
		err := work(e)
		if need.Compiler {
			r.release() // the job may next wait for another's build, which may need this memory
		}
		harmless := need.Compiler || (r.sandbox.policy.Repeatable(&r.job) && !e.streamed)
		if err == nil || !e.broke.Load() || !harmless || attempt == judge.MaxContainers || ctx.Err() != nil {
			return err
		}
	}
}

func (e *executor) acquire(ctx context.Context, need judge.Need) error {
	r := e.run
	if !need.Compiler {
		if r.held != nil && !r.held.Container.checkers.usable() {
			r.reusable = false
		}
		if err := r.acquireForProgram(ctx); err != nil {
			return err
		}
		return ctx.Err()
	}
	request := r.bareRequest(r.sandbox.definition.CompileBudget)
	if need.Prepare != nil {
		request.Layer = text.Digest(need.Prepare...)
	}
	kind := r.sandbox.warmer.kind(r.sandbox, request)
	if err := r.acquire(ctx, warmpool.Need[*pooledContainer]{Kind: kind, Key: r.scopeKey}); err != nil {
		return err
	}
	if need.Prepare != nil && !r.held.Container.HasLayer() {
		r.sandbox.warmer.missed(r.sandbox, request, need.Prepare)
	}
	return nil
}

func (e *executor) Info() judge.Info {
	c := e.run.held.Container
	info := judge.Info{Image: c.Image(), Budget: c.request.Budget, HasLayer: c.HasLayer()}
	// What rules out a scrub, such as gVisor or a writable root, also lets one process reach another.
	info.Protects = c.Abilities().NoReuse == ""
	if c.checkers != nil {
		info.CheckerBudget = c.checkers.budget
	}
	return info
}

func (e *executor) Run(ctx context.Context, step supervisor.Step) (judge.Exit, error) {
	r := e.run
	c, first := r.held.Container, !e.compiling && !r.result.Started
	if first && r.options.OnStart != nil {
		if err := r.options.OnStart(); err != nil {
			return judge.Exit{}, err
		}
	}
	exit, err := c.Run(ctx, step)
	r.stepEnded(&step, &exit, err)
	r.hearProxy()
	if first {
		r.result.Started = err != nil || (exit.Cause != supervisor.NotFound && exit.Cause != supervisor.NotPrepared)
	}
	if !e.compiling {
		e.tally(&exit)
	}
	if err != nil {
		e.broke.Store(true)
		err = fmt.Errorf("the container failed: %w", err)
	}
	return judge.Exit{Exit: exit, OverranDisk: c.OverranDisk()}, err
}

func (e *executor) RunSeries(ctx context.Context, steps []supervisor.Step, done func(judge.Exit) bool) (err error) {
	e.run.reusable, err = e.run.held.Container.RunSeries(ctx, steps, func(exit supervisor.Exit) bool {
		e.tally(&exit)
		return done(judge.Exit{Exit: exit})
	})
	e.run.hearProxy()
	return err
}

func (e *executor) RunChecker(ctx context.Context, step supervisor.Step) (supervisor.Exit, error) {
	c := e.run.held.Container.checkers
	exit, err := c.Run(ctx, step)
	if err != nil {
		e.broke.Store(true)
	}
	if err != nil || !exit.Clean {
		c.dirty.Store(true)
	}
	return exit, err
}

// tally adds a step of the program to the job's time and usage.
func (e *executor) tally(exit *supervisor.Exit) {
	result := &e.run.result
	result.Timing.RunMS += milliseconds(exit.Wall)
	result.Usage.CPUMS += milliseconds(exit.CPU)
	result.Usage.MaxRSSBytes = max(result.Usage.MaxRSSBytes, int64(exit.MaxRSS))
}
