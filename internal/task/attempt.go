package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// faultTries bounds the tries of an attempt that meets faults of ours.
	faultTries = 3

	solutionFolder, agentFolder = "/solution", "/agent"
	agentLogs                   = "/logs/agent"
)

// attempt is one try of the agent at a task.
type attempt struct {
	*Run
	task *Task
	logs *logs

	steps []StepResult
	// doubts are the limits of ours that it has reached.
	doubts []string
	// began is set once the user's own agent has started, which may not be safe or fair to do twice.
	began bool
}

func (r *Run) attempt(ctx context.Context, t *Task, number int) Result {
	began := time.Now()
	var a *attempt
	var err error
	for try := 1; ; try++ {
		a = &attempt{Run: r, task: t, logs: &logs{}}
		if err = cmp.Or(t.Err, ctx.Err()); err == nil {
			a.logs = newLogs(r.Logs, t.Name, number, func(err error) { r.noticeOnce("cannot keep the logs: %v", err) })
			err = a.run(ctx)
		}
		if outcomeOf(ctx, err) != Error || a.began || try == faultTries {
			break
		}
	}
	result := Result{
		Task: t.Name, Attempt: number, Outcome: outcomeOf(ctx, err), Steps: a.steps, Path: t.Path, Agent: r.Agent.Name,
		Seconds: math.Round(time.Since(began).Seconds()*100) / 100, Format: resultFormat,
		Isolated: len(t.steps) > 0 && !slices.ContainsFunc(t.steps, func(s step) bool { return !s.separate() }),
	}
	var rewards Rewards
	if err == nil {
		rewards = combine(a.steps, t.settings.Strategy)
	}
	switch {
	case len(a.doubts) > 0 && !rewards.full() && result.Outcome != Cancelled:
		result.Outcome, result.Error = Limit, strings.Join(a.doubts, "; ")
	case err != nil:
		result.Error = err.Error()
	default:
		result.Rewards, result.Reward = rewards, new(rewards.value())
	}
	return result
}

func outcomeOf(ctx context.Context, err error) Outcome {
	explained, ok := errors.AsType[*failure](err)
	_, refused := errors.AsType[*jobs.FieldError](err)
	switch {
	case err == nil:
		return Scored
	case ctx.Err() != nil:
		return Cancelled
	case ok:
		return explained.outcome
	case inside.IsLimit(err):
		return Limit
	case refused: // such as a user that the image lacks
		return EnvironmentFailed
	}
	return Error
}

func (a *attempt) doubt(format string, args ...any) {
	if doubt := fmt.Sprintf(format, args...); !slices.Contains(a.doubts, doubt) {
		a.doubts = append(a.doubts, doubt)
	}
}

func (a *attempt) run(ctx context.Context) error {
	t := a.task
	d := definition{settings: &t.settings.Environment, folder: filepath.Join(t.Path, "environment"), uploads: true}
	usual := d.settings.networkSettings
	d.phases = []networkSettings{usual}
	for i := range t.steps {
		s := &t.steps[i]
		d.phases = append(d.phases, s.agent.networkSettings.or(usual))
		if !s.separate() {
			d.phases = append(d.phases, s.verifier.networkSettings.or(usual))
		}
		// What is missing is found before any time is spent.
		_, agentErr := a.agentCommand(s)
		_, envErr := a.expand(s.verifier.Env)
		if err := cmp.Or(agentErr, envErr); err != nil {
			return err
		}
	}
	e, err := a.start(ctx, d)
	defer e.close(ctx)
	for i := 0; err == nil && i < len(t.steps); i++ {
		s := &t.steps[i]
		a.steps, a.logs.step = append(a.steps, StepResult{Name: s.name}), s.name
		err = a.runStep(ctx, e, s, &a.steps[i], i == len(t.steps)-1)
		if err != nil && s.name != "" {
			err = fmt.Errorf("step %s: %w", s.name, err)
		}
		if !a.steps[i].Rewards.reaches(s.minimum) {
			break
		}
	}
	if outcomeOf(ctx, err) == EnvironmentFailed && e.Session != nil {
		_ = e.audit(ctx) // a limit of ours may be why
	}
	return err
}

func (a *attempt) runStep(ctx context.Context, e *environment, s *step, result *StepResult, last bool) error {
	if err := a.setUp(ctx, e, s); err != nil {
		return err
	}
	if err := a.runAgent(ctx, e, s, result); err != nil {
		return err
	}
	artifacts, err := e.collect(ctx, s, last)
	for _, copied := range artifacts {
		defer copied.close()
		a.logs.save("artifacts", copied)
	}
	if err != nil {
		return err
	}
	if s.separate() {
		if err := e.audit(ctx); err != nil {
			return err
		}
		if last { // its room may be the verifier's only chance of any
			e.close(ctx)
		}
		return a.verifyApart(ctx, s, result, artifacts)
	}
	v := &verification{e, s, result, a.task.testFolders(s)}
	run := v.runBesideAgent
	if result.AgentExitCode == nil {
		run = v.runOpenly
	}
	if err := v.verify(ctx, run); err != nil || last {
		return err
	}
	return v.clear(ctx)
}

func (a *attempt) agentUser(e *environment, s *step) string {
	return cmp.Or(userOf(s.agent.User), e.user)
}

// setUp gives a named step its files, runs its setup.sh and waits for its health check.
func (a *attempt) setUp(ctx context.Context, e *environment, s *step) error {
	if s.name == "" {
		return nil
	}
	files := filepath.Join(s.folder, "workdir")
	if err := cmp.Or(e.enterPhase(ctx, networkSettings{}), e.uploadPart(ctx, files, e.workdir)); err != nil {
		return err
	}
	if exists(files, "setup.sh") {
		log := a.logs.open("setup.log")
		defer log.Close()
		user := a.agentUser(e, s)
		ended, err := e.run(ctx, inside.Command{
			Argv: confined(shell("./setup.sh"), user), Dir: e.workdir, User: user,
			Timeout: valueOr(e.settings.BuildSeconds, usualBuildSeconds).Duration(),
		}, nil, log)
		if err != nil {
			return err
		} else if ended.ShellCode() != 0 {
			return fail(EnvironmentFailed, "setup.sh exited with %d: %s", ended.ShellCode(), ended.output)
		}
	}
	return e.awaitHealth(ctx, s.healthcheck)
}

// agentRun is what an agent does in one step. With no script, it does nothing.
type agentRun struct {
	script string
	env    map[string]string
	input  []byte
	// files is a folder of this host, which is put at place.
	files, place string
}

func (a *attempt) agentCommand(s *step) (agentRun, error) {
	switch a.Agent.Name {
	case Nop:
		return agentRun{}, nil
	case Oracle:
		solution := filepath.Join(s.folder, "solution")
		if !exists(solution, "solve.sh") {
			return agentRun{}, fail(InvalidTask, "the oracle needs %s", filepath.Join(solution, "solve.sh"))
		}
		env, err := a.expand(a.task.settings.Solution.Env)
		env = merge(map[string]string{"DEBIAN_FRONTEND": "noninteractive"}, env, a.Agent.Env)
		return agentRun{script: solutionFolder + "/solve.sh", env: env, files: solution, place: solutionFolder},
			cmp.Or(err, a.task.own(solution))
	}
	instruction, err := a.task.readFile(filepath.Join(s.folder, "instruction.md"))
	if err != nil {
		return agentRun{}, fail(InvalidTask, "%v", err)
	}
	run := agentRun{
		script: a.Agent.Command, env: merge(a.Agent.Env), files: a.Agent.Files, place: agentFolder,
		input: append([]byte{}, records.Text(instruction)...),
	}
	const variable = "SANDQ_INSTRUCTION"
	text := string(run.input)
	if limits.Bytes(len(variable+text)+2) < limits.MaxArgument && !strings.ContainsRune(text, 0) {
		run.env[variable] = text
	}
	return run, nil
}

func (a *attempt) runAgent(ctx context.Context, e *environment, s *step, result *StepResult) error {
	run, err := a.agentCommand(s)
	if err != nil || run.script == "" {
		return err
	}
	if run.files != "" {
		if err := cmp.Or(e.remove(ctx, run.place), e.upload(ctx, run.files, run.place)); err != nil {
			return err
		}
	}
	var before map[string]string
	if !s.separate() {
		before, err = e.links(ctx)
	}
	if err = cmp.Or(err, e.enterPhase(ctx, s.agent.networkSettings)); err != nil {
		return err
	}
	log := a.logs.open("agent.log")
	defer log.Close()
	user, seconds := a.agentUser(e, s), valueOr(s.agent.Seconds, a.Agent.Seconds)
	a.began = a.Agent.Name == Command
	ended, err := e.run(ctx, inside.Command{
		Argv: confined(shell(run.script), user), Env: run.env, Dir: e.workdir, User: user, Timeout: seconds.Duration(),
	}, run.input, log)
	if err != nil {
		return err
	}
	result.AgentExitCode, result.AgentTimedOut = new(ended.ShellCode()), ended.TimedOut
	result.AgentOutput = ended.output
	switch cpu := e.watch.ours[""].CPU; {
	case ended.ShellCode() == 1 && strings.HasPrefix(ended.output, wire.ConfineFailed):
		return fmt.Errorf("the agent did not start: %s", strings.TrimSpace(ended.output))
	case ended.TimedOut && s.agent.Seconds == nil:
		a.doubt("the agent was stopped after the %v seconds of --agent-timeout", seconds)
	case ended.TimedOut && cpu > 0:
		a.doubt("the agent ran out of time with the sandbox's %v cores, a limit that the task did not set", cpu)
	}
	e.keepLogs(ctx, agentLogs)
	if s.separate() {
		return nil
	}
	return e.removeLinksToTests(ctx, before)
}
