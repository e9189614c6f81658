// Package mcpserver is a Model Context Protocol server that gives each
// connection one sandbox session.
package mcpserver

import (
	"context"
	"errors"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Service is what a connection needs of a service.
type Service interface {
	admit.Submitter
	Slots(ctx context.Context, sandbox string) (int, error)
	Policy(ctx context.Context, sandbox string) (jobs.Policy, error)
	Inside(caller service.Caller, scopeKey string) *inside.Session
	CloseScope(ctx context.Context, scopeKey string) error
}

// Config describes one connection.
type Config struct {
	Sandbox string
	// Timeout is a call's default, and MaxOutput the most text that one returns.
	Timeout   limits.Seconds
	MaxOutput limits.Bytes
	Version   string
	Stdin     io.Reader
	Stdout    io.Writer
	// Audit, if set, gets a line for each call of a tool, in the name of User.
	Audit *audit.Log
	User  string
}

// Serve answers calls until the client closes stdin or ctx ends.
func Serve(ctx context.Context, backend Service, c Config) error {
	s := newSession(ctx, backend, c.Sandbox, c.Timeout, c.MaxOutput)

	// The end of stdin must stop a running call: the SDK would wait for it.
	stdin := &watchedReader{Reader: c.Stdin, onEnd: s.interrupt}
	server, closeSession := newServer(s, c.Version), s.close
	if c.Audit != nil {
		recorder := recorder{log: c.Audit, user: c.User, session: s}
		server.AddReceivingMiddleware(recorder.calls)
		closeSession = recorder.close
	}
	err := server.Run(ctx, &mcp.IOTransport{Reader: io.NopCloser(stdin), Writer: keptOpen{c.Stdout}})
	if s.alive.Err() != nil { // both are the usual ways to stop a server
		err = nil
	}
	return errors.Join(err, closeSession())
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
