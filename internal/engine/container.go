package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// ErrCrashed means that the supervisor itself failed or broke the protocol, which a job may have
// caused. A removal, a kill from outside and a cut connection are never that.
var ErrCrashed = errors.New("the container's supervisor crashed")

// Parts are what an engine supplies for a [Container].
type Parts struct {
	Handle     Handle
	Request    Request
	Supervisor supervisor.Config
	// Footprint is the engine's [Engine.Footprint] of the request.
	Footprint limits.Bytes
	// Takeover is presented with each new stream. Its Secret is random, and the engine stores it out of
	// the jobs' sight.
	Takeover supervisor.Takeover
	// Network is the policy of [Spec.NetworkOf] the request, and Egress what the engine's Prepare was given.
	Network jobs.NetworkPolicy
	Egress  *egress.Policy
	// Demand is shared by all of a sandbox's containers.
	Demand *PythonDemand
	Logger *slog.Logger
}

// Container runs the steps of one scope. It is safe for concurrent use.
type Container struct {
	parts     Parts
	abilities supervisor.Abilities
	// disk is nil unless the container is a machine.
	disk *diskWatch
	// proxy is nil unless the network is allowlist. It serves nothing until beginServing closes ruled.
	proxy        *egress.Proxy
	ruled        chan struct{}
	beginServing func()

	monitoring sync.Once
	jobBegan   chan struct{}
	// memory is the last measured memory use.
	memory  atomic.Int64
	history history
	meter   meter
	// keeping is held while the supervisor is told of a lease, so that the last word is the newest.
	keeping chan struct{}
	// freezing is held during Freeze, Thaw and Save. frozen is set from Freeze to Thaw.
	freezing sync.Mutex
	frozen   atomic.Bool

	mu    sync.Mutex // guards the group below, and is never held during a call
	state State
	// link is nil unless the state is Attached.
	link *link
	// changed is closed and replaced when the state changes.
	changed chan struct{}
	// lease is nil until Keep or Resume.
	lease *lease
	letGo bool
	// interruption is why the worker ended the container, if it did.
	interruption error

	// life ends with the states Gone and FencedOff.
	life context.Context
	die  context.CancelFunc
	// background holds the goroutines that end with life.
	background sync.WaitGroup
}

func newContainer(parts Parts) *Container {
	parts.Logger = parts.Logger.With("container", parts.Handle.ID())
	c := &Container{
		parts: parts, state: Reattaching,
		jobBegan: make(chan struct{}, 1), keeping: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	c.ruled = make(chan struct{})
	c.beginServing = sync.OnceFunc(func() { close(c.ruled) })
	if parts.Network == jobs.NetworkAllowlist {
		c.proxy = parts.Egress.NewProxy(parts.Takeover.Secret)
	}
	c.life, c.die = context.WithCancel(context.Background())
	if parts.Supervisor.Machine != nil {
		c.disk = &diskWatch{container: c, budget: parts.Request.Budget.Disk, reviewAt: time.Now().Add(reviewInterval)}
		if parts.Request.Snapshot != "" { // the files that it starts with may count, so measure it early
			c.disk.size = c.disk.budget - c.disk.budget/spareShare
		}
	}
	return c
}

// Connect waits until the supervisor of a new container is ready. The container must end when the
// supervisor exits, which it does when the stream closes. On an error, the caller removes it.
func Connect(ctx context.Context, parts Parts, stream Stream) (*Container, error) {
	conn, err := supervisor.Start(ctx, stream, stream, stream.Abort, parts.Demand.apply(parts.supervisorConfig()))
	if err != nil {
		return nil, stream.Explain(err)
	}
	c := newContainer(parts)
	c.beginServing()
	c.begin(&link{conn, stream})
	if c.disk != nil {
		c.Measure()
	}
	return c, nil
}

func (c *Container) begin(l *link) {
	c.abilities = l.conn.Abilities()
	c.enter(Attached, l)
	c.background.Go(func() { c.stayAttached(l) })
}

// ID is the engine's id of the container.
func (c *Container) ID() string { return c.parts.Handle.ID() }

// Image is the id of the container's image.
func (c *Container) Image() string { return c.parts.Handle.Image() }

// Abilities is what the supervisor reported that it can do in this container, and why not.
func (c *Container) Abilities() supervisor.Abilities { return c.abilities }

func (c *Container) reusable() bool { return c.abilities.NoReuse == "" }

// Run is [supervisor.Conn.Run]. It first waits while the container is [Reattaching]. After an error,
// [Container.Alive] says whether the container can run more.
func (c *Container) Run(ctx context.Context, step supervisor.Step) (supervisor.Exit, error) {
	l, err := c.awaitLink(ctx)
	if err != nil {
		return supervisor.Exit{}, err
	}
	c.beginServing()
	if refusal := c.refuseForDisk(ctx, &step); refusal != nil {
		return *refusal, nil
	}
	began := time.Now()
	c.parts.Demand.note(&step)
	step.Scrub = step.Scrub && c.reusable()
	if step.Mode == supervisor.Cell { // its interpreter may be older than the takeover's variables
		step.Env = slices.Concat(c.parts.Takeover.Variables, step.Env)
	}
	watched, ended := c.watchJob(ctx)
	exit, err := l.conn.Run(watched, step)
	ended()
	if err == nil {
		return exit, err
	}
	killed := supervisor.Exit{Signal: 9, Wall: time.Since(began)}
	c.drop(l)
	state := c.awaitOutcome()
	switch why := c.Interruption(); {
	case why != nil:
		return exit, why
	case state == FencedOff:
		return exit, ErrFencedOff
	case state != Gone:
		return exit, fmt.Errorf("%w: %w", ErrDetached, err)
	}
	switch end := c.parts.Handle.End(ctx, began); {
	case end == OutOfMemory:
		killed.OutOfMemory = true
		return killed, nil
	case end == Crashed || errors.Is(err, wire.ErrProtocol):
		err = fmt.Errorf("%w: %w", ErrCrashed, err)
	}
	return exit, l.stream.Explain(err)
}

// RunSeries is [supervisor.Conn.RunSeries]. It runs nothing in a container that cannot be scrubbed.
func (c *Container) RunSeries(
	ctx context.Context, steps []supervisor.Step, done func(supervisor.Exit) (more bool),
) (clean bool, err error) {
	if !c.reusable() {
		return false, nil
	}
	l, err := c.awaitLink(ctx)
	if err != nil {
		return false, err
	}
	for i := range steps {
		c.parts.Demand.note(&steps[i])
	}
	clean, err = l.conn.RunSeries(ctx, steps, done)
	if err != nil {
		c.drop(l)
	}
	return clean && c.Alive(), err
}

// Call sends the supervisor a request about processes or files, independently of any running step.
func (c *Container) Call(ctx context.Context, request wire.Request, input []byte) ([]byte, error) {
	c.beginServing()
	return overLink(ctx, c, func(conn *supervisor.Conn) ([]byte, error) {
		return c.callWithinDisk(ctx, conn, request, input)
	})
}

// Remove removes the container, with its services and networks. It has its own deadline, and
// is safe to repeat. It leaves a container that was let go, or that another worker has resumed.
func (c *Container) Remove() error {
	c.enter(Gone, nil)
	c.background.Wait()
	c.mu.Lock()
	leave := c.letGo || c.state == FencedOff
	c.mu.Unlock()
	if leave {
		c.parts.Handle.Release()
		return nil
	}
	return c.parts.Handle.Remove()
}

// Interrupt makes the container unusable, and its running step fail for the given reason. It does not block.
func (c *Container) Interrupt(why error) {
	c.mu.Lock()
	if c.interruption == nil {
		c.interruption = why
	}
	c.mu.Unlock()
	c.enter(Gone, nil)
}

// Interruption is the first reason that Interrupt was given, or nil.
func (c *Container) Interruption() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.interruption
}

// NameAfter shows the session in the container's name, where the engine has names. Nothing depends on
// that, so it runs in the background.
func (c *Container) NameAfter(session string) {
	if namer, ok := c.parts.Handle.(Namer); ok {
		c.background.Go(func() {
			if err := namer.NameAfter(c.life, session); err != nil {
				c.parts.Logger.Debug("could not rename a container", "error", err)
			}
		})
	}
}
