// Package jobcmd has the commands that submit jobs and follow them: run, batch, status, results and cancel.
package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize/english"
	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const defaultCollectDir = "collected"

// Run is the grammar of "sandq run": one job, made to feel like a local program.
type Run struct {
	Source     string   `arg:"" optional:"" name:"file" help:"The source file (\"-\" is stdin)."`
	Args       []string `arg:"" optional:"" name:"arg" help:"After --: the source's arguments or, with no source, a command."`
	Code       *string  `short:"c" placeholder:"CODE" help:"The source itself."`
	Language   string   `short:"l" placeholder:"NAME" help:"By default from the file's extension, or else python."`
	CompileArg []string `sep:"none" placeholder:"ARG" help:"An argument for the compiler, as in --compile-arg=-O3."`
	File       []string `short:"f" sep:"none" placeholder:"[NAME=]PATH" help:"Copy a file or a folder into the job's folder."`
	NoStdin    bool     `short:"n" help:"Do not read standard input."`
	CollectDir string   `placeholder:"FOLDER" help:"Where collected files are saved; by default ./collected, or nowhere with --json."`
	JSON       bool     `help:"Print the whole result as JSON instead of the program's output."`
	Detach     bool     `help:"Print the job's id and leave it to the workers."`

	Job  jobFlags      `embed:""`
	Test testFlags     `embed:"" group:"Tests"`
	Pool cli.PoolFlags `embed:""`

	// caseNames has an element for each of the job's tests.
	caseNames []string
}

// Run gives every failure of ours the exit code of status "error", so that
// none is mistaken for the program's 1.
func (c *Run) Run(ctx context.Context, app *cli.App, parsed *kong.Context) error {
	job, err := c.build(ctx, app, parsed.Args)
	if err != nil {
		return &cli.ExitError{Code: cli.ExitUsage, Err: err}
	}
	err = c.run(ctx, app, job)
	if _, invalid := errors.AsType[*jobs.FieldError](err); invalid || errors.Is(err, fleet.ErrConflict) {
		err = c.conclude(app, new(jobs.Reject(&job, err)))
	}
	if _, chosen := errors.AsType[*cli.ExitError](err); err != nil && !chosen {
		return &cli.ExitError{Code: exitCodes[jobs.Error], Err: err}
	}
	return err
}

func (c *Run) build(ctx context.Context, app *cli.App, rawArgs []string) (jobs.Job, error) {
	job := c.Job.job()
	job.ID = cmp.Or(job.ID, uuid.NewString())
	files, argv := c.Args, []string(nil)
	if c.Source != "" {
		files = append([]string{c.Source}, files...)
	}
	if dashes := slices.Index(rawArgs, "--"); dashes >= 0 {
		argv = rawArgs[dashes+1:]
		files = files[:max(0, len(files)-len(argv))]
	}
	if err := c.setProgram(ctx, app, &job, files, argv); err != nil {
		return job, err
	}
	for _, argument := range c.File {
		if err := addFiles(&job, argument); err != nil {
			return job, err
		}
	}
	var err error
	if c.caseNames, err = c.Test.fill(&job); err != nil || hasTests(&job) {
		return job, err
	}
	return job, c.setStdin(ctx, app, &job)
}

func hasTests(job *jobs.Job) bool { return len(job.Tests) > 0 || job.TestCode != "" }

// runner is the part of the service that the command needs.
type runner interface {
	admit.Backend
	Durable() bool
}

func (c *Run) open(ctx context.Context, app *cli.App) (runner, error) {
	if c.Detach {
		return app.Queue(ctx, "--detach")
	}
	return app.Backend(ctx, c.Pool)
}

func (c *Run) run(ctx context.Context, app *cli.App, job jobs.Job) error {
	runner, err := c.open(ctx, app)
	if err != nil {
		return err
	}
	defer func() { _ = runner.Close() }()
	name := cmp.Or(job.Sandbox, jobs.DefaultSandbox)
	policy, err := runner.Policy(ctx, name)
	slots := 0
	if err == nil {
		slots, err = runner.Slots(ctx, name)
	}
	if err == nil && slots > 0 {
		_, err = policy.ResolveAhead(job)
	} else if err == nil {
		err = job.Validate() // the worker that comes may grant more
	}
	if err != nil {
		return err
	}
	if slots == 0 {
		app.Noticef("%s", admit.NoWorker(name))
	}
	if !runner.Durable() && job.Scope.KeepsState() {
		app.Noticef("without Redis and a worker, the %s ends with this command", job.Scope)
	}
	if c.Detach {
		if _, err := runner.Submit(ctx, job, nil); err != nil {
			return err
		}
		return app.PrintID(job.ID, c.JSON)
	}
	result, err := c.follow(ctx, app, runner, job, cmp.Or(job.MaxOutputBytes, policy.MaxOutputBytes))
	if err != nil {
		return err
	}
	if runner.Durable() && c.Job.Session != "" && startedSession(&job, &result) {
		app.Noticef("started a new %s %q in the sandbox %s", job.Scope, c.Job.Session, name)
	}
	return c.conclude(app, &result)
}

// startedSession reports whether the job found no session. One that replaced a lost session says so itself.
func startedSession(job *jobs.Job, result *jobs.Result) bool {
	return job.Scope.KeepsState() && result.Started && !result.Sandbox.Reused && !result.StateLost
}

// follow submits the job and passes its output on until it has a result.
func (c *Run) follow(
	ctx context.Context, app *cli.App, runner admit.Backend, job jobs.Job, outputCap limits.Bytes,
) (jobs.Result, error) {
	if c.JSON || hasTests(&job) {
		return admit.Run(ctx, runner, job, nil)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	live := limits.MaxOutput
	if job.OnOutputLimit == jobs.OutputTruncate {
		live = outputCap / 4 // the result keeps at least this much of each stream's start
	}
	output := newLiveOutput(app.Stdout, app.Stderr, live, cancel)
	result, err := admit.Run(ctx, runner, job, output.add)
	return result, cmp.Or(output.finish(&result.Outcome), err)
}

// conclude reports what the output did not show, and picks the exit code.
func (c *Run) conclude(app *cli.App, result *jobs.Result) error {
	folder := c.CollectDir
	if c.JSON {
		if err := app.PrintJSON(result); err != nil {
			return err
		}
	} else {
		folder = cmp.Or(folder, defaultCollectDir)
		if len(c.caseNames) > 0 {
			printCases(app, result, c.caseNames)
		} else if c.Test.TestCode != "" {
			printCases(app, result, testNames(result))
		}
		describe(app, result)
	}
	if count := len(result.Files) + len(result.FilesBase64); count > 0 && folder != "" {
		if err := saveFiles(folder, result); err != nil {
			return fmt.Errorf("cannot save the collected files: %w", err)
		}
		app.Noticef("saved %s in %s", english.Plural(count, "file", ""), folder)
	}
	return exitFor(result)
}

func describe(app *cli.App, result *jobs.Result) {
	if result.Value != nil {
		_, _ = fmt.Fprintln(app.Stdout, *result.Value)
	}
	for _, denial := range result.Denials {
		app.Noticef("the connection to %q was refused: %s", denial.Host, denial.Reason)
	}
	if result.Truncated && result.Status != jobs.OutputLimitExceeded && len(result.Tests) == 0 {
		app.Noticef("the middle of the output was left out")
	}
	if result.Isolated != nil && !*result.Isolated {
		app.Noticef("the tests could not run apart from the program, which could therefore reach them")
	}
	if result.StateLost {
		app.Noticef("the session's earlier state was lost")
	}
	if result.Sandbox.Restored {
		app.Noticef("the session was restored from its saved files, so its processes and variables are gone")
	}
	if result.Attempt > 1 {
		app.Noticef("the job's worker died and it ran again, so output may be repeated")
	}
}
