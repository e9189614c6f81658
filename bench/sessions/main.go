//go:build linux

// Sessions measures what idle machines cost, and a command in one against docker exec.
// It starts its own redis-server; the producer and the worker are the real ones, in this process.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/alecthomas/kong"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

type options struct {
	rig.EngineFlag
	Image    string `required:"" help:"An image with a shell."`
	Sessions int    `default:"100" help:"How many sessions to keep."`
	Rounds   int    `default:"5" help:"How often to measure a command."`
}

// bench is one worker with two slots, and its sessions.
type bench struct {
	options
	rig.Fleet
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Description("Measure idle machines' memory, and a command in one against docker exec."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o)
	stop()
	command.FatalIfErrorf(err)
}

func run(ctx context.Context, o options) error {
	if err := rig.Provide(ctx, o.Engine, o.Image); err != nil {
		return err
	}
	machine := sandbox.DefaultMachine(jobs.DefaultSandbox)
	machine.Image, machine.MaxScopes, machine.Spares, machine.Budget.Memory = o.Image, o.Sessions, new(0), limits.GiB
	machine.TimeoutSeconds = 3600
	return rig.WithFleet(ctx, o.Engine, 2, []sandbox.Definition{machine}, func(f rig.Fleet) error {
		b := &bench{o, f}
		if err := b.printMemory(ctx); err != nil {
			return err
		}
		return b.printLatency(ctx)
	})
}

func inSession(number int, command ...string) jobs.Job {
	return jobs.Job{
		Command: command, Scope: jobs.ScopeSession, RequireState: true,
		Identity: jobs.Identity{Agent: "bench", User: "bench", Session: fmt.Sprint(number)},
	}
}
