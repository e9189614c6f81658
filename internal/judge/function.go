package judge

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/judge/calls"
	"github.com/sandq/sandq/internal/language/pyvalue"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// processAllowance is the margin in the time limit of a harness process. The harness times each
// call, but the program can disable that timer. As a backstop, the supervisor kills the process
// after its load limit, its longest call's limit and this margin; the remaining calls go to a new
// process.
const processAllowance = 10 * time.Second

// timerSlack is how far past its limit a call may get before the harness's timer ends it.
const timerSlack = 50 * time.Millisecond

// caller calls a job's function on its cases, as many as it can in one process.
type caller struct {
	*cases
	// window is how many cases the next process is sent. It shrinks when a process ends early, so
	// that a program that keeps crashing is not sent all the remaining cases each time.
	window int
	// printed is what the program has printed, in all its processes.
	printed *capture
	// unreadable is set when a process has said that it cannot build the next case's arguments.
	unreadable bool
}

// callProcess is one run of the harness, from the next case up to but not including case end.
type callProcess struct {
	container Container
	end       int
	reader    calls.Reader
	loaded    bool
	// stopped is true once no more reports are wanted; err is set if an error was the reason.
	stopped bool
	err     error
}

func newCaller(s *cases) *caller {
	printed := newLog(s.job.MaxOutputBytes)
	printed.onOutput = s.onOutput
	return &caller{cases: s, window: len(s.job.Tests), printed: printed}
}

// advance runs one process.
func (c *caller) advance(ctx context.Context, container Container) error {
	if c.unreadable {
		return c.checkArguments(ctx, container)
	}
	first := c.next()
	process := &callProcess{container: container, end: min(first+c.window, len(c.job.Tests))}
	longest := func() limits.Bytes { return c.outputCap(min(c.next(), process.end-1)) }
	take := func(report calls.Report) bool { return c.take(ctx, process, report) }
	step := c.harnessStep(first, process.end)
	step.Output = func(stream limits.Stream, data []byte) bool {
		if stream == limits.Stdout {
			return c.printed.write(stream, data)
		}
		process.stopped = process.stopped || !process.reader.Feed(data, longest, take)
		return !process.stopped
	}
	end, err := c.runStep(ctx, container, step, newLog(0))
	switch {
	case process.err != nil:
		return process.err
	case c.finished:
		return nil
	case err != nil && !process.stopped && c.next() < process.end:
		return err
	}
	c.window = max(1, 2*(c.next()-first))
	if process.stopped || c.next() == process.end || (end.Cause == supervisor.RunLimitReached && c.next() > first) {
		return nil
	}
	if err := c.explain(ctx, container, &end); err != nil {
		return err
	}
	return c.recordCall(ctx, process, &end)
}

// checkArguments tries the next case's arguments in a process without the program, which may have
// forged the report about them, or sabotaged the harness. Only this one can get the job rejected.
func (c *caller) checkArguments(ctx context.Context, container Container) error {
	index := c.next()
	step := c.harnessStep(index, index+1)
	step.Files, step.Env, step.Dir, step.RunLimit = nil, nil, "", 0
	step.Stdin = calls.NewInput("def f(*args): pass", "f", 0, 0).Add(c.job.Tests[index].Args, 0, limits.KiB)
	var reader calls.Reader
	var last calls.Report
	step.Output = func(stream limits.Stream, data []byte) bool {
		return stream == limits.Stdout || reader.Feed(data, func() limits.Bytes { return limits.KiB },
			func(report calls.Report) bool { last = report; return true })
	}
	if _, err := c.runStep(ctx, container, step, newLog(0)); err != nil {
		return err
	}
	c.unreadable = false
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case last.Kind == calls.Unreadable:
		return refuse(fmt.Sprintf("tests.%d.args", index), "Python cannot build them: %q", excerptOf(last.Text, excerpt))
	}
	var end ending
	end.set(jobs.Failed, "the program kept its arguments from being built")
	return c.record(ctx, container, &end)
}

func (c *caller) harnessStep(first, end int) supervisor.Step {
	longest, unlimited := time.Duration(0), false
	for i := first; i < end; i++ {
		longest, unlimited = max(longest, c.limit(i)), unlimited || c.limit(i) == 0
	}
	// Loading has its own limit: importing a large library can take far longer than one call may.
	loadLimit := max(longest, c.job.RunTimeoutSeconds.Duration(), processAllowance)
	step := c.step(end - 1)
	step.Source, step.Harness, step.RunLimit = calls.Harness, true, loadLimit+longest+processAllowance
	step.Scrub = !step.Retain && (step.Scrub || end-first > 1)
	if unlimited {
		loadLimit, step.RunLimit = 0, 0
	}
	input := calls.NewInput(c.job.Code, c.job.Function, loadLimit, c.timeLeft())
	for i := first; i < end; i++ {
		input = input.Add(c.job.Tests[i].Args, c.ownLimit(i), c.outputCap(i))
	}
	step.Stdin = input
	return step
}

// take judges one call from the harness's report of it, and returns whether to keep reading reports.
func (c *caller) take(ctx context.Context, process *callProcess, report calls.Report) (more bool) {
	index := c.next()
	if c.finished || index == process.end {
		return false
	}
	if report.Kind == calls.Loaded && !process.loaded {
		process.loaded = true
		c.cpu += report.CPU
		return true
	}
	var end ending
	end.Wall, end.CPU = report.Wall, report.CPU
	outcome, goesOn, limit := &end.outcome, process.loaded, c.limit(index)
	stoppedItsTimer := process.loaded && limit > 0 && report.CPU > limit+timerSlack
	switch {
	case report.Kind == calls.Unreadable:
		c.unreadable = true
		return false
	case report.Kind == calls.TimedOut || stoppedItsTimer:
		c.setTooSlow(&end)
		goesOn = false
	case report.Kind == calls.Raised:
		outcome.Status, outcome.ExitCode, outcome.Stderr = jobs.Failed, new(1), report.Text
	case report.Kind == calls.Oversize || limits.Bytes(len(report.Text)) > c.outputCap(index):
		end.set(jobs.OutputLimitExceeded, "the function returned more than max_output_bytes")
		outcome.Truncated = true
	case report.Kind == calls.Returned && process.loaded && isValue(report.Text):
		outcome.Status, outcome.ExitCode, end.returned = jobs.Succeeded, new(0), jobs.Value(report.Text)
	default:
		end.set(jobs.Failed, "the program wrote over the report of its call")
		outcome.Stderr, goesOn = excerptOf(report.Text, excerpt), false
	}
	process.err = c.recordCall(ctx, process, &end)
	// After the last call the process ends by itself, which is quicker than being stopped.
	return process.err == nil && goesOn && (!c.finished || c.next() == process.end)
}

func (c *caller) recordCall(ctx context.Context, process *callProcess, end *ending) error {
	if err := c.record(ctx, process.container, end); err != nil {
		return err
	}
	c.finished = c.finished || !process.loaded // a program that fails to load would fail every case
	return nil
}

// isValue also rejects JSON with duplicate keys, which would make the stored result unreadable.
func isValue(text string) bool {
	return pyvalue.Check(text) == nil && new(jobs.Value).UnmarshalJSON([]byte(text)) == nil
}

// explain classifies the call during which the process ended.
func (c *caller) explain(ctx context.Context, container Container, end *ending) error {
	if err := c.classify(ctx, container, end); err != nil {
		return err
	}
	limit := c.limit(c.next())
	usedItsCPU := end.Cause == supervisor.Exited && end.Signal == calls.CPULimitSignal && limit > 0
	switch status := end.outcome.Status; {
	case usedItsCPU || end.Cause == supervisor.RunLimitReached:
		end.outcome = jobs.Outcome{}
		c.setTooSlow(end)
		end.Wall = min(end.Wall, limit)
		end.CPU = min(end.CPU, end.Wall)
	case status == jobs.Succeeded || status == jobs.Failed:
		end.outcome.Status, end.why = jobs.Failed, cmp.Or(end.why, "the program ended before the function returned")
	}
	return nil
}

// keepPrinted makes what the program printed the job's stdout.
func (c *caller) keepPrinted() {
	printed, _ := c.printed.output.Text()
	_, stderr := c.result.Output()
	c.result.SetOutput(printed, stderr)
	c.result.Truncated = c.result.Truncated || c.printed.output.Exceeded()
}
