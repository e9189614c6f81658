//go:build linux

// Sessions measures what idle machines cost, and a command in one against docker exec.
// It starts its own redis-server; the producer and the worker are the real ones, in this process.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

type options struct {
	Image    string `required:"" help:"An image with a shell."`
	Sessions int    `default:"100" help:"How many sessions to keep."`
	Rounds   int    `default:"5" help:"How often to measure a command."`
}

// bench is one worker with two slots, and its sessions.
type bench struct {
	options
	pool  *pool.Pool
	queue *service.Queue
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Description("Measure idle machines' memory, and a command in one against docker exec."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o)
	stop()
	command.FatalIfErrorf(err)
}

func run(ctx context.Context, o options) (err error) {
	redis, err := loopback.StartTempRedis()
	if err != nil {
		return err
	}
	defer redis.Remove()

	b, host := &bench{options: o}, sandbox.Host{Instance: fmt.Sprint("bench-sessions-", os.Getpid()), Worker: consumer.NewID()}
	if b.queue, err = service.OpenQueue(ctx, store.Options{URL: "redis://" + redis.Addr, Instance: host.Instance}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.queue.Close()) }()
	machine := sandbox.DefaultMachine(jobs.DefaultSandbox)
	machine.Image, machine.MaxScopes, machine.Spares, machine.Budget.Memory = o.Image, o.Sessions, new(0), limits.GiB
	machine.TimeoutSeconds = 3600
	if b.pool, err = pool.New(ctx, pool.Config{Sandboxes: []sandbox.Definition{machine}, Concurrency: 2, Host: host}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.pool.Close()) }()

	worker := consumer.New(b.queue.Store, consumer.Over(b.pool), consumer.Config{ID: host.Worker})
	var running errgroup.Group
	running.Go(func() error { return worker.Run(ctx) })
	defer func() {
		worker.Abort()
		err = errors.Join(err, running.Wait())
	}()
	if err := b.printMemory(ctx); err != nil {
		return err
	}
	return b.printLatency(ctx)
}

func inSession(number int, command ...string) jobs.Job {
	return jobs.Job{
		Command: command, Scope: jobs.ScopeSession, RequireState: true,
		Identity: jobs.Identity{Agent: "bench", User: "bench", Session: fmt.Sprint(number)},
	}
}

func succeeded(result jobs.Result, err error) error {
	if err == nil && result.Status != jobs.Succeeded {
		err = fmt.Errorf("a job ended as %s: %s%s", result.Status, result.Error, result.Stderr)
	}
	return err
}

func outcome(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
