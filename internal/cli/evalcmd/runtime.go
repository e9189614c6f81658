package evalcmd

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/jobs"
)

// backend has the benchmark's own runtime, unless the user has chosen where samples run.
func (c *Command) backend(ctx context.Context, app *cli.App, problems *eval.Problems) (admit.Backend, error) {
	c.Pool.BuiltinTimeout = 3600 // a sample's many cases share it, and each has a limit of its own
	c.Pool.BuiltinMachine = slices.Contains(problems.Formats(), format.SWEBench)
	c.Pool.EveryJobHasAnImage = len(problems.Formats()) == 1
	image := problems.Image(c.Language)
	if image == "" || app.Redis != "" || app.Image != "" {
		return app.Backend(ctx, c.Pool)
	}
	defined, err := app.LoadConfig()
	if err != nil || defined.Path != "" {
		return app.Backend(ctx, c.Pool)
	}
	app.Noticef("these problems run in images/%s, which is built the first time; --image chooses another", image)
	backend, err := c.backendWith(ctx, app, image)
	if err == nil || ctx.Err() != nil {
		return backend, err
	}
	// As on a host with no network. The run then says what the default image lacks.
	app.Noticef("images/%s cannot be built, so the default image is used: %v", image, err)
	return app.Backend(ctx, c.Pool)
}

func (c *Command) backendWith(ctx context.Context, app *cli.App, image string) (admit.Backend, error) {
	flags := c.Pool
	var err error
	if flags.BuiltinDockerPath, err = cli.RuntimeFolder(image); err != nil {
		return nil, err
	}
	backend, err := app.Backend(ctx, flags)
	if err != nil {
		return nil, err
	}
	if _, err := backend.Policy(ctx, cmp.Or(c.Sandbox, jobs.DefaultSandbox)); err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return backend, nil
}
