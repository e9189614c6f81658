package docker

import (
	"context"
	"fmt"
	"io"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/docker/images"
)

func serviceBlueprint(s *engine.Service, image *images.Image, info *system.Info) (*blueprint, error) {
	b := newBlueprint(s.Lockdown(s.Account(image.User), image.Volumes), image, info)
	b.config.Cmd = s.Command
	b.config.Env = engine.Assignments(s.Environment)
	b.host.LogConfig = container.LogConfig{
		Type: "json-file", Config: map[string]string{"max-size": "1m", "max-file": "2"},
	}

	ports := map[string]struct{}{}
	for _, port := range s.Ports {
		ports[fmt.Sprintf("%d/tcp", port)] = struct{}{}
	}
	return b, overlay(&b.config, map[string]any{"ExposedPorts": ports})
}

// startService returns once the service is ready.
func (t *topology) startService(ctx context.Context, index int, private *bridge) error {
	service := &t.spec.Services[index]
	image, err := t.images.Get(ctx, service.Image)
	if err != nil {
		return err
	}
	b, err := serviceBlueprint(service, image, &t.engine.System)
	if err != nil {
		return err
	}
	place := private.fixedAt(serviceHost(index))
	place.Aliases = service.Names() // for programs that ask only DNS
	b.join(private, place)
	b.nameServices(t.spec.Services, private)
	id, err := t.create(ctx, roleService, "service-"+service.Name, b)
	if err != nil {
		return err
	}
	if err := t.start(ctx, id); err != nil {
		return err
	}
	return service.AwaitReady(ctx, startedService{t.engine, id})
}

// startedService implements [engine.StartedService].
type startedService struct {
	engine *daemon.Engine
	id     string
}

func (s startedService) Probe(ctx context.Context, command []string) error {
	_, err := s.engine.Execute(ctx, daemon.Command{Container: s.id, Argv: command}, daemon.MaxStderr)
	return err
}

func (s startedService) StillRunning(ctx context.Context) error {
	return s.engine.StillRunning(ctx, s.id)
}

func (s startedService) WriteLog(ctx context.Context, lines int, to io.Writer) error {
	return s.engine.WriteLog(ctx, s.id, lines, to)
}
