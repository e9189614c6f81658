package pool

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/sandq/sandq/internal/buildcache"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/text/digest"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

const (
	defaultCompileTimeout limits.Seconds = 60
	compilerOutput                       = 64 * limits.KiB
	// buildCacheSize bounds the compiled programs that one pool keeps in memory.
	buildCacheSize = 128 * limits.MiB
)

// build is what a compiler made of a source. Jobs share it, so it never changes.
type build struct {
	report    jobs.Compilation
	artifacts []supervisor.File
	// failure says why there are no artifacts.
	failure string
	image   string
}

// compileProgram gives the program's step its artifacts. When it reports false
// without an error, the result holds the verdict.
func (r *run) compileProgram(ctx context.Context) (compiled bool, _ error) {
	if r.source.compiler == nil {
		return true, nil
	}
	built, err := r.compile(ctx, &r.source, &r.program)
	if err != nil {
		return false, err
	}
	if r.result.Compile = &built.report; built.failure == "" {
		return true, nil
	}
	r.result.Outcome, r.result.Error = built.report.Outcome, built.failure
	r.result.Status = jobs.CompileFailed
	if len(r.job.Tests) > 0 {
		r.result.Passed = new(false)
	}
	return false, nil
}

// compile builds a source, unless another job has, and puts the artifacts in the step that runs it.
func (r *run) compile(ctx context.Context, s *source, step *supervisor.Step) (build, error) {
	r.release() // the job whose build this one may wait for may need the memory
	built, cached, err := r.site.builds.Get(ctx, r.buildKey(s.compiler), func() (build, int, error) { return r.runCompiler(ctx, s) })
	if cached {
		built.report = jobs.Compilation{Outcome: built.report.Outcome, Cached: true}
		built.report.ExitCode = new(*built.report.ExitCode)
	}
	s.image, step.Source, step.SourceName, step.Artifacts = built.image, nil, "", built.artifacts
	return built, err
}

// checkImage catches an image that was removed, and came back as another, since the program was built.
func (r *run) checkImage() error {
	if built := r.source.image; built == "" || r.job.Scope.Retained() || built == r.lease.Container.Image() {
		return nil
	}
	r.site.builds.Clear()
	return errors.New("the sandbox's image has changed since the program was compiled")
}

// buildKey covers all that the compiler can see. The sandbox's name stands for
// its definition, and an image's name for its id; see checkImage.
func (r *run) buildKey(step *supervisor.Step) (key buildcache.Key) {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %q %q %q %q %q %q %v %q %d\n", r.job.Tenant, r.job.Sandbox, r.job.Image,
		step.Argv, step.Args, step.Env, step.Collect, step.RunLimit, step.SourceName, len(step.Source))
	hash.Write(step.Source)
	for _, file := range step.Files {
		_, _ = fmt.Fprintf(hash, "%q %d\n", file.Path, len(file.Data))
		hash.Write(file.Data)
	}
	hash.Sum(key[:0])
	return key
}

// runCompiler uses a container with the compile budget. It gives a size only to
// a build that would end the same way again.
func (r *run) runCompiler(ctx context.Context, s *source) (_ build, size int, _ error) {
	step, output := *s.compiler, limits.NewOutput(compilerOutput, true)
	step.Output = func(stream limits.Stream, data []byte) bool { output.Write(stream, data); return true }
	request := sandbox.Request{Budget: r.site.definition.CompileBudget, Image: r.job.Image, Compiler: true}
	if err := fitsIn(&step, request.Budget); err != nil {
		return build{}, 0, err
	}
	if s.warm != nil {
		request.Layer = digest.Of(s.warm.Prepare...)
	}
	if err := r.acquire(ctx, warmpool.Need[*box]{Kind: r.site.warmer.kind(r.site, request), Key: r.scopeKey}); err != nil {
		return build{}, 0, err
	}
	if r.lease.Container.HasLayer() {
		step.Argv = s.warm.Compile
	} else if s.warm != nil {
		r.site.warmer.missed(r.site, request, s.warm.Prepare)
	}
	end, err := r.runStep(ctx, step, output)
	if err != nil {
		return build{}, 0, err
	}
	if s == &r.source {
		r.ran += end.Wall
	}
	if err := r.classify(ctx, s, &end, false); err != nil {
		return build{}, 0, err
	}

	built := build{image: r.lease.Container.Image(), report: jobs.Compilation{Outcome: end.outcome, RunMS: milliseconds(end.Wall), CPUMS: milliseconds(end.CPU)}}
	switch {
	case end.Cause == supervisor.RunLimitReached:
		built.failure = fmt.Sprintf("the compiler was stopped at compile_timeout_seconds, %v s", step.RunLimit.Seconds())
	case end.outcome.Status != jobs.Succeeded:
		built.failure = cmp.Or(end.why, "the compiler refused the code")
	case ctx.Err() != nil:
		return build{}, 0, ctx.Err()
	case end.LeftOut != "":
		built.failure = "the compiler's output cannot be used: " + end.LeftOut
	case len(end.Files) == 0 || (len(end.Files) == 1 && end.Files[0].Path == "main" && !end.Files[0].Executable && s.builtIn):
		built.failure = "the compiler made no program"
	default:
		built.artifacts = end.Files
	}
	if end.Cause != supervisor.Exited || end.Signal != 0 || end.OutOfMemory || end.LeftOut != "" {
		return built, 0, nil
	}
	const overhead = 512
	size = overhead + 2*(len(end.outcome.Stdout)+len(end.outcome.Stderr))
	for _, file := range built.artifacts {
		size += overhead + len(file.Data)
	}
	return built, size, nil
}
