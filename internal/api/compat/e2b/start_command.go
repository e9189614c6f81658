package e2b

import (
	"context"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
)

const (
	startProcess = "start-command"
	// E2B's own pace and patience for a template's ready command.
	readyInterval, longestReady = 2 * time.Second, 10 * time.Minute
)

// runStartCommand is for a new sandbox. An image keeps no process, so what E2B starts once is started in each.
func (s *sandbox) runStartCommand(ctx context.Context, start fleet.StartCommand) error {
	inShell := func(id, script string) inside.Command {
		return inside.Command{ID: id, Argv: []string{"/bin/bash", "-l", "-c", script}, MergeOutput: true}
	}
	if start.Command != "" {
		if _, err := s.inside().Start(ctx, inShell(startProcess, start.Command)); err != nil {
			return err
		}
	}
	if start.Ready == "" {
		return nil
	}
	for deadline := time.Now().Add(longestReady); time.Now().Before(deadline); {
		check := inShell("ready-command", start.Ready)
		check.Timeout = time.Until(deadline)
		process, err := s.inside().Start(ctx, check)
		if err == nil {
			process, err = s.inside().Wait(ctx, process.ID)
		}
		if err != nil || succeeded(&process) {
			return err
		}
		started, err := s.inside().Process(ctx, startProcess)
		if err == nil && !started.Running && !succeeded(&started) {
			return refuse(http.StatusInternalServerError, "the template's start command failed")
		}
		if !fleet.Sleep(ctx, readyInterval) {
			return ctx.Err()
		}
	}
	return refuse(http.StatusInternalServerError, "the template's ready command did not succeed within %v", longestReady)
}

func succeeded(process *inside.Process) bool {
	return process.ExitCode != nil && *process.ExitCode == 0
}
