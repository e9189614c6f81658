//go:build linux

// Moves measures how long a session takes to move to another engine, against downloading the bytes that it has changed.
// It starts its own redis-server; the HTTP server and the workers are the real ones, in this process.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// target is the most that a move may take, in downloads.
const target = 2

type options struct {
	Image   []string       `required:"" help:"Images with a shell, of different sizes."`
	Changed []limits.Bytes `default:"64MiB,512MiB" help:"How much each session writes."`
	Rounds  int            `default:"5" help:"How often to move a session of each image and size."`
	From    string         `default:"oci" enum:"docker,oci" help:"The engine that sessions leave."`
	To      string         `default:"oci" enum:"docker,oci" help:"The engine that they go to. Two of oci are two folders."`
}

// bench is a Redis with a server, and two engines that have the images.
type bench struct {
	options
	folder   string
	queue    *service.Queue
	from, to sandbox.Host
	// url is that of the session's file.
	url string
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Description("Measure a session's move against downloading what it has changed."))
	if o.From == sandbox.EngineDocker && o.To == sandbox.EngineDocker {
		command.Fatalf("--from and --to cannot both be the one Docker")
	}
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
	instance := fmt.Sprint("bench-moves-", os.Getpid())
	b := &bench{
		options: o, folder: redis.Folder,
		from: sandbox.Host{Instance: instance, Engine: o.From, EngineDir: filepath.Join(redis.Folder, "from")},
		to:   sandbox.Host{Instance: instance, Engine: o.To, EngineDir: filepath.Join(redis.Folder, "to")},
	}
	if err := errors.Join(rig.ProvideTo(ctx, b.from, o.Image...), rig.ProvideTo(ctx, b.to, o.Image...)); err != nil {
		return err
	}
	b.queue, err = service.OpenQueue(ctx, store.Options{URL: "redis://" + redis.Addr, Instance: instance})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.queue.Close()) }()
	server, stopServer, err := rig.Serve(ctx, b.queue)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopServer()) }()
	b.url = server + "/v1/sessions/bench/bench/moves/files?path=/payload"
	return b.print(ctx)
}

func (b *bench) print(ctx context.Context) error {
	fmt.Printf("\n| From %s to %s: image | Changed | Download, s | Move, s | Ratio | Target |\n|---|---:|---:|---:|---:|---|\n",
		b.From, b.To)
	for _, image := range b.Image {
		for _, changed := range b.Changed {
			var downloads, moves, ratios []float64
			for range b.Rounds {
				download, move, err := b.round(ctx, image, changed)
				if err != nil {
					return fmt.Errorf("%s, %v: %w", image, changed, err)
				}
				downloads, moves, ratios = append(downloads, download), append(moves, move), append(ratios, move/download)
			}
			fmt.Printf("| `%s` | %v | %s | %s | %s | ≤ %d: %s |\n", image, changed, figures.Format(figures.Median(downloads)),
				figures.Format(figures.Median(moves)), figures.Spread(ratios), target, figures.Outcome(figures.Median(ratios) <= target))
		}
	}
	redis := b.queue.Store.NewClient()
	defer func() { _ = redis.Close() }()
	var own syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &own)
	fmt.Printf("\nPeak memory: Redis %s; the server and both workers together %d MiB\n",
		redis.InfoMap(ctx, "memory").Item("Memory", "used_memory_peak_human"), own.Maxrss>>10)
	return err
}

// round times a move from the request to drain until a job has run on the other engine.
func (b *bench) round(ctx context.Context, image string, changed limits.Bytes) (download, move float64, err error) {
	source, stopSource, err := b.startWorker(ctx, b.from, image)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, stopSource()) }()
	if _, err := b.shell(ctx, fmt.Sprintf("head -c %d /dev/urandom > /payload; md5sum /payload > /sum", int64(changed))); err != nil {
		return 0, 0, err
	}
	heir, stopHeir, err := b.startWorker(ctx, b.to, image)
	if err != nil {
		return 0, 0, err
	}
	defer func() {
		err = errors.Join(err, b.queue.CloseScope(context.WithoutCancel(ctx), inSession("").ScopeKey()), stopHeir())
	}()

	file := filepath.Join(b.folder, "download")
	download, err = timed(func() error { return rig.Download(ctx, b.url, file) })
	if err = errors.Join(err, os.Remove(file)); err != nil {
		return 0, 0, err
	}
	move, err = timed(func() error {
		if _, err := b.queue.Store.Drain(ctx, source, false); err != nil {
			return err
		}
		for {
			if result, err := b.shell(ctx, "true"); err != nil || result.Sandbox.Worker == heir {
				return err
			}
		}
	})
	if err == nil {
		_, err = b.shell(ctx, "md5sum -c /sum")
	}
	return download, move, err
}

func timed(work func() error) (seconds float64, _ error) {
	syscall.Sync() // or it would pay for earlier writes
	began := time.Now()
	err := work()
	return time.Since(began).Seconds(), err
}

func (b *bench) startWorker(ctx context.Context, host sandbox.Host, image string) (id string, stop func() error, _ error) {
	machine := sandbox.DefaultMachine(jobs.DefaultSandbox)
	machine.Image, machine.Spares, machine.TimeoutSeconds = image, new(0), 600
	host.Worker = consumer.NewID()
	p, err := pool.New(ctx, pool.Config{
		Sandboxes: []sandbox.Definition{machine}, Concurrency: 1, SessionGrace: time.Minute, Host: host,
	})
	if err != nil {
		return "", nil, err
	}
	worker := consumer.New(b.queue.Store, consumer.Over(p), consumer.Config{ID: host.Worker})
	serving, drain := context.WithCancel(ctx)
	var running errgroup.Group
	running.Go(func() error { return worker.Run(serving) })
	for worker.Ready() != nil && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return host.Worker, func() error {
		drain()
		return errors.Join(running.Wait(), p.Close())
	}, nil
}

func inSession(script string) *jobs.Job {
	return &jobs.Job{
		Sandbox: jobs.DefaultSandbox, Command: []string{"sh", "-ec", script}, Scope: jobs.ScopeSession,
		Identity: jobs.Identity{Agent: "bench", User: "bench", Session: "moves"},
	}
}

func (b *bench) shell(ctx context.Context, script string) (jobs.Result, error) {
	result, err := admit.Run(ctx, b.queue, *inSession(script), nil)
	return result, rig.Succeeded(result, err)
}
