package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
)

// auditedRoute is what the audit log calls a request.
type auditedRoute struct {
	frontEnd, action string
	// pattern stands for the URL, which may hold a token or a signature. It is empty if no route matches.
	pattern string
	// routine requests get a line only if they do not succeed.
	routine bool
}

// frontEnds names those among the API's routes that are not plain "api", by action.
var frontEnds = map[string]string{"score": "score", "run-code": "run_code", "run-code-with-token": "run_code"}

// routeOf chooses among the front ends as [Server.dispatch] does.
func (s *Server) routeOf(r *http.Request) auditedRoute {
	if _, isPort := s.config.PortDomain.Parse(r.Host); isPort {
		return auditedRoute{frontEnd: "ports", action: "forward"}
	}
	if s.e2b.Handles(r) {
		pattern, action := s.e2b.Route(r)
		return auditedRoute{frontEnd: "e2b", action: action, pattern: pattern, routine: action == "health"}
	}
	if strings.HasPrefix(r.URL.Path+"/", dashboard.PagePath) {
		pattern, action, routine := dashboard.Route(r)
		return auditedRoute{frontEnd: "dashboard", action: action, pattern: pattern, routine: routine}
	}
	_, pattern := s.mux.Handler(r)
	route := auditedRoute{frontEnd: "api", routine: slices.Contains(publicPaths, r.URL.Path)}
	if action, found := s.actions[pattern]; found {
		route.frontEnd, route.action, route.pattern = cmp.Or(frontEnds[action], "api"), action, pattern
	}
	return route
}

// dispatchAudited gives every request its line, whichever front end serves it and however it ends.
func (s *Server) dispatchAudited(w *pacedWriter, r *http.Request) {
	route := s.routeOf(r)
	ctx, record := s.config.Audit.Begin(r.Context(), route.frontEnd, cmp.Or(route.action, "unknown"))
	noteSender(ctx, r)
	audit.Note(ctx, "route", route.pattern)
	status := http.StatusInternalServerError // stands if the handler breaks the connection, by a panic
	defer func() { record.EndHTTP(status, route.routine) }()

	// The callers of /run_code would take a refusal for a wrong program, and their jobs leave nothing behind.
	if s.config.Audit.Full() && !route.routine && route.frontEnd != "run_code" {
		writeProblem(w, tryLater(http.StatusServiceUnavailable, audit.ErrFull.Error()))
	} else {
		s.dispatch(w, r.WithContext(ctx))
	}
	status = w.status
}

func noteSender(ctx context.Context, r *http.Request) {
	if address, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		audit.Note(ctx, "address", address.Addr().String())
	}
	// The nearest proxy adds the last one. Those before it are the sender's own word.
	forwarded := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
	last := strings.TrimSpace(forwarded[strings.LastIndexByte(forwarded, ',')+1:])
	if address, err := netip.ParseAddr(last); err == nil {
		audit.Note(ctx, "forwarded_for", address.WithZone("").String())
	}
}

// noteTargets notes the parameters that name what a request to the API is about. No other is logged.
func noteTargets(ctx context.Context, r *http.Request) {
	for folder, name := range map[string]string{
		"/jobs/": "job", "/batches/": "batch", "/processes/": "process", "/snapshots/": "snapshot",
	} {
		if strings.Contains(r.Pattern, folder+"{id}") {
			audit.Note(ctx, name, r.PathValue("id"))
		}
	}
	audit.Note(ctx, "worker", r.PathValue("worker"))
	port, _ := strconv.Atoi(r.PathValue("port"))
	audit.Note(ctx, "port", port)
	query := r.URL.Query()
	audit.Note(ctx, "service", query.Get("service"))
	audit.Note(ctx, "tag", query.Get("tag"))
	audit.Add(ctx, "paths", query.Get("path"))
}

// noteProblem notes a failure's status, and the limit that caused it, if any.
func noteProblem(ctx context.Context, cause error, status int) {
	audit.Fail(ctx, status)
	if quota, refused := errors.AsType[*fleet.QuotaError](cause); refused {
		audit.Note(ctx, "limit", quota.Limit)
	} else if errors.Is(cause, fleet.ErrTenantLimit) {
		audit.Note(ctx, "limit", "max_in_flight")
	}
}
