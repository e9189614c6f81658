package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

const tokenPrefix = "/t/"

// publicPaths need no token. Every other path does, but for the dashboard's page files.
var publicPaths = []string{"/", "/healthz", "/readyz", "/v1/ping", "/openapi.json"}

// jsonTypes all need a CORS preflight, so a page of another site cannot send them.
var jsonTypes = []string{"application/json", "application/x-ndjson", "application/jsonl", "application/x-tar"}

// call is what handlers know of their request.
type call struct {
	// grant may be nil on a public path.
	grant   *tokens.Grant
	request *http.Request
	arrived time.Time
	body    *pacedBody
	// length is the body's, or -1 if it was not announced.
	length int64
	memory memory.Share
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// handle is the entry point of every request. It applies the slow-client limits and
// authentication before routing.
func (s *Server) handle(raw http.ResponseWriter, r *http.Request) {
	w := s.newPacedWriter(raw)
	c := &call{
		arrived: time.Now(), body: newPacedBody(raw, r, s.config.Patience), length: r.ContentLength,
		memory: memory.Share{Budget: s.budget},
	}
	defer c.memory.Shrink(0)
	ctx, release := tokens.Guard(context.WithValue(r.Context(), callKey{}, c))
	defer release()
	r = r.WithContext(ctx)
	r.Body = c.body
	if s.config.Audit != nil {
		s.dispatchAudited(w, r)
	} else {
		s.dispatch(w, r)
	}
}

// dispatch gives the request to its front end.
func (s *Server) dispatch(w *pacedWriter, r *http.Request) {
	c := callOf(r.Context())
	c.request = r
	if host, isPort := s.config.PortDomain.Parse(r.Host); isPort {
		s.servePort(w, r, host)
		return
	}

	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	var err error
	if s.e2b.Handles(r) {
		s.serveE2B(w, r)
	} else if c.grant, err = s.check(r); err != nil {
		writeProblem(w, err)
	} else {
		if c.grant != nil {
			w.budget = s.budget.For(c.grant.Tenant)
			c.memory.Budget = w.budget
		}
		s.mux.ServeHTTP(w, r)
	}
	if s.logger.Enabled(r.Context(), slog.LevelDebug) { // the pattern, since a URL may hold a token
		s.logger.Debug("request", "route", r.Pattern, "status", w.status, "duration", time.Since(c.arrived))
	}
}

func (s *Server) check(r *http.Request) (*tokens.Grant, error) {
	cleaned := path.Clean(r.URL.Path)
	forOperators := strings.HasPrefix(r.URL.Path, dashboard.APIPath) ||
		strings.HasPrefix(cleaned+"/", dashboard.APIPath)
	pageFile := !forOperators && strings.HasPrefix(r.URL.Path+"/", dashboard.PagePath)
	public := pageFile || slices.Contains(publicPaths, r.URL.Path)

	grant := tokens.Everything
	switch {
	case s.config.Tokens.Empty():
		if err := s.refuseWebPages(r, pageFile || r.URL.Path == "/"); err != nil {
			return nil, err
		}
	case public:
		return nil, nil
	default:
		grant = s.config.Tokens.Find(tokenOf(r))
	}
	if grant != nil {
		tokens.Accept(r.Context(), grant)
	}
	switch {
	case grant == nil:
		return nil, withHeader(huma.Error401Unauthorized(
			`this route needs a token that the server knows: send the header "Authorization: Bearer TOKEN"`,
		), "WWW-Authenticate", "Bearer")
	case forOperators && !grant.Operator:
		return nil, huma.Error403Forbidden("the dashboard needs an operator's token")
	case r.Method == http.MethodPost && r.ContentLength != 0:
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); !slices.Contains(jsonTypes, kind) {
			return nil, fieldProblem(http.StatusUnsupportedMediaType, "header.Content-Type", "must be application/json")
		}
	}
	return grant, nil
}

func tokenOf(r *http.Request) string {
	if rest, found := strings.CutPrefix(r.URL.EscapedPath(), tokenPrefix); found {
		escaped, _, _ := strings.Cut(rest, "/")
		token, _ := url.PathUnescape(escaped)
		return token
	}
	return tokens.Bearer(r)
}

// refuseWebPages guards a tokenless server against CSRF and DNS rebinding. With tokens there is no
// need: a browser never adds one by itself.
func (s *Server) refuseWebPages(r *http.Request, linkable bool) error {
	if r.URL.Path == "/healthz" || r.URL.Path == "/readyz" { // a probe may use any name
		return nil
	}
	if !s.answersTo(r.Host) { // DNS rebinding
		return fieldProblem(http.StatusForbidden, "header.Host",
			"a server with no tokens answers only to localhost and IP addresses; "+
				"add this name with --allow-host, or use a token")
	}
	if header := ports.FromAnotherOrigin(r); header == "Origin" || header != "" && !linkable {
		return fieldProblem(http.StatusForbidden, "header."+header,
			"a server with no tokens cannot be used from another site's page")
	}
	return nil
}

func (s *Server) answersTo(hostPort string) bool {
	host := strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), ".")
	same := func(name string) bool { return strings.EqualFold(name, host) }
	_, err := netip.ParseAddr(host)
	return err == nil || same("localhost") || slices.ContainsFunc(s.config.AllowedHosts, same)
}

// caller identifies the request's sender to the service.
func (s *Server) caller(ctx context.Context) service.Caller {
	return s.config.Tokens.Caller(callOf(ctx).grant, s.config.Patience)
}

// assignTenant puts the job in the caller's tenant, if the caller may use its sandbox.
func assignTenant(ctx context.Context, job *jobs.Job, location string) error {
	grant := callOf(ctx).grant
	job.Tenant, job.Sandbox = grant.Tenant, cmp.Or(job.Sandbox, jobs.DefaultSandbox)
	audit.NotePlace(ctx, job)
	if !grant.Permits(job.Sandbox) {
		return fieldProblem(http.StatusForbidden, location, forbidden(grant, job.Sandbox))
	}
	return nil
}

func forbidden(grant *tokens.Grant, sandbox string) string {
	return fmt.Sprintf("this token may not use %.60q, only %q", sandbox, grant.Sandboxes)
}
