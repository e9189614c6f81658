package sessioncmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/sandbox"
)

// Snapshots is the grammar of "sandq snapshots". With no Redis, it looks at those of an embedded server.
type Snapshots struct {
	List   listSnapshots   `cmd:"" default:"withargs" help:"List a tenant's snapshots."`
	Delete deleteSnapshots `cmd:"" help:"Delete or cancel snapshots. Sessions that started from them go on."`
}

type owner struct {
	Tenant string `placeholder:"NAME" help:"Whose snapshots; by default, those of callers with no tenant."`
}

type listSnapshots struct {
	Flags cli.ListFlags `embed:""`
	Owner owner         `embed:""`
}

func (c *listSnapshots) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	snapshots, err := backend.Snapshots(ctx, service.Caller{Tenant: c.Owner.Tenant})
	switch {
	case err != nil:
		return err
	case c.Flags.JSON:
		return app.PrintJSON(append([]service.Snapshot{}, snapshots...))
	}
	const heading = "ID\tSANDBOX\tSIZE\tCREATED\tEXPIRES"
	return cli.PrintTable(app, snapshots, heading, func(s service.Snapshot) []any {
		size := humanize.IBytes(uint64(s.Bytes))
		if s.State == sandbox.SnapshotSaving {
			size = string(s.State)
		}
		return []any{s.ID, s.Sandbox, size, humanize.Time(s.Created), humanize.Time(s.Expires)}
	})
}

type deleteSnapshots struct {
	IDs   []string `arg:"" name:"id" help:"An id from the list."`
	Owner owner    `embed:""`
}

func (c *deleteSnapshots) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	var failures []error
	for _, id := range c.IDs {
		if err := backend.DeleteSnapshot(ctx, service.Caller{Tenant: c.Owner.Tenant}, id); err != nil {
			failures = append(failures, fmt.Errorf("%.60q: %w", id, err))
		}
	}
	return errors.Join(failures...)
}
