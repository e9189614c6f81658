package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/text"
)

var errImageGone = errors.New("the image has been removed from the engine")

// topology is the containers, networks and streams of one scope. A name is recorded before its
// object is created, so that a call which fails halfway leaks nothing.
type topology struct {
	*Sandbox
	id string
	// ownFolder is a subfolder of the workspace that no later scope will use.
	ownFolder string
	// unanswered is set once a call to create something has failed. If only its answer was lost, that may yet appear.
	unanswered atomic.Bool

	mu         sync.Mutex // guards the lists
	containers []string
	networks   []string
	streams    []*daemon.Stream
}

func (s *Sandbox) newTopology() *topology {
	return &topology{Sandbox: s, id: text.Digest(s.host.Instance, s.host.Worker, uuid.NewString())[:20]}
}

func (t *topology) name(part string) string { return "sandq-" + t.id + "-" + part }

func record[T any](t *topology, list *[]T, item T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*list = append(*list, item)
}

// uninterrupted returns a context that ignores cancellation and has its own timeout. The engine
// would complete a cancelled call anyway, perhaps after our cleanup, and leak what it made.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
}

// create makes a container; part is the suffix that makes its name unique in the topology.
func (t *topology) create(ctx context.Context, role, part string, b *blueprint) (string, error) {
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	name := t.name(part)
	b.config.Labels, b.config.Env = t.labels(role), engine.LastWins(b.config.Env)
	maps.Copy(b.config.Labels, b.labels)
	b.host.Runtime = cmp.Or(b.host.Runtime, t.spec.Runtime)
	b.adapt(t.engine)
	record(t, &t.containers, name)
	created, err := t.engine.ContainerCreate(ctx, &b.config, &b.host, &b.networks, nil, name)
	if t.refusedQuota(b, err) {
		created, err = t.engine.ContainerCreate(ctx, &b.config, &b.host, &b.networks, nil, name)
	}
	if errdefs.IsNotFound(err) {
		return "", fmt.Errorf("%w: %w", errImageGone, err)
	}
	if err != nil {
		t.unanswered.Store(true)
		return "", t.engine.Failed("creating a container", err)
	}
	if err := droppedLimit(created.Warnings, t.spec.FloorOff); err != nil {
		return "", err
	}
	return created.ID, nil
}

// connect adds a second network, which engines before 25 do not take at creation.
func (t *topology) connect(ctx context.Context, id string, to *bridge, endpoint *network.EndpointSettings) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	return t.engine.Failed("connecting a container", t.engine.NetworkConnect(ctx, to.name, id, endpoint))
}

func (t *topology) start(ctx context.Context, id string) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	return t.engine.Failed("starting a container", t.engine.ContainerStart(ctx, id, container.StartOptions{}))
}

// startAttached attaches before it starts the container, so that no output is lost and PID 1 never
// runs without the stream whose closing ends it.
func (t *topology) startAttached(ctx context.Context, id string) (*daemon.Stream, error) {
	attached, err := t.attach(ctx, id)
	if err != nil {
		return nil, err
	}
	return attached, t.start(ctx, id)
}

func (t *topology) attach(ctx context.Context, id string) (*daemon.Stream, error) {
	attached, err := daemon.Attach(ctx, func() (types.HijackedResponse, error) {
		return t.engine.ContainerAttach(ctx, id, container.AttachOptions{
			Stream: true, Stdin: true, Stdout: true, Stderr: true,
		})
	})
	if err != nil {
		return nil, t.engine.Failed("attaching to a container", err)
	}
	record(t, &t.streams, attached)
	return attached, nil
}

// hangUp closes the topology's streams.
func (t *topology) hangUp() {
	t.mu.Lock()
	streams := t.streams
	t.streams = nil
	t.mu.Unlock()
	for _, attached := range streams {
		attached.Abort()
	}
}

// remove removes the topology's containers and networks. After an error it can be called again.
func (t *topology) remove() error {
	ctx, cancel := uninterrupted(context.Background())
	defer cancel()
	t.hangUp()
	t.mu.Lock()
	containers, networks := slices.Clone(t.containers), slices.Clone(t.networks)
	t.mu.Unlock()

	if err := t.engine.RemoveAll(ctx, containers, networks); err != nil {
		return err
	}
	if t.ownFolder != "" {
		_ = t.workspace.Root.Remove(t.ownFolder) // stays if the job left files
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.containers, t.networks = nil, nil
	return nil
}

// callTimeout bounds a Docker call that no caller's context may cut short.
const callTimeout = 2 * time.Minute
