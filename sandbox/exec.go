package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
)

// command is a process to start in a running container.
type command struct {
	container string
	user      string // empty: the container's
	argv      []string
	stdin     io.Reader
}

// process is a started command. Docker cannot kill one: abort only hangs up.
type process struct {
	*stream
	engine  *engine
	id      string
	feeding sync.WaitGroup
}

// exitError is a command's failure, as opposed to Docker's.
type exitError struct {
	code   int
	output string
}

func (e *exitError) Error() string { return fmt.Sprintf("exit code %d: %s", e.code, e.output) }

func (e *engine) spawn(ctx context.Context, c command) (*process, error) {
	created, err := e.ContainerExecCreate(ctx, c.container, container.ExecOptions{
		User: c.user, Cmd: c.argv, AttachStdin: c.stdin != nil, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return nil, e.failed("starting a process", err)
	}
	p := &process{engine: e, id: created.ID}
	p.stream, err = attach(ctx, func() (types.HijackedResponse, error) {
		return e.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{})
	})
	if err != nil {
		return nil, e.failed("starting a process", err)
	}
	if c.stdin != nil {
		p.feeding.Go(func() { p.feed(c.stdin) })
	}
	return p, nil
}

func (p *process) close() {
	p.abort()
	p.feeding.Wait()
}

// exitCode is for a process whose output has ended, which the engine may learn first.
func (p *process) exitCode(ctx context.Context) (int, error) {
	for {
		state, err := p.engine.ContainerExecInspect(ctx, p.id)
		if err != nil || !state.Running {
			return state.ExitCode, p.engine.failed("inspecting a process", err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// execute runs a command to its end and returns up to limit bytes of its
// stdout. An exit code other than zero is an [*exitError].
func (e *engine) execute(ctx context.Context, c command, limit int64) ([]byte, error) {
	p, err := e.spawn(ctx, c)
	if err != nil {
		return nil, err
	}
	defer p.close()
	defer context.AfterFunc(ctx, p.abort)()
	stdout, _ := io.ReadAll(io.LimitReader(p, limit))
	_, _ = io.Copy(io.Discard, p) // the exit code tells whether the stream broke
	code, err := p.exitCode(ctx)
	if err == nil && code != 0 {
		said := p.complaint()
		if said == "" { // where the engine itself reports a missing program
			said = string(bytes.ToValidUTF8(bytes.TrimSpace(stdout[:min(len(stdout), maxComplaint)]), nil))
		}
		err = &exitError{code, said}
	}
	return stdout, err
}
