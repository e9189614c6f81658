package fleetcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

type importImages struct {
	File    string `arg:"" help:"The archive, which may be compressed, or - for standard input."`
	Tag     string `placeholder:"NAME" help:"A name for the archive's only image, in place of its own."`
	Sandbox string `placeholder:"NAME" help:"The sandbox whose engine is meant, if not the default one's."`
}

// Run prints the name of each image.
func (i *importImages) Run(ctx context.Context, app *cli.App) error {
	definition, err := i.definition(app)
	if err != nil {
		return err
	}
	archive := app.Stdin
	if i.File != "-" {
		file, err := os.Open(i.File)
		if err != nil {
			return cli.AsUsage(err)
		}
		defer func() { _ = file.Close() }()
		archive = file
	}
	names, err := sandbox.ImportImages(ctx, definition, app.Host(), archive, i.Tag)
	for _, name := range names {
		_, _ = fmt.Fprintln(app.Stdout, name)
	}
	if err != nil {
		return fmt.Errorf("importing %s: %w", i.File, err)
	}
	return nil
}

// definition is empty, which means the flags' engine, if no sandbox is named and none is the default.
func (i *importImages) definition(app *cli.App) (sandbox.Definition, error) {
	definitions, err := selectDefinitions(app)
	if i.Sandbox != "" {
		definitions, err = selectDefinitions(app, i.Sandbox)
	}
	for _, definition := range definitions {
		if definition.Name == cmp.Or(i.Sandbox, jobs.DefaultSandbox) {
			return definition, err
		}
	}
	return sandbox.Definition{}, err
}
