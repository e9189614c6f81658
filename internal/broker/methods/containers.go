package methods

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// The methods by which an operator with only Redis reaches a worker's engines. A container that is not the instance's
// is [fleet.ErrNotFound].
var (
	// Containers lists and measures the worker's running containers, which takes a second or two.
	Containers = fleet.Method[fleet.None, []sandbox.ContainerInfo]{Name: "containers"}
	// DescribeContainer measures one.
	DescribeContainer = fleet.Method[ContainerRef, sandbox.ContainerInfo]{Name: "describe_container"}
	// Logs gives the last lines that a service's container wrote.
	Logs            = fleet.Method[ContainerRef, string]{Name: "logs"}
	RemoveContainer = fleet.Method[ContainerRef, fleet.None]{Name: "remove_container"}
	// SessionContainers says which container each session or invocation has.
	SessionContainers = fleet.Method[fleet.None, []SessionContainer]{Name: "session_containers"}
)

const maxLogLines, maxLogBytes = 500, 256 * limits.KiB

// ContainerRef is a container's name or id.
type ContainerRef string

// SessionContainer says which session or invocation a container belongs to.
type SessionContainer struct {
	Key       string        `json:"key"`
	Identity  jobs.Identity `json:"identity"`
	Container string        `json:"container"`
	// Image is the name that its first job or its sandbox gave.
	Image string `json:"image"`
}

func (h host) addContainers(table fleet.Table) {
	Containers.Handle(table, h.containers)
	SessionContainers.Handle(table, h.sessionContainers)
	DescribeContainer.Handle(table, onEngine(h, (*sandbox.Sandbox).DescribeContainer))
	Logs.Handle(table, onEngine(h, func(s *sandbox.Sandbox, ctx context.Context, name string) (string, error) {
		var log tail
		err := s.Logs(ctx, name, maxLogLines, &log)
		return string(log), err
	}))
	RemoveContainer.Handle(table, onEngine(h, func(
		s *sandbox.Sandbox, ctx context.Context, name string,
	) (fleet.None, error) {
		return fleet.None{}, s.RemoveContainer(ctx, name)
	}))
}

func (h host) containers(ctx context.Context, _ fleet.None) (own []sandbox.ContainerInfo, _ error) {
	for _, s := range OnePerEngine(h.pool) {
		all, err := s.Containers(ctx, false)
		if err != nil {
			return nil, err
		}
		for _, container := range all {
			if container.Worker == h.worker {
				own = append(own, container)
			}
		}
	}
	return own, nil
}

func (h host) sessionContainers(context.Context, fleet.None) (list []SessionContainer, _ error) {
	for _, session := range h.pool.Sessions() {
		if session.Container == "" {
			continue
		}
		s, _ := h.pool.Sandbox(session.Sandbox)
		image := cmp.Or(session.Image, s.Definition().Image, s.Policy().Image)
		list = append(list, SessionContainer{session.Key, session.Identity, session.Container, image})
	}
	return list, nil
}

// onEngine returns a handler that tries each engine until one has the container.
func onEngine[Reply any](
	h host, do func(s *sandbox.Sandbox, ctx context.Context, name string) (Reply, error),
) func(context.Context, ContainerRef) (Reply, error) {
	return func(ctx context.Context, name ContainerRef) (none Reply, _ error) {
		for _, s := range OnePerEngine(h.pool) {
			if reply, err := do(s, ctx, string(name)); !errors.Is(err, sandbox.ErrNoContainer) {
				return reply, err
			}
		}
		return none, fmt.Errorf("container: %w", fleet.ErrNotFound)
	}
}

// OnePerEngine returns an open sandbox for each of the pool's engines.
func OnePerEngine(p *pool.Pool) (some []*sandbox.Sandbox) {
	seen := map[string]bool{}
	for _, s := range p.Sandboxes() {
		if id := s.Engine().ID; !seen[id] {
			seen[id] = true
			some = append(some, s)
		}
	}
	return some
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	all := append(*t, data...)
	*t = all[max(len(all)-int(maxLogBytes), 0):]
	return len(data), nil
}
