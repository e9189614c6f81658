package docker

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"github.com/sandq/sandq/internal/docker/engine"
	"github.com/sandq/sandq/internal/docker/images"
	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// Container runs the steps of one scope.
type Container struct {
	topology *topology
	id       string
	image    *images.Image
	// runImage is the id of image, or of that with bytecode.
	runImage string
	layer    layer
	stream   *engine.Stream
	conn     *supervisor.Conn
	proxy    *egress.Proxy

	// life ends when the container is known to be unusable.
	life context.Context
	die  context.CancelFunc
	// background holds the goroutines that end with life.
	background sync.WaitGroup
}

// ID is Docker's id of the container.
func (c *Container) ID() string { return c.id }

// Image is the id of the container's image.
func (c *Container) Image() string { return c.image.ID }

// Alive reports, without asking Docker, whether the container can still run steps.
func (c *Container) Alive() bool { return c.life.Err() == nil }

// Abilities says which path the container's steps take, and why.
func (c *Container) Abilities() supervisor.Abilities { return c.conn.Abilities() }

func (c *Container) reusable() bool { return c.Abilities().NoReuse == "" }

// Denials lists what the egress proxy has refused since the last call.
func (c *Container) Denials() []jobs.Denial {
	if c.proxy == nil {
		return nil
	}
	denials, err := c.proxy.Denials()
	if err != nil && c.Alive() {
		c.topology.host.Logger.Warn("the egress proxy has gone, so its container goes too", "container", c.id, "error", err)
		c.discard()
	}
	return denials
}

// Run is [supervisor.Conn.Run].
func (c *Container) Run(ctx context.Context, step supervisor.Step) (supervisor.Exit, error) {
	began := time.Now()
	step.Scrub = step.Scrub && c.reusable()
	exit, err := c.conn.Run(ctx, step)
	if err == nil || errors.Is(err, supervisor.ErrTooManySteps) {
		return exit, err
	}
	wall := time.Since(began)
	c.discard()
	if c.killedForMemory(ctx, began) {
		return supervisor.Exit{Signal: 9, OutOfMemory: true, Wall: wall}, nil
	}
	return exit, c.stream.Explain(err)
}

// RunSeries is [supervisor.Conn.RunSeries]. It runs nothing in a container that cannot be scrubbed.
func (c *Container) RunSeries(ctx context.Context, steps []supervisor.Step, done func(supervisor.Exit) (more bool)) (clean bool, err error) {
	if !c.reusable() {
		return false, nil
	}
	if clean, err = c.conn.RunSeries(ctx, steps, done); err != nil {
		c.discard()
	}
	return clean && c.Alive(), err
}

// Remove removes the container, with its services, proxy and networks. It has
// its own deadline, and is safe to repeat.
func (c *Container) Remove() error {
	c.die()
	c.background.Wait()
	return c.topology.remove()
}

// watch ends the container's life when it stops, or the engine goes away.
func (c *Container) watch() {
	defer c.die()
	stopped, failed := c.topology.engine.ContainerWait(c.life, c.id, container.WaitConditionNotRunning)
	select {
	case <-stopped:
	case err := <-failed:
		if c.Alive() {
			c.topology.host.Logger.Warn("lost sight of a container", "container", c.id, "error", err)
		}
	}
}

// discard makes the container end, by hanging up on its PID 1.
func (c *Container) discard() {
	c.stream.Abort()
	c.die()
}

// killedForMemory reports whether the kernel ended the container for want of
// memory since a given moment. The container removes itself, so only the
// engine's events can still tell.
func (c *Container) killedForMemory(ctx context.Context, since time.Time) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	now, err := c.topology.engine.Now(ctx)
	if err != nil {
		return false
	}
	from := now.Add(-time.Since(since))
	// Replaying from the start finds the end even of a container that died earlier.
	messages, failed := c.topology.engine.Events(ctx, events.ListOptions{Since: "1", Filters: filters.NewArgs(filters.Arg("container", c.id))})
	var starved, killed bool
	for {
		select {
		case message := <-messages:
			switch message.Action {
			case events.ActionOOM:
				starved = starved || message.TimeNano >= from.UnixNano()
			case events.ActionDie:
				if killed = message.Actor.Attributes["exitCode"] == strconv.Itoa(128+9); !killed {
					return false
				}
			case events.ActionDestroy:
				return starved && killed
			default:
			}
		case err := <-failed:
			c.topology.host.Logger.Debug("did not see a container's end", "container", c.id, "error", err)
			return starved && killed
		}
	}
}
