package docker

import (
	"context"
	"crypto/rand"
	"net/netip"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/limits"
)

// Reattach implements [engine.Reattacher].
//
// The engine's own attach will not do: all who attach share one stdin, and one that stops reading
// stalls the output of the rest.
func (h *handle) Reattach(ctx context.Context, command []string) (engine.Stream, error) {
	t := h.topology
	t.hangUp()
	// What was listed before the check of ownership cannot be a later owner's.
	if _, err := t.rediscover(ctx); err != nil {
		return nil, err
	}
	var stream *daemon.Stream
	err := h.underOwnName(ctx, func(name string) (err error) {
		if t.plain() {
			stream, err = h.streamBeside(ctx, command)
		} else {
			stream, err = h.streamInside(ctx, name, command)
		}
		return err
	})
	return stream, err
}

// streamBeside runs the command in a container that shares only the network namespace. No job can
// see its process, and it starts even if jobs have used up the memory or the pids.
func (h *handle) streamBeside(ctx context.Context, command []string) (*daemon.Stream, error) {
	t := h.topology
	budget := limits.Budget{Memory: 32 * limits.MiB, PIDs: 16, Scratch: limits.MiB}
	b := lockdown(&h.handover.Image, engine.StreamUser, budget, &t.engine.System)
	b.runAttached(command)
	b.config.Env = []string{"GOMAXPROCS=1"}
	b.host.NetworkMode = container.NetworkMode("container:" + h.id)
	b.host.Mounts = append(b.host.Mounts, mountSupervisor(h.Volume, true))
	id, err := t.create(ctx, roleStream, roleStream+"-"+rand.Text()[:8], b)
	if err != nil {
		return nil, err
	}
	return t.startAttached(ctx, id)
}

// streamInside runs the command in the container itself, where another could not reach its sockets.
func (h *handle) streamInside(ctx context.Context, name string, command []string) (*daemon.Stream, error) {
	t := h.topology
	stream, err := t.engine.Converse(ctx, daemon.Command{Container: name, User: engine.StreamUser.String(), Argv: command})
	if err == nil {
		record(t, &t.streams, stream)
	}
	return stream, err
}

// rediscover records the topology's containers and networks, whoever made them, and returns its
// private bridge, if it has one.
func (t *topology) rediscover(ctx context.Context) (private *bridge, _ error) {
	own := filters.NewArgs(filters.Arg("label", labelTopology+"="+t.id))
	containers, err := t.engine.ContainerList(ctx, container.ListOptions{All: true, Filters: own})
	if err != nil {
		return nil, t.engine.Failed("listing containers", err)
	}
	networks, err := t.engine.NetworkList(ctx, network.ListOptions{Filters: own})
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, t.engine.Failed("listing networks", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.containers, t.networks = nil, nil
	for _, c := range containers {
		t.containers = append(t.containers, c.ID)
	}
	for _, n := range networks {
		t.networks = append(t.networks, n.Name)
		if n.Name == t.name("private") && len(n.IPAM.Config) > 0 {
			subnet, err := netip.ParsePrefix(n.IPAM.Config[0].Subnet)
			if err != nil {
				return nil, err
			}
			private = &bridge{n.Name, subnet, n.Internal}
		}
	}
	return private, nil
}
