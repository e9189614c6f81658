package fleetcmd

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
)

// Usage is the grammar of "sandq usage".
type Usage struct {
	Flags  cli.ListFlags `embed:""`
	Tenant *string       `placeholder:"NAME" help:"Only this tenant; an empty name is the callers with none."`
	Days   int           `default:"30" placeholder:"N" help:"How many days of UTC to count, up to today; by default ${default}."`
}

// Run prints a row for each tenant.
func (c *Usage) Run(ctx context.Context, app *cli.App) error {
	return cli.AsUsage(app.WithQueue(ctx, "usage", func(queue *service.Queue) error {
		all, err := queue.Usage(ctx, c.Tenant, c.Days)
		if err != nil {
			return err
		}
		if len(all) > 0 && all[0].Incomplete {
			app.Noticef("a worker did not answer, so what is stored may be more")
		}
		if c.Flags.JSON {
			return app.PrintJSON(all)
		}
		const header = "TENANT\tJOBS\tCPU SECONDS\tMEMORY GiB-HOURS\tSESSIONS\tSTORED"
		return cli.PrintTable(app, all, header, func(usage fleet.Usage) []any {
			gibHours := usage.MemoryByteSeconds / float64(limits.GiB) / time.Hour.Seconds()
			return []any{
				usage.Tenant, usage.Jobs, fmt.Sprintf("%.1f", usage.CPUSeconds), fmt.Sprintf("%.3f", gibHours),
				usage.Sessions, humanize.IBytes(uint64(usage.StoredBytes)),
			}
		})
	}))
}
