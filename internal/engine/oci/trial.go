//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"strings"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// Try starts and removes a container with no services. It fails if jobs could not use the workspace.
func (s *Sandbox) Try(ctx context.Context) (err error) {
	image, err := s.serviceImage(ctx, s.spec.Image)
	if err != nil {
		return err
	}
	r := engine.Request{Budget: limits.DefaultMachineBudget()}
	r.Budget.CPU = 0
	c, h, err := s.startWith(ctx, r, image, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Remove()) }()
	tool := func(args ...string) error { return execute(ctx, c, append([]string{supervisor.Program}, args...)) }
	if err := tool("find", "/"); err != nil || s.workspace == nil {
		return engine.Within("running a program in a container", err)
	}
	folder, _ := s.workspace.Subfolder(r, h.id())
	return engine.Within("workspace", s.workspace.Try(folder, s.workspace.Advice(shim.IDs().Rootless), tool))
}

// execute runs a command that must succeed.
func execute(ctx context.Context, c *engine.Container, argv []string) error {
	var said []byte
	exit, err := c.Run(ctx, supervisor.Step{Argv: argv, Output: func(_ limits.Stream, data []byte) bool {
		said = append(said, data...)
		return len(said) < 4096
	}})
	if err == nil && (exit.Cause != supervisor.Exited || exit.Code != 0 || exit.Signal != 0) {
		return fmt.Errorf("exit code %d: %.500q", exit.Code, exit.Detail+strings.TrimSpace(string(said)))
	}
	return err
}

func foreign(image *layers.Image) bool {
	return image.Architecture != "" && image.Architecture != goruntime.GOARCH
}

// checkEmulator refuses an image for another architecture, unless the host can emulate that.
func checkEmulator(ctx context.Context, c *engine.Container, image *layers.Image) error {
	if !foreign(image) {
		return nil
	}
	err := execute(ctx, c, []string{"/bin/sh", "-c", ":"})
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "exec format error") {
		return engine.ForeignImage(image.Name, image.Architecture, goruntime.GOARCH)
	}
	return nil
}
