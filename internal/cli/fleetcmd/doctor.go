package fleetcmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/text"
)

// Doctor is the grammar of "sandq doctor".
type Doctor struct {
	Sandbox []string      `env:"SANDQ_SANDBOXES" placeholder:"NAME" help:"Check only these of the configured sandboxes."`
	Pool    cli.PoolFlags `embed:""`
	JSON    bool          `name:"json" help:"Print one JSON object for each check."`
}

type outcome string

const (
	passed outcome = "ok"
	warned outcome = "warn"
	failed outcome = "fail"
)

type finding struct {
	Check   string  `json:"check"`
	Sandbox string  `json:"sandbox,omitempty"`
	Status  outcome `json:"status"`
	Detail  string  `json:"detail"`
}

// examination prints each finding as it is made, since some take seconds.
type examination struct {
	*Doctor
	app        *cli.App
	failed     bool
	printError error
}

// Run exits 1 if a check fails. Warnings leave the exit code at 0.
func (c *Doctor) Run(ctx context.Context, app *cli.App) error {
	e := &examination{Doctor: c, app: app}
	served := e.checkConfig()
	e.checkRedis(ctx)
	for _, definition := range served {
		e.checkSandbox(ctx, definition)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case e.failed:
		return &cli.ExitError{Code: cli.ExitFailure}
	}
	return e.printError
}

func (e *examination) report(check, sandbox string, status outcome, format string, args ...any) {
	found := finding{check, sandbox, status, text.RedactURLs(fmt.Sprintf(format, args...))}
	e.failed = e.failed || status == failed
	if e.JSON {
		e.printError = e.app.PrintJSON(found)
		return
	}
	if sandbox != "" {
		check = sandbox + ": " + check
	}
	_, e.printError = fmt.Fprintf(e.app.Stdout, "%-5s %-24s %s\n", status, check,
		strings.ReplaceAll(text.Printable(found.Detail), "\n", "\n      "))
}
