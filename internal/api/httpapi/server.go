// Package httpapi is the HTTP front door: jobs, batches, sessions, live output
// and SandboxFusion's route. Over Redis it keeps no state, so any number of
// servers can stand behind one address.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
)

// Bounds on what a client can hold before it has shown a token.
const (
	mostConnections = 4096
	largestHeaders  = 16 * limits.KiB
	idleTime        = 2 * time.Minute
)

// lastWords is the time that requests get to answer once a drain has cut them short.
const lastWords = 3 * time.Second

var errShutdown = errors.New("the server is shutting down")

// Config describes a server. Only Backend is required.
type Config struct {
	// Backend is a [*service.Queue] for every route, or any other for those that wait.
	Backend service.Backend
	// Tokens, if empty, lets every caller in as an operator, but for web pages.
	Tokens tokens.Set
	// AllowedHosts are the names, besides localhost, that a tokenless server answers to.
	AllowedHosts []string
	// RequestMemory bounds the large bodies that are held at once; the default is 256 MiB.
	RequestMemory limits.Bytes
	// Patience is how long a client may stall, and how long a request waits for
	// memory or for Redis; the default is 10 seconds.
	Patience time.Duration
	// DrainTime is how long waiting requests may go on after a shutdown begins.
	DrainTime time.Duration
	Version   string
	// Logger never receives a token, a URL, or a job's code or output; nil discards.
	Logger *slog.Logger
}

// Server serves once.
type Server struct {
	config Config
	logger *slog.Logger
	mux    *http.ServeMux
	// queue is nil in the embedded mode, where ledger and gates stand in for
	// what Redis would remember and count.
	queue  *service.Queue
	ledger *service.Ledger
	// gates and lines have a tenant's limit as their size, and exist only if it
	// has one. A gate counts its embedded jobs; a line, its /run_code requests.
	gates, lines map[string]*semaphore.Weighted
	budget       *memory.Budget
	policies     policyCache
	faults       faultLog
	// connections has an element for each that is open.
	connections chan struct{}

	// draining ends when a shutdown begins, and life when it runs out of time.
	draining, life context.Context
	drain          context.CancelFunc
	abort          context.CancelCauseFunc
	// chores are connections, and what their requests leave behind.
	chores sync.WaitGroup
}

// New prepares a server. The caller closes the backend after [Server.Serve].
func New(config Config) *Server {
	config.Patience = cmp.Or(config.Patience, 10*time.Second)
	s := &Server{
		config: config, logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), mux: http.NewServeMux(),
		ledger: service.NewLedger(service.LedgerBytes, service.LedgerIDs), gates: map[string]*semaphore.Weighted{}, lines: map[string]*semaphore.Weighted{},
		connections: make(chan struct{}, mostConnections), budget: memory.NewBudget(cmp.Or(config.RequestMemory, 256*limits.MiB)),
	}
	s.queue, _ = config.Backend.(*service.Queue)
	s.life, s.abort = context.WithCancelCause(context.Background())
	s.draining, s.drain = context.WithCancel(s.life)
	for _, grant := range config.Tokens.Grants() {
		if grant.MaxInFlight > 0 {
			s.gates[grant.Tenant] = semaphore.NewWeighted(int64(grant.MaxInFlight))
			s.lines[grant.Tenant] = semaphore.NewWeighted(int64(grant.MaxInFlight))
		}
	}
	s.addRoutes()
	return s
}

// Serve answers requests until the context ends. It then stops listening, ends
// event streams, which can resume elsewhere, and gives other requests the drain time.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           http.HandlerFunc(s.admit),
		ReadHeaderTimeout: s.config.Patience, IdleTimeout: idleTime, MaxHeaderBytes: int(largestHeaders),
		BaseContext: func(net.Listener) context.Context { return s.life },
		ErrorLog:    slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
		ConnState:   s.countConnection,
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
		grace, stop := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
		defer stop()
		_ = server.Shutdown(grace)
		_ = server.Close()
	}
	if err == nil {
		<-failed //nolint:errcheck // it is ErrServerClosed
	}
	s.Abort()
	s.chores.Wait()
	return err
}

// Abort ends a drain at once. Waiting callers are told to try again.
func (s *Server) Abort() { s.abort(errShutdown) }

// countConnection holds up the accept loop while there are too many. A limiting
// listener would hide CloseWrite, without which an early refusal is lost in a reset.
func (s *Server) countConnection(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.chores.Add(1)
		select {
		case s.connections <- struct{}{}:
		case <-s.draining.Done():
		}
	case http.StateClosed, http.StateHijacked:
		select {
		case <-s.connections:
		default: // one that came during a drain was not counted
		}
		s.chores.Done()
	default:
	}
}
