package pool

import (
	"fmt"
	"path"
	"slices"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// supervisorMemory is the memory that a container needs on top of a step's input.
const supervisorMemory = 16 * limits.MiB

// plan turns the job into the steps that run its program and its checkers.
func (r *run) plan() (err error) {
	job := &r.job
	r.program = supervisor.Step{
		Argv: job.Command, Args: job.Args, Stdin: job.StdinBase64,
		Files:  slices.Concat(inputFiles(job.Files), inputFiles(job.FilesBase64)),
		Retain: job.Scope.Retained(), Scrub: job.Scope == jobs.ScopeBatch,
		RunLimit: job.RunTimeoutSeconds.Duration(),
		Collect:  job.Collect, CollectLimit: limits.MaxCollected,
		Live: r.options.OnOutput != nil,
		Dir:  job.Cwd, User: job.User, MergeOutput: job.MergeOutput,
	}
	step := &r.program
	if path.IsAbs(job.Cwd) && len(job.Tests) == 0 { // a case has a folder of its own
		step.Folder = path.Clean(job.Cwd)
	}
	if job.StartOnly {
		step.Mode = supervisor.Transfer
	}
	if job.Stdin != "" {
		step.Stdin = []byte(job.Stdin)
	}
	for name, value := range job.Env {
		step.Env = append(step.Env, name+"="+value)
	}
	for name, value := range job.EnvBase64 {
		step.Env = append(step.Env, name+"="+string(value))
	}
	slices.Sort(step.Env) // so that the build cache's key is deterministic
	if r.checker, err = r.planChecker("checker", job.Checker); err != nil {
		return err
	}
	if r.interactor, err = r.planChecker("interactor", job.Interactor); err != nil || job.Code == "" {
		return err
	}
	r.source = source{language: job.Language, code: job.Code, compileArgs: job.CompileArgs}
	if err := r.planSource(&r.source, step); err != nil {
		return err
	}
	switch {
	case job.Stateful:
		step.Mode, step.Context = supervisor.Cell, job.Context
	case job.Function != "" && r.source.compiler != nil:
		return refuse("function", "needs a Python that is not compiled, and the sandbox's is")
	}
	return nil
}

// fitsIn rejects a step whose input alone would exhaust the container's memory: the OOM kill would
// look like the program's fault. Files count twice, as they are both in a buffer and on tmpfs while
// being written.
func fitsIn(step *supervisor.Step, budget limits.Budget) error {
	size := len(step.Stdin) + 2*len(step.Source)
	for _, file := range slices.Concat(step.Files, step.Artifacts) {
		size += 2 * len(file.Data)
	}
	if needed := limits.Bytes(size) + supervisorMemory; needed > budget.Memory {
		return refuse("budget.memory_bytes", "%v cannot hold the job's code, stdin and files, which need %dMiB", budget.Memory, needed/limits.MiB+1)
	}
	return nil
}

func refuse(field, format string, args ...any) error {
	return &jobs.FieldError{Field: field, Reason: fmt.Sprintf(format, args...)}
}
