package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// envdVersion tells the SDKs which features to use: stdin that can be closed,
	// streamed uploads, file metadata, and entries in a watcher's events.
	envdVersion = "0.6.4"
	// defaultLife is the SDKs' own default, in seconds.
	defaultLife = 300
	// shortestLife stands for zero, which to a lease means the default.
	shortestLife = 0.001

	// imageKey is the metadata key with which a caller names a sandbox's image.
	imageKey = "sandq.image"
	// templateLabel keeps the template's name among the session's labels.
	templateLabel = "e2b.template"
)

type lifeRequest struct {
	Timeout *float64 `json:"timeout"`
}

func (l lifeRequest) lifetime() (limits.Seconds, error) {
	switch {
	case l.Timeout == nil:
		return defaultLife, nil
	case *l.Timeout < 0:
		return 0, refuse(http.StatusBadRequest, "timeout: must not be negative")
	default:
		return limits.Seconds(max(*l.Timeout, shortestLife)), nil
	}
}

type createRequest struct {
	lifeRequest
	lifecycleRequest
	TemplateID string            `json:"templateID"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`

	Internet *bool `json:"allow_internet_access"`
	Network  struct {
		egress
		Public *bool  `json:"allowPublicTraffic"`
		Host   string `json:"maskRequestHost"`
	} `json:"network"`

	MCP          map[string]any    `json:"mcp"`
	IAM          map[string]any    `json:"iam"`
	VolumeMounts []json.RawMessage `json:"volumeMounts"`
}

// unmet refuses what the caller asked for and would not get.
func (q *createRequest) unmet() error {
	switch {
	case len(q.MCP) > 0:
		return notOffered("E2B's MCP gateway", "`sandq mcp` serves a sandbox over MCP")
	case len(q.IAM) > 0:
		return notOffered("workload identity", "give the sandbox credentials in sandq.yaml")
	case len(q.VolumeMounts) > 0:
		return errVolumes
	}
	return nil
}

// ownLabels keep what the request says beside its metadata.
var ownLabels = []string{templateLabel, publicLabel, hostLabel}

// IsOwnLabel reports whether a sandbox's label is one of its settings, and no part of its metadata.
func IsOwnLabel(name string) bool { return slices.Contains(ownLabels, name) }

func (q *createRequest) lease(template string) (lease jobs.Lease, err error) {
	for _, label := range ownLabels {
		if _, taken := q.Metadata[label]; taken {
			return lease, refuse(http.StatusBadRequest, "metadata: the key %q is reserved", label)
		}
	}
	lease.Environment, lease.Labels = q.EnvVars, map[string]string{templateLabel: template}
	maps.Copy(lease.Labels, q.Metadata)
	if q.Network.Public == nil || *q.Network.Public {
		lease.Labels[publicLabel] = "true"
	}
	if q.Network.Host != "" {
		lease.Labels[hostLabel] = q.Network.Host
	}
	q.apply(&lease)
	lease.LifetimeSeconds, err = q.lifetime()
	if err != nil {
		return lease, err
	}
	q.Network.Internet = q.Internet
	lease.Network, err = q.Network.rules()
	return lease, err
}

// created is the answer to create, connect and fork.
type created struct {
	names
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
	Domain       string `json:"domain"`
}

type names struct {
	TemplateID  string `json:"templateID"`
	SandboxID   string `json:"sandboxID"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
}

func (s *sandbox) names(labels map[string]string) names {
	return names{cmp.Or(labels[templateLabel], s.session.Sandbox), s.id, "sandq", envdVersion}
}

func (s *sandbox) created(labels map[string]string) created {
	return created{
		s.names(labels), s.Tokens.Sign(s.token, s.id), s.Tokens.Sign(s.token, trafficSubject(s.id)), s.portDomain(),
	}
}

func (c *client) create(w http.ResponseWriter, r *http.Request) error {
	var request createRequest
	if err := c.decode(r, &request); err != nil {
		return err
	}
	if err := request.unmet(); err != nil {
		return err
	}
	template, err := c.template(r.Context(), cmp.Or(request.TemplateID, baseTemplate))
	if err != nil {
		return err
	}
	lease, err := request.lease(template.Name)
	if err != nil {
		return err
	}
	// A sandbox that no worker serves is refused at once, rather than waited for.
	if _, err := c.Service.Policy(r.Context(), template.Sandbox); err != nil {
		return err
	}
	template.Image = cmp.Or(request.Metadata[imageKey], template.Image)
	answer, err := c.start(r.Context(), template, lease)
	if err != nil {
		return inSDKTerms(err)
	}
	return writeJSON(w, http.StatusCreated, answer)
}

// start waits for room for as long as the caller does, up to the sandbox's timeout_seconds.
func (c *client) start(ctx context.Context, template fleet.Template, lease jobs.Lease) (created, error) {
	s := c.newSandbox(template.Sandbox)
	request := service.SessionRequest{Session: s.session, Lease: lease}
	request.Session.Image, request.Session.Budget = template.Image, template.Budget
	request.Lease.Snapshot = template.Snapshot
	_, _, err := c.Service.CreateSession(ctx, c.caller(), request)
	started := err == nil
	if started {
		err = s.runStartCommand(ctx, template.Start)
	}
	if ctx.Err() != nil || (started && err != nil) { // nobody will ever learn its id
		closing, stop := context.WithTimeout(context.WithoutCancel(ctx), c.Patience)
		defer stop()
		_ = c.Service.CloseSession(closing, s.session.ScopeKey()) // or else its lease ends it
		err = cmp.Or(ctx.Err(), err)
	} else if _, failed := errors.AsType[*service.StartError](err); failed {
		err = refuse(http.StatusInternalServerError, "%v", err)
	}
	return s.created(lease.Labels), err
}
