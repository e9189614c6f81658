// Package mcpserver is "enqueue mcp": a Model Context Protocol server that
// gives each connection one sandbox session.
package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Command is the grammar of "enqueue mcp".
type Command struct {
	Sandbox   string         `short:"s" placeholder:"NAME" help:"The sandbox to run in; it must allow the session scope."`
	Timeout   limits.Seconds `default:"50" placeholder:"SECONDS" help:"How long a call may run unless it asks otherwise; by default ${default}."`
	MaxOutput limits.Bytes   `default:"32KiB" placeholder:"SIZE" help:"The most text that one call returns; by default ${default}."`
}

// Validate is called by kong.
func (c *Command) Validate() error {
	if c.Timeout <= 0 || c.Timeout.Validate() != nil {
		return errors.New("--timeout must be a positive number of seconds")
	}
	if c.MaxOutput < limits.KiB || c.MaxOutput > largestFile {
		return fmt.Errorf("--max-output must be from 1KiB to %v", largestFile)
	}
	return nil
}

// Run serves until the client closes stdin or a signal comes.
func (c *Command) Run(ctx context.Context, app *cli.App) error {
	backend, err := app.Backend(ctx, cli.PoolFlags{Concurrency: 1})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()
	s := newSession(ctx, backend, cmp.Or(c.Sandbox, jobs.DefaultSandbox), c.Timeout, c.MaxOutput)

	// The end of stdin must stop a running call: the SDK would wait for it.
	stdin := &watchedReader{Reader: app.Stdin, onEnd: s.interrupt}
	err = newServer(s).Run(ctx, &mcp.IOTransport{Reader: io.NopCloser(stdin), Writer: keptOpen{app.Stdout}})
	if s.alive.Err() != nil { // both are the usual ways to stop a server
		err = nil
	}
	return errors.Join(err, s.close())
}

type watchedReader struct {
	io.Reader
	onEnd func()
}

func (r *watchedReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if err != nil {
		r.onEnd()
	}
	return n, err
}

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }
