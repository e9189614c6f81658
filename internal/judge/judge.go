// Package judge takes a job from its code to its verdict: it compiles, runs the program on its
// cases, calls its function, and asks its checker or interactor. It gets containers only through
// an [Exec], and knows nothing of slots, scopes or engines.
package judge

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// Sandbox is what judging needs to know of a job's sandbox.
type Sandbox struct {
	Definition *sandbox.Definition
	Policy     *jobs.Policy
	Builds     *Builds
}

// Judge is the plan for one job. [New] makes it.
type Judge struct {
	job     *jobs.Job
	sandbox Sandbox

	source  source
	program supervisor.Step
	// checker and interactor are nil if the job has none.
	checker, interactor *checker
}

// Compiles reports whether the job's code needs a compiler.
func (j *Judge) Compiles() bool { return j.source.compiler != nil }

// run is one execution of a plan. One goroutine owns it.
type run struct {
	Judge
	exec     Exec
	result   *jobs.Result
	onOutput func(jobs.Chunk)
	// ran is how long the job's program and its compiler would have run on an idle host, and delayed how
	// much longer they took.
	ran, delayed time.Duration
	// crashes counts the program's latest steps, in a row, under which the supervisor crashed.
	crashes int
}

// Run writes the job's verdict into result. An error means that there is none; result then has
// the output so far. onOutput, unless it is nil, gets the program's output as it comes.
func (j *Judge) Run(ctx context.Context, exec Exec, result *jobs.Result, onOutput func(jobs.Chunk)) error {
	r := &run{Judge: *j, exec: exec, result: result, onOutput: onOutput}
	r.program.Live = onOutput != nil
	if err := r.compileCheckers(ctx); err != nil {
		return err
	}
	compiled, err := r.compileProgram(ctx)
	switch {
	case !compiled:
		return err
	case len(r.job.Tests) > 0:
		return r.runCases(ctx)
	case r.job.TestCode != "":
		return r.runTestCode(ctx)
	}
	return r.runOnce(ctx)
}

// runOnce runs a job that has no tests.
func (r *run) runOnce(ctx context.Context) error {
	var end ending
	err := r.exec.Do(ctx, Need{}, func(c Container) (err error) {
		end, err = r.runStep(ctx, c, r.program, r.newCapture(r.job.MaxOutputBytes))
		if err != nil {
			return err
		}
		return r.classify(ctx, c, &end)
	})
	result := r.result
	result.Outcome = end.outcome
	if err != nil {
		return err
	}
	result.Error = end.why
	result.CellOutput, result.Value, result.Figures = end.CellOutput, end.Value, end.Figures
	if end.Value != nil && limits.Bytes(len(*end.Value)) > r.job.MaxOutputBytes {
		result.Value = new(strings.ToValidUTF8((*end.Value)[:r.job.MaxOutputBytes], ""))
		result.Truncated = true
	}
	r.keepFiles(&end)
	return nil
}

// runStep runs a step of the program, with its output going to the capture unless the step has an
// Output of its own. The output so far is returned even if the container breaks.
func (r *run) runStep(ctx context.Context, c Container, step supervisor.Step, output *capture) (ending, error) {
	info := c.Info()
	if err := r.checkImage(info.Image); err != nil {
		return ending{}, err
	}
	if err := fitsIn(&step, info.Budget); err != nil {
		return ending{}, err
	}
	if step.Output == nil {
		step.Output = output.write
	}
	exit, err := c.Run(ctx, step)
	r.countTime(&exit)
	end := output.ending(exit)
	end.ofOwnBinary = r.Compiles() && r.source.builtIn && strings.HasPrefix(step.Argv[0], "{dir}/")
	if !errors.Is(err, sandbox.ErrCrashed) {
		r.crashes = 0
		return end, err
	}
	r.crashes++
	if !r.keepsCrashing() {
		return end, err
	}
	end.Cause, end.Signal = supervisor.Exited, killSignal
	end.why = fmt.Sprintf("the program crashed %d containers in a row", r.crashes)
	return end, nil
}

func (r *run) countTime(exit *Exit) {
	r.ran += exit.Wall - exit.Delayed
	r.delayed += exit.Delayed
}

// keepsCrashing reports whether the program is to blame for the crashes of its containers. A removal
// or a lost connection is never one.
func (r *run) keepsCrashing() bool { return r.crashes >= MaxContainers }

func (r *run) keepFiles(end *ending) {
	for _, file := range end.Files {
		if utf8.Valid(file.Data) {
			r.result.Files = with(r.result.Files, file.Path, string(file.Data))
		} else {
			r.result.FilesBase64 = with(r.result.FilesBase64, file.Path, file.Data)
		}
	}
	if end.LeftOut == "" {
		return
	}
	r.result.Truncated = true
	if r.result.Error == "" {
		r.result.Error = "some files were left out: " + end.LeftOut
	}
}

func with[V any](files map[string]V, path string, content V) map[string]V {
	if files == nil {
		files = map[string]V{}
	}
	files[path] = content
	return files
}

// repeatable reports whether running the job's program twice is harmless.
func (j *Judge) repeatable() bool { return j.sandbox.Policy.Repeatable(j.job) }

func refuse(field, format string, args ...any) error {
	return &jobs.FieldError{Field: field, Reason: fmt.Sprintf(format, args...)}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
