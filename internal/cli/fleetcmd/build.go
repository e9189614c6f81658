package fleetcmd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/sandbox"
)

// Build is "sandq build".
type Build struct {
	Sandboxes      []string `arg:"" optional:"" name:"sandbox" help:"The sandboxes whose images to get; by default, all."`
	Rebuild        bool     `xor:"action" help:"Build again even if nothing has changed, without the build cache."`
	ShowDockerfile bool     `xor:"action" help:"Print the Dockerfiles, and build nothing."`
}

// Run prints a line for each image: its sandbox and its name.
func (b *Build) Run(ctx context.Context, app *cli.App) error {
	definitions, err := selectDefinitions(app, b.Sandboxes...)
	if err != nil {
		return err
	}
	if b.ShowDockerfile {
		return showDockerfiles(app, definitions)
	}
	for _, definition := range definitions {
		if err := b.build(ctx, app, definition); err != nil {
			return err
		}
	}
	return nil
}

func (b *Build) build(ctx context.Context, app *cli.App, definition sandbox.Definition) error {
	host := app.Host()
	host.Progress = app.Stderr
	s, err := sandbox.Dial(ctx, definition, host)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	names, err := s.Build(ctx, b.Rebuild)
	for _, name := range names {
		if _, err := fmt.Fprintf(app.Stdout, "%s\t%s\n", definition.Name, name); err != nil {
			return err
		}
	}
	return err
}

func showDockerfiles(app *cli.App, definitions []sandbox.Definition) error {
	var folders []string
	for _, definition := range definitions {
		folders = append(folders, definition.DockerPath)
		for _, service := range definition.Services {
			folders = append(folders, service.DockerPath)
		}
	}
	shown := map[string]bool{"": true}
	for _, folder := range folders {
		if shown[folder] {
			continue
		}
		shown[folder] = true
		path := filepath.Join(folder, "Dockerfile")
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		app.Noticef("%s", path) // not on stdout, which stays a Dockerfile
		if _, err := app.Stdout.Write(text); err != nil {
			return err
		}
	}
	if len(shown) == 1 {
		return cli.Usagef("there is no Dockerfile to show: no selected sandbox has a docker_path")
	}
	return nil
}

func selectDefinitions(app *cli.App, names ...string) ([]sandbox.Definition, error) {
	config, err := app.LoadConfig()
	if err != nil {
		return nil, err
	}
	definitions, err := config.Select(names...)
	if err != nil {
		return nil, cli.Usagef("%w", err)
	}
	return definitions, nil
}
