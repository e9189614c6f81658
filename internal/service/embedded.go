package service

import (
	"cmp"
	"context"
	"sync"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

// Embedded runs jobs in this process. It opens a sandbox when it is first used.
type Embedded struct {
	withoutRedis
	*localRecords
	requests
	Pool *pool.Pool

	methods fleet.Table
	defined *config.Config
	slots   int
	// These stand in for what Redis would remember and count.
	ledger   *ledger
	inFlight turns.Counts
	starting startingSessions
	spending localSpending
	// beginMetering is called for each job that counts in usage, and acts once.
	beginMetering, stopMetering func()
	// background has the goroutines that wait for jobs which may outlast their callers.
	background sync.WaitGroup
}

// OpenEmbedded makes a pool of the defined sandboxes. It does not contact Docker.
func OpenEmbedded(ctx context.Context, defined *config.Config, settings pool.Config) (*Embedded, error) {
	settings.Sandboxes, settings.Lazy = defined.Sandboxes, true
	p, err := pool.New(ctx, settings)
	if err != nil {
		return nil, err
	}
	e := &Embedded{
		Pool: p, methods: methods.Over(p, settings.Host.Worker), defined: defined, slots: p.Stats().Slots,
		ledger: newLedger(ledgerBytes, ledgerIDs), spending: localSpending{byDay: map[int64]fleet.Spending{}},
		localRecords: newLocalRecords(settings.Host.Instance),
	}
	e.router, e.locks = waking{e, e}, e
	metering, stop := context.WithCancel(context.Background())
	e.stopMetering = stop
	e.beginMetering = sync.OnceFunc(func() { e.background.Go(func() { e.keepMetering(metering) }) })
	return e, nil
}

// Submit implements [admit.Backend].
func (e *Embedded) Submit(ctx context.Context, job jobs.Job, onOutput func(jobs.Chunk)) (admit.Pending, error) {
	return e.submit(ctx, job, pool.Options{OnOutput: onOutput})
}

func (e *Embedded) submit(ctx context.Context, job jobs.Job, options pool.Options) (admit.Pending, error) {
	// Opening may pull an image, which the caller must be able to interrupt.
	// Any other failure comes back as the job's result.
	if _, err := e.Pool.Open(ctx, cmp.Or(job.Sandbox, jobs.DefaultSandbox)); err != nil && ctx.Err() != nil {
		return nil, err
	}
	image, err := tagged(ctx, e, Caller{Tenant: job.Tenant}, job.Image)
	if err != nil {
		return nil, err
	}
	job.Image = image
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return &local{e.Pool.Submit(ctx, job, options), cancel}, nil
}

// Policy implements [admit.Backend].
func (e *Embedded) Policy(ctx context.Context, sandbox string) (jobs.Policy, error) {
	sandbox = cmp.Or(sandbox, jobs.DefaultSandbox)
	if _, err := e.defined.Select(sandbox); err != nil {
		return jobs.Policy{}, &jobs.FieldError{Field: "sandbox", Reason: err.Error()}
	}
	opened, err := e.Pool.Open(ctx, sandbox)
	if err != nil {
		return jobs.Policy{}, err
	}
	return opened.Policy(), nil
}

// Slots implements [admit.Backend].
func (e *Embedded) Slots(context.Context, string) (int, error) { return e.slots, nil }

// Capacities implements [admit.Backend]. The pool is the one worker.
func (e *Embedded) Capacities(context.Context) (admit.Capacities, error) {
	capacities, stats := admit.Capacities{}, e.Pool.Stats()
	for name, opened := range stats.Sandboxes {
		capacities[name] = map[string]fleet.Capacity{"": {Slots: stats.Slots, MaxScopes: opened.MaxScopes}}
	}
	return capacities, nil
}

// AwaitImage implements [admit.Backend].
func (e *Embedded) AwaitImage(ctx context.Context, sandbox, image string) error {
	if meant, err := tagged(ctx, e, Caller{}, image); err != nil || meant != image { // a tag is in no registry
		return err
	}
	_, err := fleet.PullImages.Call(ctx, e.methods, fleet.ImagesRequest{Sandbox: sandbox, Pull: []string{image}})
	return err
}

// CloseScope implements [admit.Backend].
func (e *Embedded) CloseScope(ctx context.Context, scopeKey string) error {
	return e.Pool.CloseSession(ctx, scopeKey, pool.AnyEpoch)
}

// ReportBatch implements [admit.Backend]; there is no fleet to tell.
func (e *Embedded) ReportBatch(context.Context, admit.Progress) (bool, error) { return false, nil }

// CloseSession implements [Service].
func (e *Embedded) CloseSession(ctx context.Context, scopeKey string) error {
	return e.CloseScope(ctx, scopeKey)
}

// Ready implements [Service].
func (e *Embedded) Ready(context.Context) error { return nil }

// Close implements [admit.Backend].
func (e *Embedded) Close() error {
	defer e.background.Wait()
	e.stopMetering()
	return e.Pool.Close()
}

type local struct {
	ticket *pool.Ticket
	cancel context.CancelFunc
}

func (l *local) Wait(ctx context.Context) (jobs.Result, error) {
	select {
	case <-l.ticket.Done():
		return l.ticket.Result(), nil
	case <-ctx.Done():
		return jobs.Result{}, ctx.Err()
	}
}

func (l *local) Cancel(context.Context) error {
	l.cancel()
	return nil
}

func (l *local) Saved() {}
