package judge

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/judge/checkers"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
)

const (
	// notFoundCode is a shell's exit code for a command that it cannot find.
	notFoundCode = 127
	killSignal   = 9
)

// fullHeap matches the out-of-memory message of a JVM or of Node. Their heaps are sized to fit the
// budget, so they fail with this message before the kernel's OOM killer acts.
var fullHeap = regexp.MustCompile(`(?m)^(` +
	`Exception in thread ".*" java\.lang\.OutOfMemoryError: (Java heap space|GC overhead)` +
	`|Exception: java\.lang\.OutOfMemoryError thrown from|FATAL ERROR: .*JavaScript heap out of memory)`)

// ending is a step's exit, with what it wrote.
type ending struct {
	Exit
	outcome jobs.Outcome
	// why explains the outcome's status.
	why string
	// flooded means that the step wrote more than it may, and cut that its stdout may not be whole.
	flooded, cut bool
	// ofOwnBinary means that the step's command was a file that its compiler made.
	ofOwnBinary bool
	// returned is the result of a function's call.
	returned jobs.Value
	// verdict is set when an interactor has judged the case.
	verdict *checkers.Verdict
}

// classify sets the status of a step of the program. It returns an error if the step ended for a
// reason that is not the program's doing.
func (r *run) classify(ctx context.Context, c Container, end *ending) error {
	return r.classifyFor(ctx, &r.source, c, end)
}

// classifyFor is classify for a step that builds or runs any source.
func (r *run) classifyFor(ctx context.Context, s *source, c Container, end *ending) error {
	outcome, budget := &end.outcome, c.Info().Budget
	if end.Cause == supervisor.Exited {
		outcome.ExitCode = new(end.Code)
		if end.Signal != 0 {
			outcome.ExitCode, outcome.Signal = new(128+end.Signal), wire.SignalName(end.Signal)
		}
	}
	switch {
	case end.Cause == supervisor.NotPrepared:
		return refuse(end.Field, "the job could not be set up in its container: %s", end.Detail)
	case end.Cause == supervisor.NotFound && s.code != "" && !end.ofOwnBinary:
		return s.notInImage(end.Detail)
	case end.Cause == supervisor.NotFound:
		end.set(jobs.Failed, "%s", end.Detail)
		outcome.ExitCode = new(notFoundCode)
		outcome.Stderr = strings.ToValidUTF8(end.Detail, "\uFFFD") + "\n"
	case end.OverranDisk:
		end.set(jobs.OutOfDisk, "the machine has used up its budget.disk_bytes, %v%s", budget.Disk, end.Detail)
		if outcome.ExitCode == nil || *outcome.ExitCode == 0 {
			outcome.ExitCode, outcome.Signal = new(128+killSignal), wire.SignalName(killSignal)
		}
	case end.flooded:
		end.set(jobs.OutputLimitExceeded, "the program wrote more than max_output_bytes")
	case end.Cause == supervisor.Stopped && !timeIsUp(ctx):
		return errors.New("the program was stopped")
	case end.OutOfMemory:
		end.set(jobs.OutOfMemory, "the kernel killed a process at the memory limit, %v", budget.Memory)
	case end.Cause == supervisor.RunLimitReached:
		r.setTooSlow(end)
	case end.Cause == supervisor.Stopped && r.hadItsTime(end):
		end.set(jobs.TimedOut, "stopped at timeout_seconds, %v s", r.job.TimeoutSeconds)
	case end.Cause == supervisor.Stopped:
		return ErrTimeUp
	case *outcome.ExitCode == 0:
		outcome.Status = jobs.Succeeded
	case fullHeap.MatchString(outcome.Stderr):
		end.set(jobs.OutOfMemory, "the program's heap filled the memory budget, %v", budget.Memory)
	default:
		outcome.Status = jobs.Failed
	}
	return nil
}

func (end *ending) set(status jobs.Status, why string, args ...any) {
	end.outcome.Status, end.why = status, fmt.Sprintf(why, args...)
}

func (r *run) setTooSlow(end *ending) {
	end.set(jobs.TimedOut, "stopped at run_timeout_seconds, %v s", r.runLimit().Seconds())
}

// runLimit is the run timeout of the program, or of the case that is running.
func (r *run) runLimit() time.Duration {
	if next := len(r.result.Tests); next < len(r.job.Tests) {
		return r.ownLimit(next)
	}
	return r.job.RunTimeoutSeconds.Duration()
}

func timeIsUp(ctx context.Context) bool { return errors.Is(context.Cause(ctx), ErrTimeUp) }

// hadItsTime reports whether reaching timeout_seconds counts as timed_out rather than expired: the
// program has no run timeout, and ran for over half of that time, less its waits for a CPU. With an
// interactor, which may have kept it waiting, only its CPU time counts.
func (r *run) hadItsTime(end *ending) bool {
	used := r.ran
	if r.interactor != nil {
		used = end.CPU
	}
	return r.runLimit() == 0 && r.isMostOfTimeout(used)
}

func (r *run) isMostOfTimeout(used time.Duration) bool {
	return used > r.job.TimeoutSeconds.Duration()/2
}
