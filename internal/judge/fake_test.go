package judge_test

import (
	"bufio"
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

var errBroken = errors.New("the container was removed")

// fake is an Exec whose processes are Go functions. Like the pool's, it tries three containers.
type fake struct {
	program, compiler, checker func(*process)

	definition sandbox.Definition
	policy     jobs.Policy
	builds     *judge.Builds
	image      string
	onOutput   func(jobs.Chunk)
	// waited is how much of a job's timeout has gone before it runs.
	waited time.Duration
	// series has the length of each series that was sent.
	series []int
}

func newFake(program func(*process)) *fake {
	return &fake{
		program: program, definition: sandbox.Default("default"), policy: jobs.DefaultPolicy("default"),
		builds: judge.NewBuilds(), image: "first",
	}
}

// judge gives the job's result. If there is no verdict, its status is the one that a pool would give.
func (f *fake) judge(job jobs.Job) jobs.Result {
	result := jobs.Unrun(&job, jobs.Error, "")
	job, err := f.policy.Resolve(job)
	var plan *judge.Judge
	if err == nil {
		plan, err = judge.New(&job, judge.Sandbox{Definition: &f.definition, Policy: &f.policy, Builds: f.builds})
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), job.TimeoutSeconds.Duration()-f.waited, judge.ErrTimeUp)
	defer cancel()
	if err == nil {
		err = plan.Run(ctx, &fakeExec{fake: f, job: &job}, &result, f.onOutput)
	}
	if err == nil {
		return result
	}
	result.Status, result.Error = jobs.Error, err.Error()
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok {
		result.Status, result.ErrorField = jobs.Rejected, refusal.Field
	} else if ctx.Err() != nil {
		result.Status = jobs.Expired
	}
	return result
}

func (f *fake) expect(t *testing.T, status jobs.Status, job jobs.Job) jobs.Result {
	t.Helper()
	result := f.judge(job)
	require.Equal(t, status, result.Status, result.Error)
	return result
}

type fakeExec struct {
	*fake
	job  *jobs.Job
	need judge.Need
}

func (e *fakeExec) Do(ctx context.Context, need judge.Need, work func(judge.Container) error) error {
	e.need = need
	for attempt := 1; ctx.Err() == nil; attempt++ {
		if err := work(e); !errors.Is(err, errBroken) || attempt == judge.MaxContainers {
			return err
		}
	}
	return ctx.Err()
}

func (e *fakeExec) Info() judge.Info {
	return judge.Info{Image: e.image, Budget: e.job.Budget.Or(e.definition.Budget), CheckerBudget: e.definition.Budget}
}

func (e *fakeExec) Run(ctx context.Context, step supervisor.Step) (judge.Exit, error) {
	if e.need.Compiler {
		return start(ctx, step, e.compiler)
	}
	return start(ctx, step, e.program)
}

func (e *fakeExec) RunSeries(ctx context.Context, steps []supervisor.Step, done func(judge.Exit) bool) error {
	e.series = append(e.series, len(steps))
	for _, step := range steps {
		exit, err := e.Run(ctx, step)
		if err != nil || !done(exit) {
			return err
		}
	}
	return nil
}

func (e *fakeExec) RunChecker(ctx context.Context, step supervisor.Step) (supervisor.Exit, error) {
	exit, err := start(ctx, step, e.checker)
	return exit.Exit, err
}

// process is a running step. A method that finds the step stopped does not return.
type process struct {
	supervisor.Step
	ctx   context.Context
	lines *bufio.Reader
	exit  judge.Exit
	err   error
}

var errRunLimit = errors.New("run limit")

func start(ctx context.Context, step supervisor.Step, main func(*process)) (judge.Exit, error) {
	if step.RunLimit > 0 {
		limited, cancel := context.WithTimeoutCause(ctx, step.RunLimit, errRunLimit)
		defer cancel()
		ctx = limited
	}
	p := &process{Step: step, ctx: ctx, lines: bufio.NewReader(step.Input)}
	p.exit.Cause, p.exit.MaxRSS = supervisor.Exited, limits.MiB
	began, ended := time.Now(), make(chan struct{})
	go func() {
		defer close(ended)
		main(p)
	}()
	<-ended
	p.exit.Wall = time.Since(began)
	return p.exit, p.err
}

func (p *process) stop() {
	p.exit.Cause = supervisor.Stopped
	if errors.Is(context.Cause(p.ctx), errRunLimit) {
		p.exit.Cause = supervisor.RunLimitReached
	}
	runtime.Goexit()
}

func (p *process) write(stream limits.Stream, text string) {
	if !p.Output(stream, []byte(text)) {
		p.stop()
	}
}

func (p *process) print(text string) { p.write(limits.Stdout, text) }

func (p *process) quit(code int, stderr string) {
	p.write(limits.Stderr, stderr)
	p.exit.Code = code
	runtime.Goexit()
}

func (p *process) breakContainer() {
	p.err = errBroken
	runtime.Goexit()
}

func (p *process) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-p.ctx.Done():
		p.stop()
	}
}

// compute is a sleep that counts as CPU time.
func (p *process) compute(d time.Duration) {
	began := time.Now()
	defer func() { p.exit.CPU += time.Since(began) }()
	p.sleep(d)
}

// readLine reads live input, and gives "" at its end.
func (p *process) readLine() string {
	read := make(chan string, 1)
	go func() {
		line, _ := p.lines.ReadString('\n')
		read <- strings.TrimSpace(line)
	}()
	select {
	case line := <-read:
		return line
	case <-p.ctx.Done():
		p.stop()
		return ""
	}
}

func (p *process) file(path string) string {
	for _, file := range p.Files {
		if file.Path == path {
			return string(file.Data)
		}
	}
	return ""
}

// output is the program's, as a testlib checker gets it.
func (p *process) output() string {
	if p.Args[1] == "/dev/stdin" {
		return p.readLine()
	}
	return p.file(p.Args[1])
}

// follow runs commands that are separated by ";".
func (p *process) follow(script string) {
	for command := range strings.SplitSeq(script, ";") {
		verb, rest, _ := strings.Cut(strings.TrimLeft(command, " "), " ")
		number, _ := strconv.Atoi(rest)
		duration, _ := time.ParseDuration(rest)
		switch verb {
		case "print":
			p.print(rest + "\n")
		case "write":
			p.print(strings.Repeat("x", number))
		case "log":
			p.write(limits.Stderr, strings.Repeat("e", number))
		case "read":
			p.readLine()
		case "sleep":
			p.sleep(duration)
		case "compute":
			p.compute(duration)
		case "exit":
			p.quit(number, "")
		case "signal":
			p.exit.Signal = number
			runtime.Goexit()
		case "oom":
			p.exit.Signal, p.exit.OutOfMemory = 9, true
			runtime.Goexit()
		case "break":
			p.breakContainer()
		case "crash":
			p.err = errors.Join(errBroken, sandbox.ErrCrashed)
			runtime.Goexit()
		case "":
		default:
			panic("no such command: " + verb)
		}
	}
}

// followsStdin and followsSource are programs whose script is their input, or their code.
func followsStdin(p *process)  { p.follow(string(p.Stdin)) }
func followsSource(p *process) { p.follow(string(p.Source)) }

// breaking breaks the container of its first runs.
func breaking(times int, main func(*process)) func(*process) {
	return func(p *process) {
		if times > 0 {
			times--
			p.breakContainer()
		}
		main(p)
	}
}

func verdicts(result jobs.Result) (summary []string) {
	for _, test := range result.Tests {
		if test.Passed {
			summary = append(summary, "passed")
		} else {
			summary = append(summary, string(test.Status))
		}
	}
	return summary
}
