package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
)

var errImageGone = errors.New("the image has been removed from the engine")

// topology is everything that Docker holds for one scope. A name is recorded
// before its object is created, so that a call which fails halfway leaks nothing.
type topology struct {
	*Sandbox
	id string
	// ownFolder is a subfolder of the workspace that no later scope will use.
	ownFolder string

	mu         sync.Mutex // guards the lists
	containers []string
	networks   []string
	streams    []*stream
}

func (s *Sandbox) newTopology() *topology {
	return &topology{Sandbox: s, id: digest(s.host.Instance, s.host.Worker, uuid.NewString())[:20]}
}

func (t *topology) name(part string) string { return "sandq-" + t.id + "-" + part }

func record[T any](t *topology, list *[]T, item T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*list = append(*list, item)
}

// uninterrupted gives a context for a call that must not be abandoned: the
// engine would finish it unseen, after the clean-up.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
}

// create makes a container; part tells it from the topology's others.
func (t *topology) create(ctx context.Context, role, part string, b *blueprint) (string, error) {
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	name := t.name(part)
	b.config.Labels, b.config.Env = t.labels(role), lastWins(b.config.Env)
	b.host.Runtime = cmp.Or(b.host.Runtime, t.def.Runtime)
	record(t, &t.containers, name)
	created, err := t.engine.ContainerCreate(ctx, &b.config, &b.host, &b.networks, nil, name)
	if errdefs.IsNotFound(err) {
		return "", fmt.Errorf("%w: %w", errImageGone, err)
	}
	if err != nil {
		return "", t.engine.failed("creating a container", err)
	}
	for _, warning := range created.Warnings {
		if strings.Contains(warning, "discarded") {
			return "", fmt.Errorf("the engine dropped a limit: %s", warning)
		}
	}
	return created.ID, nil
}

// connect adds a second network, which engines before 25 do not take at creation.
func (t *topology) connect(ctx context.Context, id string, to *bridge, endpoint *network.EndpointSettings) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	return t.engine.failed("connecting a container", t.engine.NetworkConnect(ctx, to.name, id, endpoint))
}

func (t *topology) start(ctx context.Context, id string) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	return t.engine.failed("starting a container", t.engine.ContainerStart(ctx, id, container.StartOptions{}))
}

// startAttached attaches first, so that no output is lost and PID 1 never runs untethered.
func (t *topology) startAttached(ctx context.Context, id string) (*stream, error) {
	attached, err := attach(ctx, func() (types.HijackedResponse, error) {
		return t.engine.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	})
	if err != nil {
		return nil, t.engine.failed("attaching to a container", err)
	}
	record(t, &t.streams, attached)
	return attached, t.start(ctx, id)
}

// remove takes everything away. What it cannot, it keeps for the next call.
func (t *topology) remove() error {
	ctx, cancel := uninterrupted(context.Background())
	defer cancel()
	t.mu.Lock()
	containers, networks, streams := slices.Clone(t.containers), slices.Clone(t.networks), t.streams
	t.streams = nil
	t.mu.Unlock()

	for _, attached := range streams {
		attached.abort()
	}
	if err := t.engine.removeAll(ctx, containers, networks); err != nil {
		return err
	}
	if t.ownFolder != "" {
		_ = t.workspace.root.Remove(t.ownFolder) // stays if the job left files
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.containers, t.networks = nil, nil
	return nil
}

func (e *engine) removeAll(ctx context.Context, containers, networks []string) error {
	var group errgroup.Group
	group.SetLimit(maxServices + 2)
	for _, name := range containers {
		group.Go(func() error { return e.removeContainer(ctx, name) })
	}
	err := group.Wait()
	for _, name := range networks {
		if failure := e.NetworkRemove(ctx, name); !errdefs.IsNotFound(failure) {
			err = errors.Join(err, e.failed("removing network "+name, failure))
		}
	}
	return err
}

// removeContainer returns once the container is gone, whoever removed it.
func (e *engine) removeContainer(ctx context.Context, name string) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := e.ContainerRemove(ctx, name, container.RemoveOptions{Force: true, RemoveVolumes: true})
		switch {
		case err == nil || errdefs.IsNotFound(err):
			return struct{}{}, nil
		case errdefs.IsConflict(err): // the engine is removing it already
			return struct{}{}, err
		}
		return struct{}{}, backoff.Permanent(err)
	}, backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, Multiplier: 1.5, MaxInterval: time.Second}))
	return e.failed("removing container "+name, err)
}
