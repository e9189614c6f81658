package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

const snapAdvice = "Ubuntu's Docker snap cannot start a program under no-new-privileges, which every sandbox sets: " +
	"install Docker from apt instead"

// trialBudget is enough for the supervisor, and for one of its tools beside it.
var trialBudget = limits.Budget{Memory: 64 * limits.MiB, PIDs: 32, Scratch: limits.MiB}

// needsTrial reports whether the engine may have problems that show only when a container is started.
func (s *Sandbox) needsTrial() bool {
	e := s.engine
	return e.Podman || e.Snap || ((e.Remapped || e.SELinux) && s.workspace != nil)
}

// Try starts and removes a container with nothing in it but the workspace. It
// fails if the engine weakens the container, or jobs could not use the workspace.
func (s *Sandbox) Try(ctx context.Context) error {
	image, err := s.images.Get(ctx, s.spec.Image)
	if err != nil {
		return err
	}
	if err := s.provideSupervisor(ctx, image, true); err != nil {
		return err
	}
	t := s.newTopology()
	return errors.Join(explainSnap(t.try(ctx, image), s.engine.Traits), t.remove())
}

func (t *topology) try(ctx context.Context, image *images.Image) error {
	r := engine.Request{Budget: trialBudget}
	b := jobBlueprint(&t.spec, r, image, t.workspace.JobsUser(), &t.engine.System)
	folder, err := t.mountWorkspace(b, r)
	if err != nil {
		return err
	}
	if err := relax(&t.spec, b); err != nil {
		return err
	}
	t.supervise(b, image.ID)
	id, err := t.create(ctx, roleSandbox, roleSandbox, b)
	if err != nil {
		return err
	}
	if err := t.refuseAddedProxy(ctx, id); err != nil {
		return err
	}
	attached, err := t.startAttached(ctx, id)
	if err != nil {
		return err
	}
	if _, err := t.engine.Execute(ctx, tool(id, "find", "/"), daemon.MaxStderr); err != nil {
		return attached.Explain(engine.Within("running a program in a container", err))
	}
	if err := t.checkEmulator(ctx, id, image); err != nil || folder == "" {
		return err
	}
	return engine.Within("workspace", t.workspace.Try(folder, t.workspaceAdvice(), func(args ...string) error {
		_, err := t.engine.Execute(ctx, tool(id, args...), daemon.MaxStderr)
		return err
	}))
}

// checkEmulator refuses an image for another architecture, unless the engine's host can emulate that.
func (t *topology) checkEmulator(ctx context.Context, id string, image *images.Image) error {
	if !t.engine.Foreign(image.Architecture) {
		return nil
	}
	_, err := t.engine.Execute(ctx, daemon.Command{Container: id, Argv: []string{"/bin/sh", "-c", ":"}},
		daemon.MaxStderr)
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), "exec format error") {
		return nil
	}
	return engine.ForeignImage(image.Name, image.Architecture, t.engine.System.Architecture)
}

func tool(id string, args ...string) daemon.Command {
	return daemon.Command{Container: id, Argv: append([]string{supervisor.Program}, args...)}
}

func (s *Sandbox) workspaceAdvice() string {
	switch {
	case s.engine.SELinux:
		return "the engine uses SELinux, so let containers use the folder with `chcon -R -t container_file_t`, " +
			"and check its owner"
	case s.engine.Remapped && !s.engine.Rootless:
		return "the engine's userns-remap maps that id to one from /etc/subuid, so give the folder to that id, " +
			"or open it to all users"
	}
	return s.workspace.Advice(s.engine.Rootless)
}

// refuseAddedProxy catches Podman copying its own proxy settings, passwords included, into containers.
func (t *topology) refuseAddedProxy(ctx context.Context, id string) error {
	if !t.engine.Podman || t.spec.FloorOff {
		return nil
	}
	created, err := t.engine.ContainerInspect(ctx, id)
	if err != nil {
		return t.engine.Failed("inspecting a container", err)
	}
	image, err := t.engine.ImageInspect(ctx, created.Image)
	if err != nil {
		return t.engine.Failed("inspecting an image", err)
	}
	for _, variable := range created.Config.Env {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasSuffix(strings.ToLower(name), "_proxy") &&
			(image.Config == nil || !slices.Contains(image.Config.Env, variable)) {
			return fmt.Errorf("the engine would show jobs its own %s: "+
				"set http_proxy = false in the [containers] table of Podman's containers.conf, or set floor: off", name)
		}
	}
	return nil
}

func explainSnap(err error, traits daemon.Traits) error {
	if err != nil && traits.Snap && strings.Contains(err.Error(), "operation not permitted") {
		return fmt.Errorf("%s: %w", snapAdvice, err)
	}
	return err
}
