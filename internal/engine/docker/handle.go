package docker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
)

// handle is the container in which a scope's steps run, with the rest of its topology.
type handle struct {
	topology *topology
	handover
	id string
	// runImage is the id of the image that really runs: the handover's, or one derived from it.
	runImage string
	layer    layer
	// machine is nil for any other profile, and for a compiler.
	machine *imageSettings
	private *bridge

	// owner is zero for the process that started the container.
	owner int64
	// protected is set once another process may resume it.
	protected atomic.Bool
	renaming  sync.Mutex
}

var _ interface {
	engine.Handle
	engine.Reattacher
	engine.Saver
	engine.LayerSaver
	engine.Namer
} = (*handle)(nil)

func (h *handle) parts(variables []string) engine.Parts {
	t := h.topology
	return engine.Parts{
		Handle: h, Request: h.Request, Supervisor: h.Supervisor, Footprint: t.Footprint(h.Request),
		Network: t.spec.NetworkOf(h.Request).Policy, Egress: t.egress, Logger: t.host.Logger, Demand: t.demand.Of(h.Request),
		Takeover: supervisor.Takeover{Secret: h.Secret, Owner: h.owner, Variables: variables},
	}
}

func (h *handle) ID() string { return h.id }

func (h *handle) Image() string { return h.handover.Image.ID }

func (h *handle) Release() { h.topology.hangUp() }

func (h *handle) Remove() error {
	t := h.topology
	t.hangUp()
	ctx, cancel := uninterrupted(context.Background())
	defer cancel()
	// A removal by name does nothing if the name has just changed, so go on until the engine says which.
	for h.protected.Load() {
		switch err := h.underOwnName(ctx, func(name string) error { return t.engine.RemoveContainer(ctx, name) }); {
		case errors.Is(err, engine.ErrFencedOff):
			return nil
		case errors.Is(err, engine.ErrGone):
			return t.remove()
		case err != nil:
			return err
		}
	}
	return t.remove()
}

// End reads the engine's events, since the container is removed as it ends and cannot be inspected.
func (h *handle) End(ctx context.Context, since time.Time) engine.End {
	const killed = "137"
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	e := h.topology.engine
	now, err := e.Now(ctx)
	if err != nil {
		return engine.Unexplained
	}
	from := now.Add(-time.Since(since))
	// Replay all events, in case the container died before that time.
	messages, failed := e.Events(ctx, events.ListOptions{
		Since: "1", Filters: filters.NewArgs(filters.Arg("container", h.id)),
	})
	var starved, died bool
	for over := false; !over; {
		select {
		case message := <-messages:
			switch code := message.Actor.Attributes["exitCode"]; {
			case message.Action == events.ActionOOM:
				starved = starved || message.TimeNano >= from.UnixNano()
			case message.Action != events.ActionDie:
				over = message.Action == events.ActionDestroy
			case code == killed:
				died = true // the event for memory may come later
			case code == "1" || code == "2": // the supervisor's own error, or a panic
				return engine.Crashed
			default:
				return engine.Unexplained
			}
		case err := <-failed:
			h.topology.host.Logger.Debug("did not see a container's end", "container", h.id, "error", err)
			over = true
		}
	}
	if starved && died {
		return engine.OutOfMemory
	}
	return engine.Unexplained
}
