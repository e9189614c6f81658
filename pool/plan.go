package pool

import (
	"fmt"
	"path"
	"slices"

	"github.com/sandq/sandq/internal/jobrules"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/text/suggest"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// supervisorMemory is what a container needs besides a step's input.
const supervisorMemory = 16 * limits.MiB

// plan turns the job into the step that runs its program.
func (r *run) plan() error {
	job := &r.job
	if jobrules.UsesNewFields(job) {
		return refuse("", "the job uses a field that this worker cannot apply")
	}
	r.program = supervisor.Step{
		Argv: job.Command, Stdin: job.StdinBase64,
		Retain: job.Scope.Retained(), Scrub: job.Scope == jobs.ScopeBatch,
		RunLimit: job.RunTimeoutSeconds.Duration(),
		Collect:  job.Collect, CollectLimit: limits.MaxCollected,
		Live: r.options.OnOutput != nil,
	}
	step := &r.program
	if job.Stdin != "" {
		step.Stdin = []byte(job.Stdin)
	}
	for name, value := range job.Env {
		step.Env = append(step.Env, name+"="+value)
	}
	for name, value := range job.EnvBase64 {
		step.Env = append(step.Env, name+"="+string(value))
	}
	for name, text := range job.Files {
		step.Files = append(step.Files, inputFile(name, []byte(text)))
	}
	for name, data := range job.FilesBase64 {
		step.Files = append(step.Files, inputFile(name, data))
	}
	if job.Code == "" {
		return nil
	}
	return r.planCode()
}

func (r *run) planCode() error {
	job, step := &r.job, &r.program
	language, known := r.site.definition.Language(job.Language)
	if !known {
		return refuse("language", "unknown language %.40q; %s", job.Language, suggest.Hint(job.Language, r.site.definition.LanguageNames()))
	}
	if !job.Scope.Retained() && slices.ContainsFunc(step.Files, func(f supervisor.File) bool { return f.Path == language.File }) {
		return refuse("files", "%q is where the job's code is saved", language.File)
	}
	r.language = language
	step.Argv, step.Source, step.SourceName = language.Run, []byte(job.Code), language.File
	switch {
	case job.Stateful:
		step.Mode = supervisor.Cell
	case language.File == "main.py" && slices.Equal(language.Run, []string{"python3", "{file}"}):
		step.Mode = supervisor.Python
	}
	return nil
}

// inputFile makes scripts and binaries executable, so that a command can name them.
func inputFile(name string, data []byte) supervisor.File {
	start := string(data[:min(len(data), 4)])
	return supervisor.File{Path: path.Clean(name), Data: data, Executable: start == "\x7fELF" || (len(start) > 2 && start[:2] == "#!")}
}

// fitsIn refuses a step whose input alone would exhaust the container's
// memory, which would look like the program's fault. Files are held twice
// while they are written.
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
