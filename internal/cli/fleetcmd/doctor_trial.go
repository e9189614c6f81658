package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/sandbox"
)

// longestStart bounds the trial, whatever the sandbox's timeout is.
const longestStart = 2 * time.Minute

// try starts a container, to find what only that reveals: a broken runtime, image, service or workspace.
func (e *examination) try(ctx context.Context, definition sandbox.Definition) {
	name := definition.Name
	s, err := sandbox.Open(ctx, definition, e.app.Host())
	if err != nil {
		e.report("trial job", name, failed, "%v", err)
		return
	}
	defer func() { _ = s.Close() }()
	ctx, cancel := context.WithTimeout(ctx, longestStart)
	defer cancel()
	if definition.Workspace != nil {
		if err := s.Try(ctx); err != nil {
			e.report("workspace", name, failed, "%v", err)
			return
		}
		e.report("workspace", name, passed, "jobs can use %s", definition.Workspace.Path)
	}

	began := time.Now()
	c, err := s.Start(ctx, sandbox.Request{Budget: definition.Budget})
	if err != nil {
		e.report("trial job", name, failed, "%v", err)
		return
	}
	startup := time.Since(began)
	if err := errors.Join(runProgram(ctx, c), c.Remove()); err != nil {
		e.report("trial job", name, failed, "%v", err)
		return
	}
	e.report("trial job", name, passed, "a container started in %d ms and ran a program", startup.Milliseconds())
	e.reportPath(name, c.Abilities())
}

// runProgram runs the one program that every container has.
func runProgram(ctx context.Context, c *sandbox.Container) error {
	exit, err := c.Run(ctx, supervisor.Step{Argv: []string{supervisor.Program, "find", "/"}})
	if err == nil && (exit.Cause != supervisor.Exited || exit.Code != 0 || exit.Signal != 0) {
		return fmt.Errorf("a program did not run: exit code %d, signal %d %s", exit.Code, exit.Signal, exit.Detail)
	}
	return err
}

// reportPath warns only of what can change a verdict; the other paths are just slower.
func (e *examination) reportPath(name string, abilities supervisor.Abilities) {
	status := passed
	if abilities.NoLoadFreeClock != "" || abilities.NoOOMCounter != "" {
		status = warned
	}
	e.report("path", name, status, "%v", abilities)
}
