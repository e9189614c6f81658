// Package fleetcmd has the commands that run a deployment (up, serve, worker, mcp) and those that
// look after one (doctor, build, images, containers, workers, queues).
package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/limits"
)

// Up takes the server's flags. The worker shares those that it has too, and
// reads its others from their variables.
type Up struct {
	DataDir     string       `env:"SANDQ_DATA_DIR" placeholder:"FOLDER" help:"Where the local Redis keeps its data; by default ~/.local/state/sandq/INSTANCE."`
	RedisMemory limits.Bytes `env:"SANDQ_REDIS_MEMORY" placeholder:"SIZE" default:"4GiB" help:"The local Redis's maxmemory; by default ${default}."`
	Serve       Serve        `embed:""`
}

// Run returns once the server and the worker have drained. If one of the three
// parts fails, the others stop too.
func (c *Up) Run(ctx context.Context, app *cli.App) (err error) {
	worker, err := c.worker()
	if err != nil {
		return err
	}
	if _, err := app.LoadConfig(); err != nil { // before anything has started
		return err
	}
	parts, running := errgroup.WithContext(ctx)
	var local *localRedis
	if app.Redis == "" {
		if local, err = c.startRedis(ctx, app); err != nil {
			return err
		}
		// Last, since the worker needs Redis to hand on its jobs and leave.
		defer func() { err = errors.Join(err, local.stop()) }()
		app.Redis = local.url
		parts.Go(func() error { return local.watch(running) })
	}

	listening := make(chan string, 1)
	c.Serve.OnListening = func(url string) { listening <- url }
	parts.Go(func() error { return unlessStopped(running, c.Serve.Run(running, app)) })
	parts.Go(func() error { return worker.Run(running, app) })
	parts.Go(func() error { return unlessStopped(running, c.announce(running, app, listening, local)) })
	return parts.Wait()
}

func (c *Up) worker() (*Worker, error) {
	worker := &Worker{}
	if _, err := kong.Must(worker).Parse(nil); err != nil {
		return nil, cli.Usagef("the worker's variables: %w", err)
	}
	worker.Pool, worker.Log = c.Serve.Pool, c.Serve.Log
	worker.DrainSeconds, worker.WaitSeconds = c.Serve.DrainSeconds, c.Serve.WaitSeconds
	return worker, nil
}

func (c *Up) startRedis(ctx context.Context, app *cli.App) (*localRedis, error) {
	if c.RedisMemory < 16*limits.MiB {
		return nil, cli.Usagef("--redis-memory must be at least 16MiB")
	}
	if c.DataDir != "" {
		return startRedis(ctx, c.DataDir, c.RedisMemory)
	}
	if !filepath.IsLocal(app.Instance) {
		return nil, cli.Usagef("--instance: %.80q cannot name a folder", app.Instance)
	}
	state, err := config.StateDir()
	if err != nil {
		return nil, cli.Usagef("%w; name a folder with --data-dir", err)
	}
	return startRedis(ctx, filepath.Join(state, app.Instance), c.RedisMemory)
}

// unlessStopped drops the error of a part that was told to stop as it started.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}

// announce says where things are, once a job would run.
func (c *Up) announce(ctx context.Context, app *cli.App, listening <-chan string, local *localRedis) error {
	var url string
	select {
	case url = <-listening:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := awaitWorker(ctx, app); err != nil {
		return err
	}
	text := fmt.Sprintf("sandq is up; Ctrl-C stops it.\n  Dashboard  %s%s\n  API        %[1]s\n", url,
		dashboard.PagePath)
	if local != nil { // the file, since the URL in it has the password
		text += fmt.Sprintf("  Commands   export SANDQ_REDIS=$(cat %s)", shellWord(local.urlFile))
		if app.Instance != "default" {
			text += " SANDQ_INSTANCE=" + app.Instance
		}
		text += "\n"
	}
	to := app.Stdout
	if c.Serve.Audit.AuditLog == audit.Stdout {
		to = app.Stderr
	}
	_, err := fmt.Fprint(to, text)
	return err
}

func awaitWorker(ctx context.Context, app *cli.App) error {
	queue, err := app.Queue(ctx, "sandq up")
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	for {
		if capacities, err := queue.Capacities(ctx); err != nil || len(capacities) > 0 {
			return err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
