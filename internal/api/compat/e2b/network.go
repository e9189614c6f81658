package e2b

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/jobs"
)

const (
	// publicLabel marks a sandbox whose ports need no token but the random part of their names.
	publicLabel = "e2b.public"
	// hostLabel has the Host header that its ports are sent, if that is not their name.
	hostLabel = "e2b.host"

	allTraffic = "0.0.0.0/0"
)

// hostID is a sandbox's id that fits in one label of a host name, after any port.
var hostID = regexp.MustCompile(`^[a-z0-9-]{1,57}$`)

// egress is the body of update_network, and a part of that of create.
type egress struct {
	// Internet is true in every default request, so true only means "no further restriction".
	Internet    *bool          `json:"allow_internet_access"`
	AllowOut    []string       `json:"allowOut"`
	DenyOut     []string       `json:"denyOut"`
	Rules       map[string]any `json:"rules"`
	EgressProxy map[string]any `json:"egressProxy"`
}

// rules returns nil for the rules of the sandbox in sandq.yaml.
func (e *egress) rules() (*jobs.Network, error) {
	closed := slices.Contains(e.DenyOut, allTraffic) || e.Internet != nil && !*e.Internet
	switch {
	case len(e.Rules)+len(e.EgressProxy) > 0:
		return nil, notOffered("network rules that transform or proxy requests",
			"give the sandbox credentials in sandq.yaml")
	case slices.Contains(e.AllowOut, allTraffic): // what is allowed goes before what is denied
		return nil, nil
	case closed && len(e.AllowOut) == 0:
		return &jobs.Network{Policy: jobs.NetworkNone}, nil
	case closed:
		return &jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: e.AllowOut}, nil
	case len(e.DenyOut) > 0:
		return nil, notOffered("network rules that deny_out only some addresses", denyAll)
	case len(e.AllowOut) > 0: // at E2B this restricts nothing, and here it could not widen anything
		return nil, notOffered("network rules with allow_out alone", denyAll)
	}
	return nil, nil
}

const denyAll = `deny_out "` + allTraffic + `", and list in allow_out what is needed`

// inSDKTerms names the SDK's option in a refusal of a session's rules.
func inSDKTerms(err error) error {
	refusal, ok := errors.AsType[*jobs.FieldError](err)
	if !ok {
		return err
	}
	field := strings.TrimPrefix(refusal.Field, "network.")
	if index, found := strings.CutPrefix(field, "allowed_hosts"); found {
		return &jobs.FieldError{Field: "allow_out" + index, Reason: refusal.Reason}
	}
	if field == "policy" {
		return &jobs.FieldError{Field: "allow_out, deny_out or allow_internet_access", Reason: refusal.Reason}
	}
	return err
}

func (c *client) updateNetwork(w http.ResponseWriter, r *http.Request) error {
	var request egress
	if err := c.decode(r, &request); err != nil {
		return err
	}
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	rules, err := request.rules()
	if err != nil {
		return err
	}
	_, err = c.Service.SetNetwork(r.Context(), c.caller(), session.Key, rules)
	return noContent(w, inSDKTerms(err))
}

// portDomain is the end of what get_host gives. It is never left out, or that would name E2B's cloud.
func (s *sandbox) portDomain() string {
	if !hostID.MatchString(s.id) {
		return "sandbox-name-is-no-host-name.invalid"
	}
	return s.domain
}

func trafficSubject(id string) string { return "ports of " + id }

// HasPort reports whether a host name is one from get_host.
func (h *Handler) HasPort(host ports.Host) bool { return sandboxID.MatchString(host.ID) }

// ServePort answers a request to such a name.
func (h *Handler) ServePort(w http.ResponseWriter, r *http.Request, host ports.Host) {
	audit.Note(r.Context(), "port", host.Port)
	// The request ends with this token. What it opens is decided below.
	if grant := h.Tokens.FindSigner(trafficSubject(host.ID), r.Header.Get("E2b-Traffic-Access-Token")); grant != nil {
		tokens.Accept(r.Context(), grant)
	}
	s := h.anyTenantsSandbox(host.ID)
	if s == nil {
		h.writeError(w, r, errGone)
		return
	}
	s.acceptByID(r.Context())
	session, err := s.lookUp(r.Context())
	if err != nil {
		h.writeError(w, r, err)
		return
	}
	labels := session.Lease.Labels
	if labels[publicLabel] == "" && !s.acceptsTrafficToken(r.Header.Get("E2b-Traffic-Access-Token")) {
		ports.Refuse(w, http.StatusForbidden, "send the sandbox's traffic_access_token in e2b-traffic-access-token")
		return
	}
	if asleep(&session) {
		h.writeError(w, r, errPaused)
		return
	}
	if mask := labels[hostLabel]; mask != "" {
		r.Host = strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(host.Port))
	}
	if s.Tokens.FindSigner(s.id, r.Header.Get("X-Access-Token")) != nil {
		r.Header.Del("X-Access-Token")
	}
	h.Ports.Forward(w, r, session, host.Port)
}

func (s *sandbox) acceptsTrafficToken(token string) bool {
	grant := s.Tokens.FindSigner(trafficSubject(s.id), token)
	return grant != nil && (&client{Handler: s.Handler, grant: grant}).sandbox(s.id) != nil
}
