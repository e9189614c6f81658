package fleetcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/sandbox"
)

// Containers is "sandq containers".
type Containers struct {
	List   listContainers  `cmd:"" default:"withargs" aliases:"ls" help:"List the instance's containers, with their CPU and memory."`
	Logs   containerLogs   `cmd:"" help:"Print a service's log."`
	Remove removeContainer `cmd:"" aliases:"rm" help:"Remove one of the instance's containers."`
}

type listContainers struct {
	All  bool `help:"List every container of the engine."`
	JSON bool `help:"Print one JSON object for each container."`
}

func (l *listContainers) Run(ctx context.Context, app *cli.App) error {
	var containers []sandbox.ContainerInfo
	if err := eachEngine(ctx, app, func(s *sandbox.Sandbox) (bool, error) {
		listed, err := s.Containers(ctx, l.All)
		containers = append(containers, listed...)
		return true, err
	}); err != nil {
		return err
	}
	if !l.JSON {
		return printTable(app, containers)
	}
	for _, container := range containers {
		if err := app.PrintJSON(container); err != nil {
			return err
		}
	}
	return nil
}

func printTable(app *cli.App, containers []sandbox.ContainerInfo) error {
	const header = "ID\tROLE\tSANDBOX\tWORKER\tSTATE\tCPU\tMEMORY\tCREATED\tNAME"
	return cli.PrintTable(app, containers, header, func(c sandbox.ContainerInfo) []any {
		memory := humanize.IBytes(uint64(c.Memory)) + " / " + humanize.IBytes(uint64(c.MemoryLimit))
		return []any{c.ID[:12], c.Role, c.Sandbox, c.Worker, c.State, fmt.Sprintf("%.0f%%", 100*c.CPU), memory,
			humanize.Time(c.Created), c.Name}
	})
}

type containerLogs struct {
	Container string `arg:"" help:"A container's name, or the start of its id."`
	Tail      uint16 `default:"200" placeholder:"N" help:"How many of the last lines to print."`
}

func (l *containerLogs) Run(ctx context.Context, app *cli.App) error {
	return onItsEngine(ctx, app, func(s *sandbox.Sandbox) error {
		return s.Logs(ctx, l.Container, int(l.Tail), app.Stdout)
	})
}

type removeContainer struct {
	Container string `arg:"" help:"A container's name, or the start of its id."`
}

func (r *removeContainer) Run(ctx context.Context, app *cli.App) error {
	return onItsEngine(ctx, app, func(s *sandbox.Sandbox) error { return s.RemoveContainer(ctx, r.Container) })
}

// onItsEngine tries an action on each engine until one has its container.
func onItsEngine(ctx context.Context, app *cli.App, action func(*sandbox.Sandbox) error) error {
	var outcome error
	err := eachEngine(ctx, app, func(s *sandbox.Sandbox) (bool, error) {
		outcome = action(s)
		return errors.Is(outcome, sandbox.ErrNoContainer), nil
	})
	return cmp.Or(err, outcome)
}

// eachEngine visits each engine that the configuration uses, once.
func eachEngine(ctx context.Context, app *cli.App, visit func(*sandbox.Sandbox) (more bool, err error)) error {
	definitions, err := selectDefinitions(app)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, definition := range definitions {
		s, err := sandbox.Dial(ctx, definition, app.Host())
		if err != nil {
			return err
		}
		more := true
		if id := s.Engine().ID; !seen[id] {
			seen[id] = true
			more, err = visit(s)
		}
		_ = s.Close()
		if err != nil || !more {
			return err
		}
	}
	return nil
}
