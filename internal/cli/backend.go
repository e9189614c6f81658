package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// PoolFlags size the pool of a worker, or of a command that runs without Redis.
type PoolFlags struct {
	Concurrency     int           `env:"SANDQ_CONCURRENCY" placeholder:"N" help:"How many jobs this process runs at once; by default, one for each CPU."`
	MemoryAllowance limits.Bytes  `env:"SANDQ_MEMORY_ALLOWANCE" placeholder:"SIZE" help:"The most memory that its containers' budgets may add up to; by default, the engine's."`
	Disk            ImageDiskFlag `embed:""`

	// BuiltinTimeout, if set, is timeout_seconds where no file defines the sandbox.
	BuiltinTimeout limits.Seconds `kong:"-"`
	// BuiltinDockerPath, if set, is built for the sandbox where neither a file nor a flag names an image.
	BuiltinDockerPath string `kong:"-"`
	// BuiltinRuntimes adds the sandboxes of [AddRuntimes] where neither a file nor a flag names an image.
	BuiltinRuntimes bool `kong:"-"`
	// BuiltinMachine makes the sandbox a machine that allows any image, where no file defines it. With
	// EveryJobHasAnImage, it pulls none of its own.
	BuiltinMachine, EveryJobHasAnImage bool `kong:"-"`
	// Builtin, if set, adjusts the sandbox where no file defines it.
	Builtin func(*sandbox.Definition) `kong:"-"`
}

// ImageDiskFlag is for a command that may pull jobs' images.
type ImageDiskFlag struct {
	ImageDisk limits.Bytes `env:"SANDQ_IMAGE_DISK" placeholder:"SIZE" default:"100GiB" help:"The most disk for snapshots and the images pulled for jobs, 100GiB by default; 0 for no limit."`
}

// Validate is called by kong.
func (f *PoolFlags) Validate() error {
	if f.Concurrency < 0 {
		return errors.New("--concurrency must not be negative")
	}
	return nil
}

// PoolConfig leaves the sandboxes for the caller to set and, for a worker, the rest of the Host.
func (a *App) PoolConfig(flags PoolFlags, logger *slog.Logger) pool.Config {
	host := a.Host()
	host.ImageDisk, host.Progress, host.Logger = flags.Disk.ImageDisk, a.Stderr, logger
	return pool.Config{Concurrency: flags.Concurrency, MemoryAllowance: flags.MemoryAllowance, Logger: logger, Host: host}
}

// Host has the instance and the engine that the flags select.
func (a *App) Host() sandbox.Host {
	return sandbox.Host{
		Instance: a.Instance, Engine: a.Engine, EngineDir: a.EngineDir, SharedImages: a.SharedImages,
		Runtime: a.Runtime, Cgroups: a.Cgroups,
	}
}

// Backend is a [*service.Queue] if Redis is configured, and otherwise a [*service.Embedded], with a
// one-line notice that says so. The caller closes it.
func (a *App) Backend(ctx context.Context, flags PoolFlags) (service.Service, error) {
	if a.Redis != "" {
		queue, err := a.Queue(ctx, "")
		if err != nil {
			return nil, err
		}
		return queue, nil
	}
	defined, err := a.LoadConfig()
	if err != nil {
		return nil, err
	}
	if defined.Path == "" && flags.BuiltinMachine {
		if err := a.makeMachine(ctx, &defined.Sandboxes[0], !flags.EveryJobHasAnImage); err != nil {
			return nil, err
		}
	}
	if defined.Path == "" && flags.BuiltinTimeout != 0 {
		defined.Sandboxes[0].TimeoutSeconds = flags.BuiltinTimeout
	}
	if defined.Path == "" && flags.Builtin != nil {
		flags.Builtin(&defined.Sandboxes[0])
	}
	if defined.Path == "" && a.Image == "" && flags.BuiltinDockerPath != "" {
		defined.Sandboxes[0].Image, defined.Sandboxes[0].DockerPath = "", flags.BuiltinDockerPath
	}
	if defined.Path == "" && a.Image == "" && flags.BuiltinRuntimes {
		if err := AddRuntimes(defined); err != nil {
			a.Noticef("scores cannot use their benchmarks' own images: %v", err)
		}
	}
	embedded, err := service.OpenEmbedded(ctx, defined, a.PoolConfig(flags, a.warnings()))
	if err != nil {
		return nil, err
	}
	a.Noticef("no Redis is configured, so jobs run in this process (embedded, %s)",
		english.Plural(embedded.Pool.Stats().Slots, "slot", ""))
	return embedded, nil
}

// Queue is for a feature that cannot do without Redis. The caller closes it.
func (a *App) Queue(ctx context.Context, feature string) (*service.Queue, error) {
	if a.Redis == "" {
		return nil, NeedsRedis(feature)
	}
	return service.OpenQueue(ctx, a.StoreOptions(a.warnings()))
}

// WithQueue opens a [App.Queue] for one call.
func (a *App) WithQueue(ctx context.Context, feature string, do func(*service.Queue) error) error {
	queue, err := a.Queue(ctx, feature)
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	return do(queue)
}

// StoreOptions select the deployment that the flags name.
func (a *App) StoreOptions(logger *slog.Logger) store.Options {
	return store.Options{URL: a.Redis, Instance: a.Instance, Logger: logger}
}

// NeedsRedis is the error for a feature that was used with no Redis configured.
func NeedsRedis(feature string) error {
	return Usagef("%s needs Redis: set --redis or SANDQ_REDIS, such as redis://localhost:6379", feature)
}

// PrintID prints the id of something that was left to the workers.
func (a *App) PrintID(id string, asJSON bool) error {
	if asJSON {
		return a.PrintJSON(map[string]string{"id": id})
	}
	_, err := fmt.Fprintln(a.Stdout, id)
	return err
}
