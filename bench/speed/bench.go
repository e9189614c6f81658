//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/queue"
)

// bench holds the services of one run.
type bench struct {
	options
	ctx context.Context

	problems     []problem
	programs     []string
	programsName string

	folder, instance, redisURL, serverURL string
	redis                                 loopback.Redis
	worker, server                        *exec.Cmd
	client                                *queue.Client
	// idleContainer takes docker exec.
	idleContainer string
	cleanUps      []func() error
}

func (b *bench) setUp() (err error) {
	if b.folder, err = os.MkdirTemp("", "sandq-bench-"); err != nil {
		return err
	}
	b.atClose(func() error { return os.RemoveAll(b.folder) })
	b.instance = "bench-" + uuid.NewString()[:8]
	for _, step := range []func() error{b.loadPrograms, b.writeConfig, b.unpackImage, b.startIdleContainer, b.startServices} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) writeConfig() error {
	config := fmt.Sprintf("sandboxes:\n  default: {image: %q}\n  %s: {image: %[1]q, spares: 0}\n", b.Image, withoutSpares)
	if err := rig.Provide(b.ctx, b.Engine, b.Image); err != nil {
		return err
	}
	more, err := b.imageSandboxes()
	return errors.Join(err, os.WriteFile(b.path("sandq.yaml"), []byte(config+more), 0o600))
}

func (b *bench) startServices() error {
	redisAddr, redisErr := loopback.FreeAddr()
	serverAddr, serverErr := loopback.FreeAddr()
	err := errors.Join(redisErr, serverErr)
	if err != nil {
		return err
	}
	b.redisURL, b.serverURL = "redis://"+redisAddr, "http://"+serverAddr
	if b.redis, err = loopback.StartRedis(redisAddr, b.folder); err != nil {
		return err
	}
	b.atClose(func() error { b.redis.Kill(); return nil })
	if b.client, err = queue.Dial(b.ctx, queue.Config{URL: b.redisURL, Instance: b.instance}); err != nil {
		return err
	}
	b.atClose(b.client.Close)
	if b.worker, err = b.start(b.sandq("worker", "--redis", b.redisURL, "--concurrency", fmt.Sprint(b.Concurrency), "--drain-seconds", "1")); err != nil {
		return err
	}
	if b.server, err = b.start(b.sandq("enqueue", "serve", "--redis", b.redisURL, "--listen", serverAddr)); err != nil {
		return err
	}
	_, err = backoff.Retry(b.ctx, func() (any, error) { return nil, b.runCode("pass") },
		backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute))
	return err
}

func (b *bench) sandq(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(b.Binaries, program), args...)
	command.Env = append(os.Environ(), "SANDQ_REDIS=", "SANDQ_TOKEN=", "SANDQ_IMAGE=", "SANDQ_ENGINE="+b.Engine,
		"SANDQ_INSTANCE="+b.instance, "SANDQ_CONFIG="+b.path("sandq.yaml"))
	return command
}

// start runs a service until the bench closes.
func (b *bench) start(service *exec.Cmd) (*exec.Cmd, error) {
	var log bytes.Buffer
	service.Stderr, service.SysProcAttr = &log, &syscall.SysProcAttr{Setpgid: true}
	if err := service.Start(); err != nil {
		return nil, err
	}
	b.atClose(func() error {
		_ = service.Process.Signal(syscall.SIGTERM)
		if err := service.Wait(); err != nil {
			return fmt.Errorf("%s: %w: %s", service.Path, err, log.String())
		}
		return nil
	})
	return service, nil
}

func (b *bench) atClose(cleanUp func() error) { b.cleanUps = append(b.cleanUps, cleanUp) }

func (b *bench) close() (err error) {
	for _, cleanUp := range slices.Backward(b.cleanUps) {
		err = errors.Join(err, cleanUp())
	}
	return err
}

func (b *bench) path(name string) string { return filepath.Join(b.folder, name) }

// output runs a command that must succeed.
func (b *bench) output(name string, args ...string) (string, error) {
	return rig.Output(exec.CommandContext(b.ctx, name, args...))
}

// settle lets the worker replace its spares, so that no measurement pays for another's.
func (b *bench) settle() error {
	select {
	case <-time.After(4 * time.Second):
		return nil
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
}
