package fleetcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"github.com/sandq/sandq/internal/api/mcpserver"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// MCP is the grammar of "sandq mcp".
type MCP struct {
	Sandbox   string         `short:"s" placeholder:"NAME" help:"The sandbox to run in; it must allow the session scope."`
	Timeout   limits.Seconds `default:"50" placeholder:"SECONDS" help:"How long a call may run unless it asks otherwise; by default ${default}."`
	MaxOutput limits.Bytes   `default:"32KiB" placeholder:"SIZE" help:"The most text that one call returns; by default ${default}."`
	Audit     cli.AuditFlag  `embed:""`
}

// Validate is called by kong.
func (c *MCP) Validate() error {
	if c.Timeout <= 0 || c.Timeout.Validate() != nil {
		return errors.New("--timeout must be a positive number of seconds")
	}
	if c.MaxOutput < limits.KiB || c.MaxOutput > mcpserver.LargestFile {
		return fmt.Errorf("--max-output must be from 1KiB to %v", mcpserver.LargestFile)
	}
	if c.Audit.AuditLog == audit.Stdout {
		return errors.New("--audit-log or SANDQ_AUDIT_LOG: name a file, since stdout carries the protocol")
	}
	return nil
}

// Run serves until the client closes stdin or a signal comes.
func (c *MCP) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{Concurrency: 1})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	return app.WithAuditLog(c.Audit, nil, func(log *audit.Log) error {
		return mcpserver.Serve(ctx, backend, mcpserver.Config{
			Sandbox: cmp.Or(c.Sandbox, jobs.DefaultSandbox), Timeout: c.Timeout, MaxOutput: c.MaxOutput,
			Version: cli.Version(), Stdin: app.Stdin, Stdout: app.Stdout, Audit: log, User: userName(),
		})
	})
}

func userName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return strconv.Itoa(os.Getuid())
}
