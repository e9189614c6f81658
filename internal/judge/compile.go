package judge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/sandq/sandq/internal/judge/buildcache"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	defaultCompileTimeout limits.Seconds = 60
	compilerOutput                       = 64 * limits.KiB
	buildCacheSize                       = 128 * limits.MiB
	// ordinaryProgram is more than a compiler makes of any program that is not mostly data.
	ordinaryProgram = 16 * limits.MiB
)

// Builds keeps compiled programs in memory. Any number of jobs and sandboxes may share one.
type Builds = buildcache.Cache[build]

// NewBuilds returns an empty cache.
func NewBuilds() *Builds { return buildcache.New[build](int(buildCacheSize)) }

// build is the result of compiling a source. It is cached and shared between jobs, so it is immutable.
type build struct {
	report    jobs.Compilation
	artifacts []supervisor.File
	// failure says why there are no artifacts.
	failure string
	image   string
	// repeats is false if another try may end differently, as after a timeout or an OOM kill.
	repeats bool
}

// compileProgram compiles the job's code, if its language needs that, and adds the artifacts to the
// program's step. If it returns false and no error, the result is already set to compile_failed.
func (r *run) compileProgram(ctx context.Context) (compiled bool, _ error) {
	if !r.Compiles() {
		return true, nil
	}
	built, err := r.compile(ctx, &r.source, &r.program)
	if err != nil {
		return false, err
	}
	r.result.Compile = &built.report
	if built.failure == "" {
		built.failure = r.tooLarge(sizeOf(built.artifacts))
	}
	if built.failure == "" {
		return true, nil
	}
	r.result.Outcome, r.result.Error = built.report.Outcome, built.failure
	r.result.Status = jobs.CompileFailed
	if len(r.job.Tests) > 0 {
		r.result.Passed = new(false)
	}
	return false, nil
}

// tooLarge says why the job's container cannot hold a compiled program, if its size is to blame.
// When one of an ordinary size does not fit, the budget is to blame, and the job is rejected.
func (r *run) tooLarge(size limits.Bytes) string {
	budget := r.job.Budget.Or(r.sandbox.Definition.Budget)
	room := min(budget.Scratch-limits.MiB, (budget.Memory-supervisorMemory)/2) - sizeOf(r.program.Files)
	if size <= max(room, ordinaryProgram) {
		return ""
	}
	return fmt.Sprintf("the compiled program has %dMiB, which the job's budget cannot hold", size/limits.MiB)
}

// compile builds a source, or takes its build from the cache, and puts the artifacts in the step
// that runs it.
func (r *run) compile(ctx context.Context, s *source, step *supervisor.Step) (build, error) {
	need := Need{Compiler: true}
	if s.warm != nil {
		need.Prepare = s.warm.Prepare
	}
	built, cached, err := r.sandbox.Builds.Get(ctx, r.buildKey(s.compiler), func() (built build, size int, err error) {
		if err := fitsIn(s.compiler, r.sandbox.Definition.CompileBudget); err != nil {
			return built, 0, err
		}
		err = r.exec.Do(ctx, need, func(c Container) (err error) {
			built, err = r.runCompiler(ctx, c, s)
			return err
		})
		return built, built.cacheSize(), err
	})
	if cached {
		built.report = jobs.Compilation{Outcome: built.report.Outcome, Cached: true}
		built.report.ExitCode = new(*built.report.ExitCode)
	}
	s.image = built.image
	step.Source, step.SourceName, step.Artifacts = nil, "", built.artifacts
	return built, err
}

func (r *run) runCompiler(ctx context.Context, c Container, s *source) (build, error) {
	step, output, info := *s.compiler, newLog(compilerOutput), c.Info()
	step.Output = output.write
	if info.HasLayer {
		step.Argv = s.warm.Compile
	}
	exit, err := c.Run(ctx, step)
	if err != nil {
		return build{}, err
	}
	if s == &r.source {
		r.countTime(&exit)
	}
	end := output.ending(exit)
	if err := r.classifyFor(ctx, s, c, &end); err != nil {
		return build{}, err
	}

	built := build{
		image:   info.Image,
		report:  jobs.Compilation{Outcome: end.outcome, RunMS: milliseconds(end.Wall), CPUMS: milliseconds(end.CPU)},
		repeats: end.Cause == supervisor.Exited && end.Signal == 0 && !end.OutOfMemory && end.LeftOut == "",
	}
	onlyALibrary := s.builtIn && len(end.Files) == 1 && end.Files[0].Path == "main" && !end.Files[0].Executable
	switch {
	case end.Cause == supervisor.RunLimitReached:
		built.failure = fmt.Sprintf("the compiler was stopped at compile_timeout_seconds, %v s", step.RunLimit.Seconds())
	case end.outcome.Status != jobs.Succeeded:
		built.failure = cmp.Or(end.why, "the compiler refused the code")
	case ctx.Err() != nil:
		return build{}, ctx.Err()
	case end.LeftOut != "":
		built.failure = "the compiler's output cannot be used: " + end.LeftOut
	case len(end.Files) == 0 || onlyALibrary:
		built.failure = "the compiler made no program"
	default:
		built.artifacts = end.Files
	}
	return built, nil
}

// cacheSize is the build's size in memory, or zero to keep it out of the cache.
func (b *build) cacheSize() int {
	if !b.repeats {
		return 0
	}
	const overhead = 512
	return overhead*(1+len(b.artifacts)) + int(sizeOf(b.artifacts)) + 2*(len(b.report.Stdout)+len(b.report.Stderr))
}

// buildKey is the cache key: a hash of every input to the compiler. The sandbox and the image go in
// by name only, so checkImage has to catch an image that changed.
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

// checkImage fails, and clears the build cache, if the image's name has come to mean another image
// since the program was compiled.
func (r *run) checkImage(image string) error {
	if built := r.source.image; built == "" || built == image || r.job.Scope.KeepsState() {
		return nil
	}
	r.sandbox.Builds.Clear()
	return errors.New("the sandbox's image has changed since the program was compiled")
}
