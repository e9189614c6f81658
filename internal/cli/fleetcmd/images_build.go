package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
)

type tenantFlag struct {
	Tenant string `placeholder:"NAME" help:"Whose images; by default, those of callers with no tenant."`
}

func (f tenantFlag) caller() service.Caller { return service.Caller{Tenant: f.Tenant} }

type buildImage struct {
	Folder   string            `arg:"" name:"dir" help:"The context: a folder with a Dockerfile."`
	Tag      string            `short:"t" placeholder:"NAME" help:"The name for jobs to use. It keeps the image until it is deleted."`
	Sandbox  string            `short:"s" default:"default" placeholder:"NAME" help:"The sandbox in which the steps run. It needs profile: machine."`
	File     string            `short:"f" placeholder:"FILE" help:"The Dockerfile; by default, the one in the folder."`
	Target   string            `placeholder:"STAGE" help:"The stage to build; by default, the last."`
	BuildArg []string          `sep:"none" placeholder:"NAME=VALUE" help:"A value for an ARG. With only a name, that variable's value here."`
	NoCache  bool              `help:"Run every step again."`
	Quiet    bool              `short:"q" help:"Print the end of a failed step's output, and no log."`
	JSON     bool              `help:"Print the image's name and configuration as JSON."`
	Owner    tenantFlag        `embed:""`
	Disk     cli.ImageDiskFlag `embed:""`
}

// Run logs on stderr, and prints the image's own name.
func (b *buildImage) Run(ctx context.Context, app *cli.App) error {
	request, err := b.request()
	if err != nil {
		return cli.Usagef("%w", err)
	}
	defer request.Context.Close()
	if !b.Quiet {
		request.Log = func(text string) { _, _ = io.WriteString(app.Stderr, text) }
	}
	backend, err := app.Backend(ctx, cli.PoolFlags{Disk: b.Disk, BuiltinMachine: true, EveryJobHasAnImage: true})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	image, err := backend.BuildImage(ctx, b.Owner.caller(), request)
	failure, failed := errors.AsType[*build.Error](err)
	switch {
	case failed && failure.Kind == build.Refused:
		return cli.Usagef("%w", err)
	case failed && b.Quiet:
		_, _ = io.WriteString(app.Stderr, failure.Output)
		return err
	case err != nil:
		return cli.AsUsage(err)
	case b.JSON:
		return app.PrintJSON(&image)
	}
	_, err = fmt.Fprintln(app.Stdout, image.Name)
	return err
}

func (b *buildImage) request() (request service.BuildRequest, err error) {
	request = service.BuildRequest{Sandbox: b.Sandbox, Tag: b.Tag}
	request.Options = build.Options{Target: b.Target, NoCache: b.NoCache, Args: cli.Environment(b.BuildArg)}
	if b.File != "" {
		text, err := os.ReadFile(b.File)
		if err != nil {
			return request, err
		}
		// Its name in the context says which .dockerignore is its own.
		request.Inline = string(text) + "\n"
		request.Dockerfile, _ = filepath.Rel(b.Folder, b.File)
	}
	request.Context, err = build.Folder(b.Folder)
	return request, err
}

type listTags struct {
	Owner tenantFlag `embed:""`
	JSON  bool       `help:"Print a line of JSON for each."`
}

func (l *listTags) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	tags, err := service.Tags(ctx, backend, l.Owner.caller())
	if err == nil && !l.JSON {
		return cli.PrintTable(app, tags, "TAG\tSANDBOX\tIMAGE\tCREATED", func(tag fleet.Template) []any {
			return []any{tag.Name, tag.Sandbox, tag.Image, humanize.Time(tag.Created)}
		})
	}
	for _, tag := range tags {
		err = errors.Join(err, app.PrintJSON(map[string]any{
			"tag": tag.Name, "image": tag.Image, "sandbox": tag.Sandbox, "created": tag.Created,
		}))
	}
	return err
}

type deleteTags struct {
	Tags  []string   `arg:"" name:"tag"`
	Owner tenantFlag `embed:""`
}

func (d *deleteTags) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{BuiltinMachine: true, EveryJobHasAnImage: true})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	var failures []error
	for _, name := range d.Tags {
		tag, err := service.FindTag(ctx, backend, d.Owner.caller(), name)
		if err == nil {
			err = backend.Untag(ctx, d.Owner.caller(), tag)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%.130q: %w", name, err))
		}
	}
	return errors.Join(failures...)
}
