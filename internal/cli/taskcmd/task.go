// Package taskcmd is "sandq task".
package taskcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/task"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

const maxAttempts = 1000

// Command is the grammar of "sandq task".
type Command struct {
	Run Run `cmd:"" help:"Build each task's environment, let an agent work in it, and run its tests."`
}

// Run is the grammar of "sandq task run".
type Run struct {
	Paths []string `arg:"" name:"path" sep:"none" help:"A task's folder, or a folder with tasks anywhere below it."`

	Agent        string         `short:"a" xor:"agent" placeholder:"oracle|nop" help:"oracle runs each task's own solution, and nop does nothing."`
	AgentCommand string         `xor:"agent" placeholder:"COMMAND" help:"Your agent: a shell command that runs in the task's machine, with the instruction on stdin and in SANDQ_INSTRUCTION."`
	AgentFiles   string         `type:"existingdir" placeholder:"FOLDER" help:"A folder that your agent finds at /agent."`
	AgentEnv     []string       `short:"e" sep:"none" placeholder:"NAME[=VALUE]" help:"A variable for the agent; with no value, yours."`
	AgentTimeout limits.Seconds `default:"3600" placeholder:"SECONDS" help:"For a task that sets the agent no limit; an hour by default."`
	Attempts     int            `short:"k" default:"1" placeholder:"N" help:"Attempts at each task."`

	Output string `short:"o" placeholder:"FILE" help:"Write a line for each attempt here, not to stdout. The same command again resumes from this file."`
	Fresh  bool   `help:"Make every attempt, whatever the results file holds."`
	Logs   string `placeholder:"FOLDER" help:"Keep each attempt's output and artifacts here."`
	JSON   bool   `help:"Print the summary as JSON."`

	Sandbox    string        `short:"s" placeholder:"NAME" help:"The sandbox to run in, which must be a machine."`
	Offline    bool          `help:"Give no task a network, whatever it asks for, and score it all the same."`
	ForceBuild bool          `help:"Build a task's Dockerfile even if it names a docker_image."`
	Pool       cli.PoolFlags `embed:""`
}

// Validate is called by kong.
func (c *Run) Validate() error {
	c.Agent = strings.ToLower(c.Agent)
	switch {
	case c.AgentCommand == "" && c.Agent != task.Oracle && c.Agent != task.Nop:
		return errors.New("give --agent oracle, --agent nop or --agent-command")
	case c.AgentFiles != "" && c.AgentCommand == "":
		return errors.New("--agent-files needs --agent-command")
	case c.Attempts < 1 || c.Attempts > maxAttempts:
		return fmt.Errorf("--attempts must be from 1 to %d", maxAttempts)
	case c.AgentTimeout == 0 || c.AgentTimeout.Validate() != nil:
		return errors.New("--agent-timeout must be a number of seconds above zero")
	case c.JSON && c.toStdout():
		return errors.New("--json needs -o, since the results would share stdout with it")
	}
	return c.Pool.Validate()
}

func (c *Run) toStdout() bool { return c.Output == "" || c.Output == "-" }

// Run implements the command.
func (c *Run) Run(ctx context.Context, app *cli.App) error {
	run, err := c.prepare(app)
	if err != nil {
		return cli.Usagef("%w", err)
	}
	defer func() { _ = run.Results.Close() }()
	c.Pool.BuiltinMachine, c.Pool.EveryJobHasAnImage = true, true
	c.Pool.Builtin = func(d *sandbox.Definition) { c.adjust(d, app.Engine) }
	backend, err := app.Backend(ctx, c.Pool)
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	run.Backend = backend
	summary, err := run.Run(ctx)
	if ctx.Err() != nil && err != nil && !c.toStdout() && records.Rereadable(c.Output) {
		return fmt.Errorf("%w; run the same command again to resume", err)
	} else if err != nil {
		return cli.AsUsage(err)
	}
	return c.conclude(app, summary)
}

// prepare finds the mistakes in paths and variables before any time is spent.
func (c *Run) prepare(app *cli.App) (_ *task.Run, err error) {
	run := &task.Run{
		Sandbox: c.Sandbox, Attempts: c.Attempts, Parallel: c.Pool.Concurrency,
		Offline: c.Offline, ForceBuild: c.ForceBuild,
		Agent: task.Agent{
			Name: cmp.Or(c.Agent, task.Command), Command: c.AgentCommand, Files: c.AgentFiles, Seconds: c.AgentTimeout,
			Env: map[string]string{},
		},
		LookupEnv: os.LookupEnv, Logs: c.Logs, Stderr: app.Stderr, Noticef: app.Noticef,
	}
	for _, written := range c.AgentEnv {
		name, value, set := strings.Cut(written, "=")
		if !set {
			value, set = os.LookupEnv(name)
		}
		if !set || name == "" {
			return nil, fmt.Errorf("--agent-env: your environment has no variable %q", name)
		}
		run.Agent.Env[name] = value
	}
	if run.Tasks, err = task.Find(c.Paths); err != nil {
		return nil, err
	}
	if c.toStdout() {
		run.Results = batch.StreamResults(app.Stdout)
		return run, nil
	}
	run.Results, err = batch.OpenResults(c.Output, c.Fresh)
	return run, err
}

// adjust makes the built-in sandbox grant what tasks ask for, since no operator has said otherwise.
func (c *Run) adjust(d *sandbox.Definition, engine string) {
	const day = 24 * 3600
	d.Budget.CPU, d.Budget.PIDs, d.Budget.Disk, d.Budget.Scratch = 0, 4096, 64*limits.GiB, limits.GiB
	d.MemoryCeiling, d.TimeoutSeconds = 1024*limits.GiB, day
	switch {
	case c.Offline:
	case engine == sandbox.EngineOCI && !isInstalled("slirp4netns") && !isInstalled("pasta"):
		d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, []string{egress.AnyName}
	default:
		d.NetworkPolicy = jobs.NetworkUnrestricted
	}
}

func isInstalled(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func (c *Run) conclude(app *cli.App, summary *task.Summary) (err error) {
	took := fmt.Sprintf("took %.1f s", summary.Seconds)
	if summary.Kept > 0 {
		took += fmt.Sprintf("; kept %s from an earlier run", english.Plural(summary.Kept, "reward", ""))
	}
	app.Noticef("%s", took)
	switch {
	case c.JSON:
		err = app.PrintJSON(summary)
	case c.toStdout():
		_, err = fmt.Fprint(app.Stderr, summary)
	default:
		_, err = fmt.Fprint(app.Stdout, summary)
	}
	if err == nil && summary.Unscored > 0 {
		err = fmt.Errorf("the score is incomplete: no reward for %s", english.Plural(summary.Unscored, "attempt", ""))
	}
	return err
}
