package fleetcmd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/service"
)

// Images is "sandq images".
type Images struct {
	List   listImages   `cmd:"" default:"withargs" help:"List a sandbox's allowed images on each worker."`
	Pull   pullImages   `cmd:"" help:"Pull images on every worker of a sandbox, ahead of their jobs."`
	Import importImages `cmd:"" help:"Load what docker save wrote, or an OCI archive, into this host's engine."`
	Build  buildImage   `cmd:"" help:"Build a Dockerfile in a sandbox, for a tenant's jobs and sessions."`
	Tags   listTags     `cmd:"" help:"List a tenant's built images."`
	Delete deleteTags   `cmd:"" help:"Delete built images. Sessions that started from them go on."`
}

type imageFlags struct {
	Sandbox string `default:"default" placeholder:"NAME" help:"The sandbox whose allowed_images are meant."`
	JSON    bool   `help:"Print a line of JSON for each."`
}

type listImages struct {
	Flags imageFlags `embed:""`
}

type pullImages struct {
	Images []string          `arg:"" name:"image"`
	Flags  imageFlags        `embed:""`
	Disk   cli.ImageDiskFlag `embed:""`
	Detach bool              `help:"Return once the workers have begun. It needs Redis."`
}

func (l *listImages) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	statuses, err := backend.Images(ctx, service.Caller{}, l.Flags.Sandbox, nil)
	if err != nil {
		return cli.AsUsage(err)
	}
	return l.Flags.print(app, statuses)
}

func (p *pullImages) Run(ctx context.Context, app *cli.App) error {
	if p.Detach && app.Redis == "" {
		return cli.NeedsRedis("--detach")
	}
	backend, err := app.Backend(ctx, cli.PoolFlags{Disk: p.Disk})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	statuses, err := p.follow(ctx, backend)
	if err == nil {
		err = p.Flags.print(app, statuses)
	}
	failures := slices.DeleteFunc(statuses, func(s imageinfo.ImageStatus) bool { return s.State != imageinfo.Failed })
	if err == nil && len(failures) > 0 {
		return fmt.Errorf("%d of the pulls failed", len(failures))
	}
	return cli.AsUsage(err)
}

type imageLister interface {
	Images(ctx context.Context, caller service.Caller, sandbox string, pull []string) ([]imageinfo.ImageStatus, error)
}

// follow returns the last state of each image on each worker that began to pull it.
func (p *pullImages) follow(ctx context.Context, backend imageLister) ([]imageinfo.ImageStatus, error) {
	statuses, err := backend.Images(ctx, service.Caller{}, p.Flags.Sandbox, p.Images)
	wanted := map[string]bool{}
	for _, image := range p.Images {
		wanted[imageinfo.Canonical(image)] = true
	}
	statuses = slices.DeleteFunc(statuses, func(s imageinfo.ImageStatus) bool { return !wanted[s.Image] })
	for err == nil && !p.Detach &&
		slices.ContainsFunc(statuses, func(s imageinfo.ImageStatus) bool { return s.State.Pending() }) {
		if !fleet.Sleep(ctx, time.Second/2) {
			return nil, context.Cause(ctx)
		}
		var latest []imageinfo.ImageStatus
		latest, err = backend.Images(ctx, service.Caller{}, p.Flags.Sandbox, nil)
		update(statuses, latest)
	}
	return statuses, err
}

func update(statuses, latest []imageinfo.ImageStatus) {
	byPlace := map[[2]string]imageinfo.ImageStatus{}
	for _, status := range latest {
		byPlace[[2]string{status.Image, status.Worker}] = status
	}
	for i, status := range statuses {
		if now, listed := byPlace[[2]string{status.Image, status.Worker}]; listed {
			statuses[i] = now
		} else if status.State != imageinfo.Failed {
			statuses[i].State = imageinfo.Failed
			statuses[i].Error = "it was removed to stay within --image-disk, or the worker has gone"
		}
	}
}

func (f *imageFlags) print(app *cli.App, statuses []imageinfo.ImageStatus) error {
	if !f.JSON {
		return cli.PrintTable(app, statuses, "IMAGE\tWORKER\tSTATE\tSIZE\tERROR", func(s imageinfo.ImageStatus) []any {
			size := ""
			if s.Bytes > 0 {
				size = humanize.IBytes(uint64(s.Bytes))
			}
			return []any{s.Image, s.Worker, s.State, size, s.Error}
		})
	}
	for _, status := range statuses {
		if err := app.PrintJSON(status); err != nil {
			return err
		}
	}
	return nil
}
