package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/supervisor"
)

// handover is what another process needs to resume a container. It is stored as JSON in a label.
type handover struct {
	// Settings is the digest of the spec that made the container.
	Settings   string
	Request    engine.Request
	Image      images.Image
	Supervisor supervisor.Config
	// Volume holds its supervisor, which may be another release's.
	Volume string
	// Secret lets a worker bring the supervisor a new stream. It is empty in labelOldHandover.
	Secret string
}

// Resume implements [engine.Resumer].
func (s *Sandbox) Resume(ctx context.Context, id string, owner int64) (*engine.Container, engine.Request, error) {
	h, found, err := s.findResumable(ctx, id)
	if err != nil {
		return nil, engine.Request{}, err
	}
	if h.Settings != s.spec.Digest() {
		return nil, engine.Request{}, engine.ErrOtherSettings
	}
	c, err := h.takeOver(ctx, found, owner)
	if errors.Is(err, engine.ErrGone) {
		err = fmt.Errorf("%w: it has gone", engine.ErrNotResumable)
	}
	if err != nil {
		h.Release()
	}
	return c, h.Request, err
}

func (s *Sandbox) findResumable(ctx context.Context, id string) (*handle, *container.InspectResponse, error) {
	found, err := s.find(ctx, id)
	switch {
	case errors.Is(err, engine.ErrNoContainer) || (err == nil && !found.State.Running):
		return nil, nil, fmt.Errorf("%w: it has gone", engine.ErrNotResumable)
	case err != nil:
		return nil, nil, err
	}
	labels := found.Config.Labels
	h := &handle{topology: &topology{Sandbox: s, id: labels[labelTopology]}, id: found.ID, runImage: found.Image}
	text := labels[labelHandover] + labels[labelOldHandover] // one is empty
	if !s.owns(labels) || !resumable(found.Name, labels) || json.Unmarshal([]byte(text), &h.handover) != nil {
		return nil, nil, fmt.Errorf("%w: no worker of this deployment left it to be resumed", engine.ErrNotResumable)
	}
	return h, &found, nil
}

// claim makes this process the container's owner.
func (h *handle) claim(ctx context.Context, found *container.InspectResponse, owner int64) error {
	h.owner = owner
	if owner == 0 {
		h.owner = parseName(found.Name).owner + 1
	}
	return h.Protect(ctx)
}

func (h *handle) takeOver(
	ctx context.Context, found *container.InspectResponse, owner int64,
) (*engine.Container, error) {
	t := h.topology
	if err := h.claim(ctx, found, owner); err != nil {
		return nil, err
	}
	if err := h.Thaw(ctx); err != nil { // the former owner may have left it frozen
		return nil, err
	}
	private, err := t.rediscover(ctx)
	if err != nil {
		return nil, err
	}
	h.private = private
	variables, err := h.changedVariables(ctx, found.Config.Env)
	if err != nil {
		return nil, err
	}
	err = h.underOwnName(ctx, func(name string) error { return h.installTrust(ctx, name, found.HostConfig.Tmpfs) })
	if err != nil {
		return nil, err
	}
	return engine.Resume(ctx, h.parts(variables))
}

// podmanVariables are those that Podman gives every container.
var podmanVariables = []string{"container", "HOME", "HOSTNAME", "PATH", "TERM"}

// changedVariables lists how a container that this worker started would differ from the given
// environment. The spec is the same, but env_allowlist and the worker's own variables may not be.
func (h *handle) changedVariables(ctx context.Context, env []string) ([]string, error) {
	settings, err := h.readImage(ctx)
	if err != nil {
		return nil, err
	}
	if h.topology.spec.Machine {
		h.machine = settings
	}
	b, _, err := h.blueprint(nil)
	if err != nil {
		return nil, err
	}
	changes := engine.ChangedVariables(env, slices.Concat(settings.env, b.config.Env))
	return slices.DeleteFunc(changes, func(change string) bool {
		return h.topology.engine.Podman && !strings.Contains(change, "=") && slices.Contains(podmanVariables, change)
	}), nil
}
