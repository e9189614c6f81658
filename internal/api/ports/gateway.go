// Package ports serves the HTTP servers inside sessions, each port on a host name of its own. Their pages are hostile:
// they get none of our credentials, and no use of another port's. The package keeps no state that another server
// would need. docs/agents/network.md is the manual.
package ports

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/limits"
)

const (
	// MaxPerTenant bounds a tenant's requests and WebSockets on one server.
	MaxPerTenant = 1024
	// maxPerPort makes the requests of a large page wait their turn, rather than pass the session's bound.
	maxPerPort = 64
	// Idle connections count against the bounds of their session and tenant, so few are kept, and not for long.
	maxIdlePerPort, maxIdle, idleTime = 6, 128, 10 * time.Second
	largestResponseHeaders            = 64 * limits.KiB
)

// Service is the part of sandq that a gateway reaches.
type Service interface {
	FindSession(ctx context.Context, key string) (fleet.Session, error)
	DialPort(ctx context.Context, caller service.Caller, session fleet.Session, port int) (*tunnel.Conn, error)
}

// Config is what the HTTP server shares with this package.
type Config struct {
	Service Service
	Tokens  *tokens.Set
	Domain  Domain
	// Patience is how long a connection waits for Redis or its worker.
	Patience time.Duration
}

// Gateway is safe for concurrent use.
type Gateway struct {
	Config
	transport *http.Transport
	byTenant  turns.Counts
}

// dialKey is that of a request's dialFunc.
type dialKey struct{}

type dialFunc func(context.Context) (*tunnel.Conn, error)

// New returns a gateway, which the caller closes.
func New(config Config) *Gateway {
	return &Gateway{Config: config, transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := ctx.Value(dialKey{}).(dialFunc)(ctx)
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
		MaxConnsPerHost: maxPerPort, MaxIdleConnsPerHost: maxIdlePerPort, MaxIdleConns: maxIdle,
		IdleConnTimeout: idleTime, MaxResponseHeaderBytes: int64(largestResponseHeaders), DisableCompression: true,
	}}
}

// Close ends the connections that no request uses.
func (g *Gateway) Close() { g.transport.CloseIdleConnections() }

// Forward passes a request, whose sender may use the session, to one of its ports.
func (g *Gateway) Forward(w http.ResponseWriter, r *http.Request, session fleet.Session, port int) {
	audit.NoteSession(r.Context(), session.Sandbox, session.Key, session.Identity)
	audit.Note(r.Context(), "owner", session.Tenant)
	leave := g.byTenant.TryEnter(session.Tenant, MaxPerTenant)
	if leave == nil {
		g.fail(w, r, fleet.NoRoom(fmt.Sprintf("a tenant has at most %d requests to ports on a server", MaxPerTenant)))
		return
	}
	defer leave()
	switch {
	case port == 0:
		Refuse(w, http.StatusNotFound, "a port is from 1 to 65535")
		return
	case r.Header.Get("Service-Worker") != "":
		Refuse(w, http.StatusForbidden, "a port cannot have a service worker, which could read the token in its link")
		return
	}
	dial := dialFunc(func(ctx context.Context) (*tunnel.Conn, error) {
		return g.Service.DialPort(ctx, service.Caller{Tenant: session.Tenant, Patience: g.Patience}, session, port)
	})
	proxy := httputil.ReverseProxy{
		Transport: g.transport, ErrorHandler: g.fail,
		ModifyResponse: func(response *http.Response) error {
			audit.Forwarded(r.Context())
			return confine(response)
		},
		ErrorLog: log.New(io.Discard, "", 0), // a session's server could fill the log
		Rewrite: func(request *httputil.ProxyRequest) {
			// The transport shares connections by the URL's host. The Host header stays as it came.
			request.Out.URL.Scheme, request.Out.URL.Host = "http", hostOf(&session, port).label()
			request.Out.URL.RawQuery = request.In.URL.RawQuery
			request.SetXForwarded()
			if request.In.Header.Get("X-Forwarded-Proto") == "https" {
				request.Out.Header.Set("X-Forwarded-Proto", "https")
			}
			g.removeCredentials(request.Out.Header)
		},
	}
	proxy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), dialKey{}, dial)))
}

// fail has its own words for most errors, since whoever has a link need not be told of Redis or of workers.
func (g *Gateway) fail(w http.ResponseWriter, _ *http.Request, err error) {
	switch {
	case errors.Is(err, fleet.ErrNotFound):
		Refuse(w, http.StatusNotFound, "there is no such session; a link ends with its session")
	case errors.Is(err, fleet.ErrPaused):
		Refuse(w, http.StatusConflict, fleet.ErrPaused.Error())
	case errors.Is(err, fleet.ErrPortClosed):
		Refuse(w, http.StatusBadGateway, fleet.ErrPortClosed.Error())
	case errors.Is(err, fleet.ErrNoRoom):
		w.Header().Set("Retry-After", "1")
		Refuse(w, http.StatusServiceUnavailable, err.Error())
	default:
		Refuse(w, http.StatusBadGateway, "the session could not be reached, or its port did not answer in HTTP")
	}
}

// Refuse answers in place of a port. It is text, since a person may be reading.
func Refuse(w http.ResponseWriter, status int, why string) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer") // or the request for its icon would pass on the refused address
	http.Error(w, "sandq: "+why, status)
}
