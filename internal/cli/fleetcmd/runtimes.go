package fleetcmd

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/api/score"
	"github.com/sandq/sandq/internal/cli"
)

// runtimesOf opens each of the sandboxes of [cli.AddRuntimes] when a score first needs it. One that cannot be built
// is not tried again, so that a problem's rewards all come from one image. It is nil for a server that lacks them.
func runtimesOf(ctx context.Context, app *cli.App, backend admit.Backend, logger *slog.Logger) score.Runtimes {
	if defined, err := app.LoadConfig(); err != nil || defined.Path != "" || app.Image != "" || app.Redis != "" {
		return nil
	}
	var opened sync.Map
	return func(name string) bool {
		open, _ := opened.LoadOrStore(name, sync.OnceValue(func() bool {
			logger.Info("a problem runs in its benchmark's own image, which is built the first time", "image", name)
			_, err := backend.Policy(ctx, name)
			if err != nil {
				logger.Warn("the image cannot be built, so the default one is used", "image", name, "error", err)
			}
			return err == nil
		}))
		return open.(func() bool)()
	}
}
