package fleetcmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// Workers is the grammar of "sandq workers".
type Workers struct {
	List     listWorkers    `cmd:"" default:"withargs" aliases:"ls" help:"List the workers."`
	Cordon   cordonWorker   `cmd:"" help:"Have a worker take no new job or session. It serves the sessions that it has."`
	Uncordon uncordonWorker `cmd:"" help:"Undo a cordon."`
	Drain    drainWorker    `cmd:"" help:"Have a worker finish its jobs, hand on its sessions and snapshots, and stop."`
	RankPods rankPods       `cmd:"" hidden:"" help:"Keep telling Kubernetes which workers' pods are the emptiest. The chart runs this."`
}

type listWorkers struct {
	Flags cli.ListFlags `embed:""`
}

func (c *listWorkers) Run(ctx context.Context, app *cli.App) error {
	const header = "WORKER\tSTATE\tBUSY\tSESSIONS\tMEMORY\tFINISHED\tSANDBOXES\tSTARTED\tVERSION"
	return cli.PrintList(ctx, app, c.Flags, "workers", (*store.Store).Workers, header, func(w fleet.Worker) []any {
		state := string(w.State)
		if w.Problem != "" {
			state += fmt.Sprintf(" (%.80s)", w.Problem)
		}
		memory := humanize.IBytes(uint64(w.MemoryPromised)) + "/" + humanize.IBytes(uint64(w.MemoryAllowance))
		return []any{
			w.ID, state, fmt.Sprintf("%d/%d", w.Busy, w.Slots), w.Scopes, memory, w.Finished,
			strings.Join(w.Sandboxes, ","), humanize.Time(w.Started), w.Version,
		}
	})
}

type workerName struct {
	Worker string `arg:"" help:"Its id, or the name of a host that has no other worker."`
}

func (c *workerName) cordon(ctx context.Context, app *cli.App, cordoned bool) error {
	queue, err := app.Queue(ctx, "managing workers")
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	worker, err := queue.Store.Cordon(ctx, c.Worker, cordoned)
	if err == nil {
		app.Noticef("worker %s is %s", worker.ID, worker.State)
	}
	return err
}

type (
	cordonWorker   struct{ workerName }
	uncordonWorker struct{ workerName }
)

func (c *cordonWorker) Run(ctx context.Context, app *cli.App) error { return c.cordon(ctx, app, true) }

func (c *uncordonWorker) Run(ctx context.Context, app *cli.App) error {
	return c.cordon(ctx, app, false)
}

type drainWorker struct {
	workerName
	NoWait bool `help:"Return as soon as the drain has begun."`
	JSON   bool `help:"Print what became of its sessions and snapshots as JSON."`
}

func (c *drainWorker) Run(ctx context.Context, app *cli.App) error {
	queue, err := app.Queue(ctx, "managing workers")
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	drained, err := queue.Store.Drain(ctx, c.Worker, !c.NoWait)
	switch {
	case err != nil:
		return err
	case c.NoWait:
		app.Noticef("worker %s is draining", c.Worker)
		return nil
	case c.JSON:
		return app.PrintJSON(drained)
	}
	app.Noticef("worker %s has stopped; sessions handed over on its engine: %d, moved to another: %d; snapshots moved: %d",
		c.Worker, drained.SessionsHandedOver, drained.SessionsMoved, drained.SnapshotsMoved)
	if drained.SessionsLeft+drained.SnapshotsLeft > 0 {
		app.Noticef("keep its engine: %d sessions and %d snapshots could not be moved, and wait there for the next worker",
			drained.SessionsLeft, drained.SnapshotsLeft)
	}
	return nil
}

// Queues is the grammar of "sandq queues".
type Queues struct {
	Flags cli.ListFlags `embed:""`
}

// Run implements the command.
func (c *Queues) Run(ctx context.Context, app *cli.App) error {
	const header = "SANDBOX\tWORKERS\tSLOTS\tWAITING\tHIGH\tNORMAL\tLOW\tOLDEST\tUNADMITTED"
	return cli.PrintList(ctx, app, c.Flags, "queues", (*store.Store).Queues, header, func(q fleet.Queue) []any {
		oldest := time.Duration(q.OldestSeconds * float64(time.Second)).Round(100 * time.Millisecond)
		return []any{
			q.Sandbox, q.Workers, q.Slots, q.Waiting,
			q.Queued[jobs.PriorityHigh], q.Queued[jobs.PriorityNormal], q.Queued[jobs.PriorityLow], oldest,
			q.Unadmitted,
		}
	})
}
