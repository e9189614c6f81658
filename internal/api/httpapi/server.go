// Package httpapi serves a [service.Service] over HTTP: routes, tokens, and bounds on what a client can hold. Over
// Redis any number of servers can stand behind one address.
package httpapi

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/api/compat/e2b"
	"github.com/sandq/sandq/internal/api/compat/sandboxfusion"
	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/score"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/api/waiting"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/limits"
)

// Bounds on what a client can hold before it has shown a token.
const (
	maxConnections = 8192
	largestHeaders = 16 * limits.KiB
	idleTime       = 2 * time.Minute
)

// abortGrace is how long requests get to write their error once the drain time is over.
const abortGrace = 3 * time.Second

var errShutdown = errors.New("the server is shutting down")

// Config describes a server. Only Service is required.
type Config struct {
	Service service.Service
	// Tokens, if empty, lets every caller in as an operator, except cross-site browser requests.
	Tokens tokens.Set
	// AllowedHosts are the names, besides localhost, that a tokenless server answers to.
	AllowedHosts []string
	// PortDomain is where sessions' ports are served, besides localhost.
	PortDomain ports.Domain
	// RequestMemory bounds the large bodies that are held at once; the default is 256 MiB.
	RequestMemory limits.Bytes
	// LargestBatch bounds a batch's body, packed and unpacked; the default is 1 GiB.
	LargestBatch limits.Bytes
	// MaxConnections defaults to 8,192.
	MaxConnections int
	// KeepAlive is how a caller of /run_code or /v1/score is kept waiting.
	KeepAlive waiting.KeepAlive
	// Runtimes, if set, gives a score the runtime of its problem's own judge.
	Runtimes score.Runtimes
	// Patience is how long a client may stall, and how long a request waits for
	// memory or for Redis; the default is 10 seconds.
	Patience time.Duration
	// DrainTime is how long waiting requests may go on after a shutdown begins.
	DrainTime time.Duration
	Version   string
	// Audit, if set, gets a line for each request. The caller closes it after [Server.Serve].
	Audit *audit.Log
	// Logger never receives a token, a URL, or a job's code or output; nil discards.
	Logger *slog.Logger
}

// Server cannot be reused after [Server.Serve] returns.
type Server struct {
	config Config
	logger *slog.Logger
	mux    *http.ServeMux
	// actions has the id of each of the API's routes, by its pattern.
	actions map[string]string
	budget  *memory.Budget
	fusion  *sandboxfusion.Handler
	scores  *score.Handler
	e2b     *e2b.Handler
	ports   *ports.Gateway
	faults  faultLog
	// stalls counts the followers that have stopped reading.
	stalls turns.Counts

	// waiting and backlog hold the callers that need a verdict.
	waiting *waiting.Requests
	backlog *admit.Backlog

	// draining ends when a shutdown begins, and life when it runs out of time.
	draining, life context.Context
	drain          context.CancelFunc
	abort          context.CancelCauseFunc
}

// New prepares a server. The caller closes the service after [Server.Serve].
func New(config Config) *Server {
	config.Patience = cmp.Or(config.Patience, 10*time.Second)
	config.LargestBatch = cmp.Or(config.LargestBatch, limits.GiB)
	s := &Server{
		config: config, logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), mux: http.NewServeMux(),
		budget: memory.NewBudget(cmp.Or(config.RequestMemory, 256*limits.MiB)), actions: map[string]string{},
	}
	s.life, s.abort = context.WithCancelCause(context.Background())
	s.draining, s.drain = context.WithCancel(s.life)
	s.waiting = waiting.New(waiting.Config{Memory: s.budget, KeepAlive: config.KeepAlive})
	s.backlog = admit.NewBacklog(config.Service, s.logger)
	s.fusion = sandboxfusion.New(sandboxfusion.Config{Requests: s.waiting, Backlog: s.backlog, Logger: s.logger})
	s.scores = score.New(s.waiting, s.backlog)
	s.scores.Runtimes = config.Runtimes
	s.ports = ports.New(ports.Config{
		Service: config.Service, Tokens: &s.config.Tokens, Domain: config.PortDomain, Patience: config.Patience,
	})
	s.e2b = s.newE2B()
	s.addRoutes()
	return s
}

// Serve answers requests until the context ends. It then stops listening, ends
// event streams, which can resume elsewhere, and gives other requests the drain time.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	open := &connections{
		limit: cmp.Or(s.config.MaxConnections, maxConnections), draining: s.draining.Done(),
		open: map[net.Conn]*list.Element{},
	}
	server := &http.Server{
		Handler:           http.HandlerFunc(s.handle),
		ReadHeaderTimeout: s.config.Patience, IdleTimeout: idleTime, MaxHeaderBytes: int(largestHeaders),
		BaseContext: func(net.Listener) context.Context { return s.life },
		ErrorLog:    slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
		ConnState:   open.track,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	s.drain()
	defer time.AfterFunc(s.config.DrainTime, s.Abort).Stop()
	if server.Shutdown(s.life) != nil {
		grace, stop := context.WithTimeout(context.WithoutCancel(ctx), abortGrace)
		defer stop()
		_ = server.Shutdown(grace)
		_ = server.Close()
	}
	if err == nil {
		<-failed //nolint:errcheck // it is ErrServerClosed
	}
	s.Abort()
	open.handlers.Wait()
	s.ports.Close()
	s.waiting.Close()
	s.backlog.Close()
	return err
}

// Abort ends a drain at once. Waiting callers are told to try again.
func (s *Server) Abort() { s.abort(errShutdown) }
