// Package e2b translates E2B's API onto a [Service], so that E2B's SDKs
// work against sandq. An E2B sandbox is a leased session, and a template is one
// of sandq's sandboxes or a tenant's name for an image or a snapshot.
//
// The package keeps no state but caches, so any number of servers can share an address.
// What sandq does not offer is refused by name. docs/agents/e2b.md is the manual.
package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// maxRequest bounds every body but an upload, which is streamed.
const maxRequest = 8 * limits.MiB

// Service is the part of sandq that E2B's API reaches.
type Service interface {
	Policy(ctx context.Context, sandbox string) (jobs.Policy, error)
	Capacities(context.Context) (admit.Capacities, error)
	Run(context.Context, service.Request) (jobs.Result, error)
	Inside(caller service.Caller, key string) *inside.Session

	CreateSession(context.Context, service.Caller, service.SessionRequest) (_ fleet.Session, created bool, _ error)
	Session(ctx context.Context, caller service.Caller, key string) (fleet.Session, error)
	Sessions(context.Context, service.Caller) ([]fleet.Session, error)
	ExtendSession(ctx context.Context, caller service.Caller, key string, life limits.Seconds) (fleet.Session, error)
	PauseSession(ctx context.Context, caller service.Caller, key string, pause jobs.Pause) (fleet.Session, error)
	ResumeSession(ctx context.Context, caller service.Caller, key string, life limits.Seconds) (fleet.Session, error)
	Samples(ctx context.Context, caller service.Caller, key string) ([]service.Sample, error)
	CloseSession(ctx context.Context, key string) error
	SetNetwork(ctx context.Context, caller service.Caller, key string, rules *jobs.Network) (jobs.Network, error)

	CreateSnapshot(ctx context.Context, _ service.Caller, key string, life limits.Seconds) (service.Snapshot, error)
	Snapshots(context.Context, service.Caller) ([]service.Snapshot, error)
	DeleteSnapshot(ctx context.Context, caller service.Caller, id string) error

	SaveTemplate(context.Context, service.Caller, fleet.Template) error
	Template(ctx context.Context, caller service.Caller, name string) (fleet.Template, error)
	Templates(context.Context, service.Caller) ([]fleet.Template, error)
	service.Builds
	Note(ctx context.Context, caller service.Caller, name string) ([]byte, error)
	SaveNote(ctx context.Context, caller service.Caller, name string, note []byte, lifetime time.Duration) error
}

// Config is what the HTTP server shares with this package.
type Config struct {
	Service Service
	// Tokens, if empty, lets in any key.
	Tokens *tokens.Set
	Ports  *ports.Gateway
	// Patience is how long a call waits for Redis.
	Patience time.Duration
	// ReadBody returns the request's body, within the server's bound on memory.
	ReadBody func(ctx context.Context, limit limits.Bytes) ([]byte, error)
	// Explain gives a status and a message to an error that is not E2B's own.
	Explain func(ctx context.Context, err error) (status int, message string)
}

// Handler serves E2B's routes, and checks their credentials itself.
type Handler struct {
	Config
	mux     *http.ServeMux
	signers signers
	// pending counts the builds that run or wait.
	pending turns.Counts
}

// New registers every route.
func New(config Config) *Handler {
	h := &Handler{Config: config, mux: http.NewServeMux()}
	h.addSandboxRoutes()
	h.addTemplateRoutes()
	h.addSnapshotRoutes()
	h.addProcessRoutes()
	h.addFileRoutes()
	h.addInterpreterRoutes()
	h.addRefusals()
	return h
}

// Handles reports whether the request is for one of E2B's routes, or for a port of a sandbox.
func (h *Handler) Handles(r *http.Request) bool {
	_, pattern := h.mux.Handler(r)
	return pattern != "" || forExposedPort(r)
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if forExposedPort(r) {
		h.writeError(w, r, notOffered("exposed ports on the API's own host name", "use the name from get_host"))
		return
	}
	h.mux.ServeHTTP(w, r)
}

// route answers a request, unless it returns an error before it has written anything.
type route func(w http.ResponseWriter, r *http.Request) error

func (h *Handler) handle(pattern string, serve route) {
	h.register(pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			h.writeError(w, r, err)
		}
	})
}

// control adds a route that takes an API key.
func (h *Handler) control(pattern string, serve func(*client, http.ResponseWriter, *http.Request) error) {
	h.handle(pattern, func(w http.ResponseWriter, r *http.Request) error {
		c, err := h.clientOf(r)
		if err != nil {
			return err
		}
		audit.Note(r.Context(), "tag", templateName(r.PathValue("template")))
		if err = serve(c, w, r); errors.Is(err, fleet.ErrPaused) {
			return refuse(http.StatusConflict, "%v", errPaused)
		}
		return err
	})
}

// decode ignores unknown fields, since each release of the SDKs adds some. An
// empty body leaves the value as it is.
func (h *Handler) decode(r *http.Request, value any) error {
	body, err := h.ReadBody(r.Context(), maxRequest)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	if err := json.Unmarshal(body, value); err != nil {
		return refuse(http.StatusBadRequest, "the body is not the JSON that this route takes: %.200v", err)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // nobody is left to tell
	return nil
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// drain lets a client hear a refusal: most read no answer until they have sent it all.
func drain(body io.Reader) { _, _ = io.CopyN(io.Discard, body, int64(maxRequest)) }
