// Package pool runs jobs in sandboxes, a bounded number at a time. It enforces each job's deadline,
// gets it a container, runs the program and classifies how it ended. It knows nothing of Redis: a
// worker puts a queue in front of it, and any program can use it directly.
package pool

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

var errClosed = errors.New("the pool was closed")

// Pool runs jobs. Its methods are safe for concurrent use.
type Pool struct {
	config Config
	// slots are shared between tenants.
	slots    *turns.Slots
	builds   *judge.Builds
	sessions *sessionTable
	// pendingSnapshots has a *pendingSnapshot for each id that is being taken.
	pendingSnapshots sync.Map
	// sandboxes never changes after New.
	sandboxes map[string]*lazySandbox
	// lifetime is cancelled by Close, which ends every job.
	lifetime context.Context
	end      context.CancelFunc
	running  sync.WaitGroup

	// mu guards what follows, and orders running.Add before Close.
	mu sync.Mutex
	// engines holds one warm pool for each engine, by the engine's id.
	engines map[string]*warmpool.Pool[*pooledContainer]
	// lastInSession has, by key, a channel that is closed when the session's last submitted job
	// is done. The next job waits on it, which keeps a session's jobs in order.
	lastInSession map[string]chan struct{}
}

// New checks the definitions and, unless the pool is lazy, opens each sandbox.
// The pool must be closed.
func New(ctx context.Context, config Config) (*Pool, error) {
	if config.Concurrency < 0 {
		return nil, errors.New("concurrency must not be negative")
	}
	config.Concurrency = cmp.Or(config.Concurrency, runtime.GOMAXPROCS(0))
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.Host.Logger = cmp.Or(config.Host.Logger, config.Logger)
	config.Host.Worker = cmp.Or(config.Host.Worker, uuid.NewString())
	if len(config.Sandboxes) == 0 {
		config.Sandboxes = []sandbox.Definition{sandbox.Default(jobs.DefaultSandbox)}
	}
	sandboxes, err := newSandboxes(config.Sandboxes)
	if err != nil {
		return nil, err
	}
	p := &Pool{
		config: config, slots: turns.New(config.Concurrency), sandboxes: sandboxes, builds: judge.NewBuilds(),
		engines: map[string]*warmpool.Pool[*pooledContainer]{}, sessions: newSessionTable(),
		lastInSession: map[string]chan struct{}{},
	}
	p.lifetime, p.end = context.WithCancel(context.Background())
	p.running.Go(p.watchLeases)
	if config.Lazy {
		return p, nil
	}
	for _, definition := range config.Sandboxes {
		if _, err := p.Open(ctx, definition.Name); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

// Run runs a job and waits for its result. Ending the context cancels the job.
func (p *Pool) Run(ctx context.Context, job jobs.Job) jobs.Result {
	return p.Submit(ctx, job, Options{}).Result()
}

// Ping reports whether every engine answers.
func (p *Pool) Ping(ctx context.Context) (err error) {
	for _, opened := range p.Sandboxes() {
		err = cmp.Or(err, opened.Ping(ctx))
	}
	return err
}

// Close ends unfinished jobs with status error and removes every container and all saved files, except
// those of leased sessions, if there is a SessionGrace.
func (p *Pool) Close() (err error) {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.running.Wait()
	for _, containers := range p.allEngines() {
		containers.Close()
	}
	p.leaveSaved()
	for _, opened := range p.Sandboxes() {
		err = errors.Join(err, opened.Close())
	}
	return err
}

// enter registers work that Close must wait for, until leave is called. The returned context is
// cancelled when the pool closes.
func (p *Pool) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return nil, nil, errClosed
	}
	p.running.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(p.lifetime, func() { cancel(errClosed) })
	return ctx, func() { unwatch(); cancel(nil); p.running.Done() }, nil
}
