package e2b

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// There are four credentials:
//
//   - The API key, "e2b_" and one of the server's tokens, is for the control routes.
//   - The access token is for commands, files and cells. The SDKs do not send the key
//     there. It is the sandbox's id signed with the key, so it ends with that key.
//     A signed URL is a hash of it, for one path.
//   - The traffic token is signed likewise, and opens the sandbox's ports.
//   - The sandbox's id is all that the Python SDK sends to /contexts, and all that a public
//     port needs. It has 128 random bits, and a checksum by which the server finds its tenant.
const (
	keyPrefix = "e2b_"
	// agentName marks the sessions that are E2B sandboxes.
	agentName = "e2b"

	commandsPort, interpreterPort = "49983", "49999"
)

// sandboxID is the name of sandq's sandbox, the random part and the checksum. The random part is in base 32, so
// that an id fits in a host name, or in hex if an earlier release made it.
var sandboxID = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9_.-]{0,62})-([a-z2-7]{26}|[0-9a-f]{32})[0-9a-f]{8}$`)

// client is a caller who has been let in.
type client struct {
	*Handler
	grant *tokens.Grant
	// token is empty unless the caller sent an API key.
	token string
	// domain is that of ports, as this caller reaches them.
	domain string
}

func (c *client) caller() service.Caller {
	return c.Tokens.Caller(c.grant, c.Patience)
}

func (h *Handler) clientOf(r *http.Request) (*client, error) {
	domain := h.Ports.Domain.For(r)
	if h.Tokens.Empty() {
		tokens.Accept(r.Context(), tokens.Everything)
		return &client{Handler: h, grant: tokens.Everything, domain: domain}, nil
	}
	key := r.Header.Get("X-Api-Key")
	for _, token := range []string{strings.TrimPrefix(key, keyPrefix), key} {
		if grant := h.Tokens.Find(token); grant != nil {
			tokens.Accept(r.Context(), grant)
			return &client{h, grant, token, domain}, nil
		}
	}
	return nil, refuse(http.StatusUnauthorized, "set E2B_API_KEY to %s followed by a token that this server knows",
		keyPrefix)
}

// sandbox is an E2B sandbox that its client may use. It may no longer exist.
type sandbox struct {
	*client
	id string
	// session has only what names the session.
	session jobs.Job
}

func composeID(definition, random, tenant string) string {
	sum := sha256.Sum256([]byte(random + tenant))
	return definition + "-" + random + hex.EncodeToString(sum[:4])
}

func (c *client) newSandbox(definition string) *sandbox {
	return c.named(composeID(definition, strings.ToLower(rand.Text()), c.grant.Tenant), definition)
}

func (c *client) named(id, definition string) *sandbox {
	return &sandbox{c, id, jobs.Job{
		Tenant: c.grant.Tenant, Sandbox: definition, Scope: jobs.ScopeSession,
		Identity: jobs.Identity{Agent: agentName, User: "default", Session: id},
	}}
}

// sandbox returns nil for an id that is not this client's.
func (c *client) sandbox(id string) *sandbox {
	parts := sandboxID.FindStringSubmatch(id)
	if parts == nil || composeID(parts[1], parts[2], c.grant.Tenant) != id || !c.grant.Permits(parts[1]) {
		return nil
	}
	return c.named(id, parts[1])
}

// sandboxInPath answers the same for another tenant's sandbox as for none.
func (c *client) sandboxInPath(r *http.Request) (*sandbox, fleet.Session, error) {
	id := r.PathValue("sandbox")
	if s := c.sandbox(id); s != nil {
		audit.NotePlace(r.Context(), &s.session)
		if session, err := s.lookUp(r.Context()); !errors.Is(err, errGone) {
			return s, session, err
		}
	}
	return nil, fleet.Session{}, refuse(http.StatusNotFound, "sandbox %.120q not found", id)
}

// sandboxByToken is for the routes that take an access token.
func (h *Handler) sandboxByToken(r *http.Request) (*sandbox, error) {
	id, grant := r.Header.Get("E2b-Sandbox-Id"), tokens.Everything
	if id == "" {
		return nil, refuse(http.StatusBadRequest,
			"the header E2b-Sandbox-Id is missing; use an SDK from November 2025 or later")
	}
	if !h.Tokens.Empty() {
		grant = h.Tokens.FindSigner(id, r.Header.Get("X-Access-Token"))
		if grant == nil {
			return nil, refuse(http.StatusUnauthorized,
				"X-Access-Token is not this sandbox's; connect to the sandbox again")
		}
	}
	tokens.Accept(r.Context(), grant)
	if s := (&client{Handler: h, grant: grant}).sandbox(id); s != nil {
		audit.NotePlace(r.Context(), &s.session)
		return s, nil
	}
	return nil, errGone
}

// sandboxByID is for the routes to which the SDK may send no credential.
func (h *Handler) sandboxByID(r *http.Request) (*sandbox, error) {
	if h.Tokens.Empty() || r.Header.Get("X-Access-Token") != "" {
		return h.sandboxByToken(r)
	}
	if s := h.anyTenantsSandbox(r.Header.Get("E2b-Sandbox-Id")); s != nil {
		s.acceptByID(r.Context())
		return s, nil
	}
	return nil, errGone
}

// acceptByID is for a request that shows no token. It ends with its sandbox's tenant's.
func (s *sandbox) acceptByID(ctx context.Context) {
	tokens.Bind(ctx, s.grant)
	audit.Note(ctx, "owner", s.grant.Tenant)
	audit.NotePlace(ctx, &s.session)
}

// anyTenantsSandbox returns nil for an id that no token could have made.
func (h *Handler) anyTenantsSandbox(id string) *sandbox {
	for _, grant := range h.grants() {
		if s := (&client{Handler: h, grant: grant}).sandbox(id); s != nil {
			return s
		}
	}
	return nil
}

func (s *sandbox) lookUp(ctx context.Context) (fleet.Session, error) {
	session, err := s.Service.Session(ctx, s.caller(), s.session.ScopeKey())
	if errors.Is(err, fleet.ErrNotFound) || err == nil && hasEnded(&session) {
		err = errGone
	}
	return session, err
}

// hasEnded is needed since the record outlasts the lease for as long as the container takes to remove.
func hasEnded(session *fleet.Session) bool {
	lease := session.Lease
	if lease == nil {
		return true
	}
	end := lease.Expires
	if lease.AutoPause != nil && !session.Paused {
		end = end.Add(lease.AutoPause.Lifetime())
	}
	return time.Now().After(end)
}

func (s *sandbox) inside() *inside.Session { return s.Service.Inside(s.caller(), s.session.ScopeKey()) }

// user translates the name in a request. Outside profile: machine there is one
// user, which stands for E2B's default one.
func (s *sandbox) user(ctx context.Context, name string) (string, error) {
	if name != "user" {
		return name, nil
	}
	policy, err := s.Service.Policy(ctx, s.session.Sandbox)
	if policy.Profile == "" {
		name = ""
	}
	return name, err
}

func forExposedPort(r *http.Request) bool {
	port := r.Header.Get("E2b-Sandbox-Port")
	return port != "" && port != commandsPort && port != interpreterPort
}
