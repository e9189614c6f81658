// Package rig sets up what several benchmarks need.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// Lockdown restates sandq's default sandbox as flags of docker run.
var Lockdown = strings.Fields(`--cap-drop ALL --security-opt no-new-privileges --read-only --user 65534:65534
	--network none --log-driver none --memory 512m --memory-swap 512m --pids-limit 64 --tmpfs /tmp:exec,size=64m`)

// EngineFlag picks the engine to measure. The baselines always use Docker.
type EngineFlag struct {
	Engine string `default:"docker" enum:"docker,oci" help:"The engine to measure."`
}

// Provide copies images from Docker to the engine.
func Provide(ctx context.Context, engine string, images ...string) error {
	return ProvideTo(ctx, sandbox.Host{Engine: engine}, images...)
}

// ProvideTo is Provide for a host's engine.
func ProvideTo(ctx context.Context, host sandbox.Host, images ...string) error {
	if host.Engine == sandbox.EngineDocker {
		return nil
	}
	save := exec.CommandContext(ctx, "docker", append([]string{"save"}, images...)...)
	archive, err := save.StdoutPipe()
	if err == nil {
		err = save.Start()
	}
	if err != nil {
		return err
	}
	_, err = sandbox.ImportImages(ctx, sandbox.Definition{Engine: host.Engine}, host, archive, "")
	_ = archive.Close()
	if err := errors.Join(err, save.Wait()); err != nil {
		return fmt.Errorf("copying %q from Docker: %w", images, err)
	}
	return nil
}

// Fleet is a redis-server of its own, with the real producer and one real worker, in this process.
type Fleet struct {
	Pool  *pool.Pool
	Queue *service.Queue
}

// WithFleet calls use while a fleet serves the sandboxes on an engine.
func WithFleet(
	ctx context.Context, engine string, slots int, sandboxes []sandbox.Definition, use func(Fleet) error,
) (err error) {
	redis, err := loopback.StartTempRedis()
	if err != nil {
		return err
	}
	defer redis.Remove()
	var f Fleet
	host := sandbox.Host{Instance: "bench-" + uuid.NewString()[:8], Worker: consumer.NewID(), Engine: engine}
	f.Queue, err = service.OpenQueue(ctx, store.Options{URL: "redis://" + redis.Addr, Instance: host.Instance})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Queue.Close()) }()
	if f.Pool, err = pool.New(ctx, pool.Config{Sandboxes: sandboxes, Concurrency: slots, Host: host}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Pool.Close()) }()

	worker := consumer.New(f.Queue.Store, consumer.Over(f.Pool), consumer.Config{ID: host.Worker})
	var running errgroup.Group
	running.Go(func() error { return worker.Run(ctx) })
	defer func() {
		worker.Abort()
		err = errors.Join(err, running.Wait())
	}()
	return use(f)
}

// Run runs a job through Redis, which must succeed.
func (f Fleet) Run(ctx context.Context, job jobs.Job) error {
	return Succeeded(admit.Run(ctx, f.Queue, job, nil))
}

// Succeeded turns any other result into an error.
func Succeeded(result jobs.Result, err error) error {
	if err == nil && result.Status != jobs.Succeeded {
		err = fmt.Errorf("a job ended as %s: %s%s", result.Status, result.Error, result.Stderr)
	}
	return err
}

// Rate does count things, so many at once, and returns how many a second.
func Rate(count, atOnce int, do func(i int) error) (float64, error) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	began := time.Now()
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	err := group.Wait()
	return float64(count) / time.Since(began).Seconds(), err
}

// Output runs a command that must succeed.
func Output(command *exec.Cmd) (string, error) {
	var stderr strings.Builder
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%.200s: %w: %s", command, err, stderr.String())
	}
	return strings.TrimSpace(string(stdout)), nil
}
