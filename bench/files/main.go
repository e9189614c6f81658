//go:build linux

// Files measures how fast a file enters and leaves a machine's session, against docker cp.
// It starts its own redis-server; the HTTP server and the worker are the real ones, in this process.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

type options struct {
	Image  string       `required:"" help:"Any image."`
	Size   limits.Bytes `default:"256MiB" help:"The file's size."`
	Rounds int          `default:"5" help:"How often to move it each way."`
}

// bench is one session, which both servers reach.
type bench struct {
	options
	folder, container string
	queue             *service.Queue
	// throughRedis and embedded are the URLs of the session's file.
	throughRedis, embedded string
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Description("Measure a file's transfer against docker cp."))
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
	b := &bench{options: o, folder: redis.Folder}

	host := sandbox.Host{Instance: fmt.Sprint("bench-files-", os.Getpid()), Worker: consumer.NewID()}
	if b.queue, err = service.OpenQueue(ctx, store.Options{URL: "redis://" + redis.Addr, Instance: host.Instance}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.queue.Close()) }()
	machine := sandbox.DefaultMachine(jobs.DefaultSandbox)
	machine.Image, machine.Spares = o.Image, new(0)
	embedded, err := service.OpenEmbedded(ctx, &config.Config{Sandboxes: []sandbox.Definition{machine}}, pool.Config{Concurrency: 1, Host: host})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, embedded.Close()) }()
	if _, err := embedded.Policy(ctx, machine.Name); err != nil { // which opens the sandbox, as a worker needs
		return err
	}

	worker := consumer.New(b.queue.Store, consumer.Over(embedded.Pool), consumer.Config{ID: host.Worker})
	serving, stop := context.WithCancel(ctx)
	var running errgroup.Group
	running.Go(func() error { return worker.Run(serving) })
	defer func() {
		stop()
		worker.Abort()
		err = errors.Join(err, running.Wait())
	}()
	for url, behind := range map[*string]service.Service{&b.throughRedis: b.queue, &b.embedded: embedded} {
		server, stopServer, failure := rig.Serve(ctx, behind)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, stopServer()) }()
		*url = server + "/v1/sessions/bench/bench/files/files?path=" + inSession
	}

	job := jobs.Job{StartOnly: true, Sandbox: machine.Name, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "bench", User: "bench", Session: "files"}}
	result, err := admit.Run(ctx, b.queue, job, nil)
	if err != nil || result.Status != jobs.Succeeded {
		return errors.Join(err, fmt.Errorf("the session did not start: %s", result.Error))
	}
	b.container = result.Sandbox.Container
	defer func() { err = errors.Join(err, b.queue.CloseScope(context.WithoutCancel(ctx), job.ScopeKey())) }()
	return b.measure(ctx)
}
