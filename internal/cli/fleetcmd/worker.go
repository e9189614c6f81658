package fleetcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/metrics"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// Worker is the grammar of "sandq worker".
type Worker struct {
	Sandbox             []string       `env:"SANDQ_SANDBOXES" placeholder:"NAME" help:"Serve only these of the configured sandboxes."`
	Pool                cli.PoolFlags  `embed:""`
	DrainSeconds        limits.Seconds `env:"SANDQ_DRAIN_SECONDS" default:"30" help:"In a drain, how long running jobs and active sessions may go on."`
	MoveSeconds         limits.Seconds `env:"SANDQ_MOVE_SECONDS" default:"300" help:"How much longer a drain may take to move leased sessions and snapshots to other engines."`
	SuccessorSeconds    limits.Seconds `env:"SANDQ_SUCCESSOR_SECONDS" default:"0" help:"After SIGTERM, how long the last ready worker goes on serving while it waits for another."`
	TransientEngine     bool           `env:"SANDQ_TRANSIENT_ENGINE" help:"Containers end with this worker, as in a pod: a drain saves the files of the leased sessions that stay."`
	SessionGraceSeconds limits.Seconds `env:"SANDQ_SESSION_GRACE_SECONDS" default:"60" help:"How long a leased session with no worker can still be extended, and outlives its lease; 0 ends sessions with their worker."`
	WaitSeconds         limits.Seconds `env:"SANDQ_WAIT_SECONDS" default:"0" help:"At start, how long to keep trying Redis and Docker."`
	Log                 cli.LogFlags   `embed:""`
	Metrics             metrics.Flags  `embed:""`

	MaxQueuedJobs    int            `group:"Queue limits" env:"SANDQ_MAX_QUEUED_JOBS" default:"100000" help:"Unfinished jobs; more are refused."`
	MaxQueuedBytes   limits.Bytes   `group:"Queue limits" env:"SANDQ_MAX_QUEUED_BYTES" default:"1GiB" help:"Their size together."`
	MaxStoredBytes   limits.Bytes   `group:"Queue limits" env:"SANDQ_MAX_STORED_BYTES" default:"2GiB" help:"Detached batches, half of it for their results."`
	ResultTTLSeconds limits.Seconds `group:"Queue limits" env:"SANDQ_RESULT_TTL_SECONDS" default:"3600" help:"How long a result is kept."`
}

// Validate is called by kong.
func (c *Worker) Validate() error {
	if c.MaxQueuedJobs <= 0 || c.MaxQueuedBytes <= 0 || c.MaxStoredBytes <= 0 || c.ResultTTLSeconds <= 0 {
		return errors.New("--max-queued-jobs, --max-queued-bytes, " +
			"--max-stored-bytes and --result-ttl-seconds must be above zero")
	}
	return cmp.Or(c.SessionGraceSeconds.Validate(), c.DrainSeconds.Validate(), c.WaitSeconds.Validate(),
		c.MoveSeconds.Validate(), c.SuccessorSeconds.Validate(), c.ResultTTLSeconds.Validate())
}

// Run serves until the first signal or an operator's request, and then drains. A second signal ends the drain.
func (c *Worker) Run(ctx context.Context, app *cli.App) error {
	defined, err := app.LoadConfig()
	if err != nil {
		return err
	}
	served, err := defined.Select(c.Sandbox...)
	if err != nil {
		return cli.Usagef("--sandbox: %w", err)
	}
	if app.Redis == "" {
		return cli.NeedsRedis("a worker")
	}
	logger := app.Logger(c.Log)
	logger.Info("starting", "version", cli.Version(), "instance", app.Instance, "config", defined.Path)
	err = c.serve(ctx, app, served, logger)
	if err != nil && ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		err = nil // told to stop while starting
	}
	if err == nil {
		logger.Info("stopped")
	}
	return err
}

func (c *Worker) serve(
	ctx context.Context, app *cli.App, served []sandbox.Definition, logger *slog.Logger,
) (err error) {
	var names []string
	for _, definition := range served {
		names = append(names, definition.Name)
	}
	// First, so that probes are answered while the worker waits and pulls.
	meter, err := metrics.Listen(ctx, c.Metrics, cli.Version(), names, logger)
	if err != nil {
		return err
	}
	defer meter.Close()

	const notYet = "cannot start yet"
	giveUp := time.Now().Add(c.WaitSeconds.Duration())
	options := app.StoreOptions(logger)
	if options.StateDir, err = config.StateDir(); err != nil {
		logger.Warn("cannot keep a journal of leased sessions; set XDG_STATE_HOME to a writable folder", "error", err)
	}
	st, err := retryOpen(ctx, giveUp, logger, notYet, func() (*store.Store, error) { return store.Open(ctx, options) })
	if err != nil {
		return err
	}
	defer func() { _ = st.Close() }()
	warnings, err := st.Check(ctx)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		logger.Warn("Redis can lose jobs", "reason", warning)
	}

	settings := app.PoolConfig(c.Pool, logger)
	settings.Sandboxes, settings.Spares, settings.Host.Worker = served, true, consumer.NewID()
	settings.SessionGrace = c.SessionGraceSeconds.Duration()
	if c.Log.LogFormat == "json" {
		settings.Host.Progress = nil // the log must stay parseable
	}
	if settings.Host.Deployment, err = st.Deployment(ctx); err != nil {
		return fmt.Errorf("cannot write to Redis: %w", err)
	}
	p, err := retryOpen(ctx, giveUp, logger, notYet, func() (*pool.Pool, error) { return pool.New(ctx, settings) })
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, p.Close()) }()

	worker := consumer.New(st, consumer.Over(p), consumer.Config{
		ID: settings.Host.Worker, Version: cli.Version(), Logger: logger, OnResult: meter.Observe,
		DrainTime:     max(c.DrainSeconds.Duration(), time.Nanosecond), // zero would mean the default
		MoveTime:      max(c.MoveSeconds.Duration(), time.Nanosecond),
		SuccessorTime: c.SuccessorSeconds.Duration(), TransientEngine: c.TransientEngine,
		Limits: store.Limits{
			MaxQueuedJobs: c.MaxQueuedJobs, MaxQueuedBytes: c.MaxQueuedBytes, MaxStoredBytes: c.MaxStoredBytes,
			ResultTTL: c.ResultTTLSeconds.Duration(),
		},
	})
	meter.Attach(metrics.Sources{Stats: p.Stats, Store: st, Ready: worker.Ready})
	app.OnSecondSignal(worker.Abort)
	return worker.Run(ctx)
}

// retryOpen retries a connection to a service that may still be starting along with this process.
func retryOpen[T any](ctx context.Context, giveUp time.Time, logger *slog.Logger, warning string,
	open func() (T, error),
) (T, error) {
	pause := &backoff.ExponentialBackOff{InitialInterval: 200 * time.Millisecond, MaxInterval: 5 * time.Second,
		Multiplier: 2}
	return backoff.Retry(ctx, open, backoff.WithBackOff(pause),
		backoff.WithMaxElapsedTime(max(time.Until(giveUp), time.Nanosecond)),
		backoff.WithNotify(func(err error, _ time.Duration) { logger.Warn(warning, "error", err) }))
}
