package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"

	"github.com/sandq/sandq/limits"
)

// failureLines is how much of a service's log goes into the error when it fails.
const failureLines = 20

func (s *Service) source() source { return source{image: s.Image, folder: s.DockerPath} }

func (s *Service) budget() limits.Budget { return s.Budget.Or(limits.DefaultBudget()) }

func (s *Service) names() []string { return append([]string{s.Name}, s.Aliases...) }

func (s *Service) account(image *image) account {
	if user, set := parseAccount(s.User); set {
		return user
	}
	if user, numeric := parseAccount(image.user); numeric && user.uid != 0 {
		return user.withoutRoot()
	}
	return nobody
}

func (s *Service) blueprint(image *image, private *bridge, info *system.Info) (*blueprint, error) {
	user, budget := s.account(image), s.budget()
	b := lockdown(image, user, budget, info)
	// Databases insist on owning their folders, and keep their sockets in /run.
	for _, folder := range slices.Concat([]string{"/run"}, image.volumes, s.WritablePaths) {
		b.scratch(budget.Scratch, user, path.Clean(folder))
	}
	b.config.Hostname, b.config.Cmd = s.Name, s.Command
	b.config.Env = assignments(s.Environment)
	b.host.LogConfig = container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "1m", "max-file": "2"}}
	b.join(private, &network.EndpointSettings{Aliases: s.names()})

	ports := map[string]struct{}{}
	for _, port := range s.Ports {
		ports[fmt.Sprintf("%d/tcp", port)] = struct{}{}
	}
	return b, overlay(&b.config, map[string]any{"ExposedPorts": ports})
}

// assignments turns variables into NAME=value form, sorted.
func assignments(variables map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}

// startService returns once the service is ready.
func (t *topology) startService(ctx context.Context, service *Service, private *bridge) error {
	image, err := t.images.get(ctx, service.source())
	if err != nil {
		return err
	}
	b, err := service.blueprint(image, private, &t.engine.info)
	if err != nil {
		return err
	}
	id, err := t.create(ctx, roleService, "service-"+service.Name, b)
	if err != nil {
		return err
	}
	if err := t.start(ctx, id); err != nil {
		return err
	}
	if err := t.awaitReady(ctx, id, service.Readiness); err != nil {
		return fmt.Errorf("%w; its last log lines:\n%s", err, t.engine.lastLines(ctx, id))
	}
	return nil
}

func (t *topology) awaitReady(ctx context.Context, id string, readiness *Readiness) error {
	if readiness == nil {
		return t.engine.stillRunning(ctx, id)
	}
	grace := time.Now().Add(readiness.StartPeriodSeconds.Duration())
	for failures := 0; ; {
		counts := time.Now().After(grace)
		failure := t.engine.probe(ctx, id, readiness)
		if failure == nil {
			return nil
		}
		if counts {
			failures++
		}
		if ctx.Err() != nil {
			return fmt.Errorf("not ready in time: %w", context.Cause(ctx))
		}
		if err := t.engine.stillRunning(ctx, id); err != nil {
			return err
		}
		if failures == valueOr(readiness.Retries, 30) {
			return fmt.Errorf("not ready after %d tries of its readiness command (%w)", failures, failure)
		}
		select {
		case <-time.After(valueOr(readiness.IntervalSeconds, 1).Duration()):
		case <-ctx.Done():
		}
	}
}

func (e *engine) probe(ctx context.Context, id string, readiness *Readiness) error {
	timeout := valueOr(readiness.TimeoutSeconds, 2).Duration()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := e.execute(ctx, command{container: id, argv: readiness.Command}, maxComplaint)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer in %v", timeout)
	}
	return err
}

func (e *engine) stillRunning(ctx context.Context, id string) error {
	found, err := e.ContainerInspect(ctx, id)
	switch {
	case err != nil:
		return e.failed("inspecting its container", err)
	case found.State.Running:
		return nil
	case found.State.OOMKilled:
		return errors.New("ran out of memory; raise its budget")
	}
	return fmt.Errorf("exited with code %d", found.State.ExitCode)
}

// lastLines works after ctx has ended, since that is one way for a service to fail.
func (e *engine) lastLines(ctx context.Context, id string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	var log strings.Builder
	if err := e.logs(ctx, id, failureLines, &log); err != nil {
		return err.Error()
	}
	return strings.TrimSpace(strings.ToValidUTF8(log.String()[max(0, log.Len()-maxComplaint):], "?"))
}
