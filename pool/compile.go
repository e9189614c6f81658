package pool

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

const (
	defaultCompileTimeout limits.Seconds = 60
	compilerOutput                       = 64 * limits.KiB
)

// compile builds the job's code in a container with the compile budget, and
// gives the artifacts to the program's step. When it reports false without an
// error, the result holds the verdict.
func (r *run) compile(ctx context.Context) (compiled bool, _ error) {
	limit := cmp.Or(r.job.CompileTimeoutSeconds, defaultCompileTimeout)
	output := limits.NewOutput(compilerOutput, true)
	step := supervisor.Step{
		Argv: r.language.Compile, Source: r.program.Source, SourceName: r.program.SourceName,
		Files: r.program.Files, Env: r.program.Env, Scrub: r.scopeKey != "", RunLimit: limit.Duration(),
		Collect: r.language.Artifacts, CollectLimit: limits.MaxCollected,
		Output: func(stream limits.Stream, data []byte) bool { output.Write(stream, data); return true },
	}
	request := sandbox.Request{Budget: r.site.definition.CompileBudget, Image: r.job.Image, Compiler: true}
	if err := fitsIn(&step, request.Budget); err != nil {
		return false, err
	}
	if err := r.acquire(ctx, warmpool.Need[*box]{Kind: r.site.kind(request), Key: r.scopeKey}); err != nil {
		return false, err
	}
	end, err := r.runStep(ctx, step, output)
	if err == nil {
		r.ran += end.Wall
		err = r.classify(ctx, &end, false)
	}
	if err != nil {
		return false, err
	}
	r.result.Compile = &jobs.Compilation{Outcome: end.outcome, RunMS: milliseconds(end.Wall)}

	switch {
	case end.Cause == supervisor.RunLimitReached:
		end.why = fmt.Sprintf("the compiler was stopped at compile_timeout_seconds, %v s", limit)
	case end.outcome.Status != jobs.Succeeded:
		end.why = cmp.Or(end.why, "the compiler refused the code")
	case ctx.Err() != nil:
		return false, ctx.Err()
	case end.LeftOut != "":
		end.why = "the compiler's output cannot be used: " + end.LeftOut
	case len(end.Files) == 0:
		end.why = "the compiler made no program"
	default:
		r.program.Source, r.program.SourceName, r.program.Artifacts = nil, "", end.Files
		return true, nil
	}
	r.result.Outcome, r.result.Error = end.outcome, end.why
	r.result.Status = jobs.CompileFailed
	if len(r.job.Tests) > 0 {
		r.result.Passed = new(false)
	}
	return false, nil
}
