package docker

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/docker/engine"
	"github.com/sandq/sandq/internal/supervisor"
)

const (
	// keeperUser runs PID 1 of a container without a supervisor; jobs cannot signal another user.
	keeperUser = "65533:65533"
	// helperPIDs is room for the shells and relays around a step, and for the runtime as it starts one.
	helperPIDs = 16
	// stopTimeout is how long a step may take to end before its container is given up.
	stopTimeout = 20 * time.Second
)

var (
	//go:embed plain_step.sh
	stepScript string
	//go:embed plain_stop.sh
	stopScript string
)

// idle makes PID 1 a shell that reaps orphans while it waits for its stream to close.
func (b *blueprint) idle() {
	b.tether([]string{"sh", "-c", "cat >/dev/null; exit"})
	b.config.User = keeperUser
	b.host.PidsLimit = new(*b.host.PidsLimit + helperPIDs)
}

// execRunner runs steps through Docker exec, for images without python3.
type execRunner struct {
	engine          *engine.Engine
	container, user string
	workspace       bool
	// discard gives the container up, after a step whose verdict stands.
	discard func()
	// draining reads on after a step, for its background processes, until the container's life ends.
	draining *sync.WaitGroup
	life     context.Context
}

func (r *execRunner) shell(script string, args ...string) engine.Command {
	return engine.Command{Container: r.container, User: r.user, Argv: append([]string{"sh", "-c", script, "sh"}, args...)}
}

// Run implements runner.
func (r *execRunner) Run(ctx context.Context, step supervisor.Step) (supervisor.Exit, error) {
	if step.Mode == supervisor.Cell {
		return supervisor.Exit{Cause: supervisor.NotFound, Detail: "stateful jobs need python3 3.8 or later in the image"}, nil
	}
	layout := step.Layout(r.workspace)
	earlier, err := r.prepare(ctx, &layout)
	if failure, found := errors.AsType[*engine.ExitError](err); found && r.engine.StillRunning(ctx, r.container) == nil {
		return supervisor.Exit{Cause: supervisor.NotPrepared, Detail: failure.Output}, nil
	} else if ctx.Err() != nil {
		return supervisor.Exit{Cause: supervisor.Stopped}, nil
	} else if err != nil {
		return supervisor.Exit{}, err
	}

	exit, err := r.runProgram(ctx, &step, &layout)
	if err != nil {
		return exit, err
	}
	if stopped := exit.Cause == supervisor.Stopped || exit.Cause == supervisor.RunLimitReached; stopped || step.OwnFolder || !step.Retain {
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		if _, err := r.engine.Execute(stopping, r.shell(stopScript, earlier...), 0); err != nil {
			r.discard()
		}
	}
	if len(step.Collect) > 0 {
		if exit.Files, exit.LeftOut, err = r.collect(ctx, &step, layout.Folder); err != nil {
			exit.LeftOut = fmt.Sprintf("the files could not be collected: %v", err)
		}
	}
	return exit, nil
}

// runProgram returns when the program has ended or must be stopped.
func (r *execRunner) runProgram(ctx context.Context, step *supervisor.Step, layout *supervisor.Layout) (supervisor.Exit, error) {
	mark := rand.Text()
	// The step's variables are set by the script: a PATH given to the exec would hide the shell itself.
	run := r.shell(stepScript, slices.Concat([]string{mark, layout.Folder, strconv.Itoa(len(step.Env))}, step.Env, layout.Argv)...)
	run.Stdin = bytes.NewReader(step.Stdin)
	starting, cancel := uninterrupted(ctx)
	defer cancel()
	p, err := r.engine.Spawn(starting, run)
	if err != nil {
		return supervisor.Exit{}, err
	}
	watcher := newStepWatcher(mark, step.Output)
	r.draining.Go(func() {
		defer p.Close()
		defer context.AfterFunc(r.life, p.Abort)()
		watcher.read(&p.Frames)
	})
	exit, reported := watcher.wait(ctx, step.RunLimit)
	if exit.Cause == supervisor.NotFound {
		exit.Detail = fmt.Sprintf("%.200s: not found in the image, or not executable", layout.Argv[0])
	}
	if reported {
		return exit, nil
	}
	// The program killed the shell around it, or the container has gone.
	asking, cancel := uninterrupted(ctx)
	defer cancel()
	if exit.Code, err = p.ExitCode(asking); err == nil {
		err = within("the container", r.engine.StillRunning(asking, r.container))
	}
	if err == nil && exit.Code == 0 {
		exit.Signal = 9
	}
	return exit, err
}
