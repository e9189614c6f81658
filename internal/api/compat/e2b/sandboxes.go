package e2b

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

// E2B has two states. A sandbox whose worker is away is paused too: it has its files, and runs nothing new.
const running, paused = "running", "paused"

func (h *Handler) addSandboxRoutes() {
	for _, version := range []string{"", "/v2"} {
		h.control("POST "+version+"/sandboxes", (*client).create)
		h.control("GET "+version+"/sandboxes", (*client).list)
		h.control("POST "+version+"/sandboxes/{sandbox}/connect", (*client).connect)
	}
	h.control("GET /sandboxes/{sandbox}", (*client).describe)
	h.control("DELETE /sandboxes/{sandbox}", (*client).kill)
	h.control("POST /sandboxes/{sandbox}/timeout", (*client).setTimeout)
	h.control("POST /sandboxes/{sandbox}/pause", (*client).pause)
	h.control("POST /sandboxes/{sandbox}/resume", (*client).resume)
	h.control("PUT /sandboxes/{sandbox}/network", (*client).updateNetwork)
	h.control("GET /sandboxes/{sandbox}/metrics", (*client).metrics)
	h.handle("GET /health", h.health)
}

type detail struct {
	names
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int64             `json:"memoryMB"`
	DiskSizeMB int64             `json:"diskSizeMB"`
	State      string            `json:"state"`
	Metadata   map[string]string `json:"metadata"`
	Lifecycle  lifecycle         `json:"lifecycle"`
}

func (s *sandbox) detail(session *fleet.Session) detail {
	lease, state := session.Lease, running
	if session.Paused || session.State == fleet.SessionAway {
		state = paused
	}
	metadata, budget := map[string]string{}, lease.Budget
	maps.Copy(metadata, lease.Labels)
	for _, label := range ownLabels {
		delete(metadata, label)
	}
	return detail{
		s.names(lease.Labels), lease.Created, lease.Expires, int(math.Ceil(budget.CPU)),
		int64(budget.Memory / limits.MiB), int64(cmp.Or(budget.Disk, budget.Scratch) / limits.MiB), state, metadata,
		lifecycleOf(lease),
	}
}

func (c *client) describe(w http.ResponseWriter, r *http.Request) error {
	s, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, s.detail(&session))
}

func (c *client) kill(w http.ResponseWriter, r *http.Request) error {
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	if session.Jobs > 0 { // closing waits for a running cell, but the lease's end stops it
		_, _ = c.Service.ExtendSession(r.Context(), c.caller(), session.Key, shortestLife)
	}
	return noContent(w, c.Service.CloseSession(r.Context(), session.Key))
}

func (c *client) readLifetime(r *http.Request) (limits.Seconds, error) {
	var request lifeRequest
	if err := c.decode(r, &request); err != nil {
		return 0, err
	}
	return request.lifetime()
}

// connect resumes a paused sandbox, and never shortens the life of a running one.
func (c *client) connect(w http.ResponseWriter, r *http.Request) error {
	lifetime, err := c.readLifetime(r)
	if err != nil {
		return err
	}
	s, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	if session.Paused {
		if _, err := c.Service.ResumeSession(r.Context(), c.caller(), session.Key, lifetime); err != nil {
			return err
		}
		return writeJSON(w, http.StatusCreated, s.created(session.Lease.Labels))
	}
	// If the worker is away, the extension tells whether it may still come back.
	left := limits.Seconds(time.Until(session.Lease.Expires).Seconds())
	if lifetime > left || session.State == fleet.SessionAway {
		lifetime = max(lifetime, left)
		if err := c.extend(r.Context(), session.Key, lifetime); err != nil {
			return err
		}
	}
	return writeJSON(w, http.StatusOK, s.created(session.Lease.Labels))
}

func (c *client) setTimeout(w http.ResponseWriter, r *http.Request) error {
	lifetime, err := c.readLifetime(r)
	if err != nil {
		return err
	}
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	if session.Paused { // or this would cut the pause short, and lose the sandbox
		return fleet.ErrPaused
	}
	return noContent(w, c.extend(r.Context(), session.Key, lifetime))
}

// extend is for a sandbox that was running a moment ago. If it has paused since, the extension has
// become the end of its pause, at which it would be lost; so it is resumed.
func (c *client) extend(ctx context.Context, key string, lifetime limits.Seconds) error {
	session, err := c.Service.ExtendSession(ctx, c.caller(), key, lifetime)
	if err == nil && session.Paused && time.Until(session.Lease.Expires) <= lifetime.Duration() {
		_, err = c.Service.ResumeSession(ctx, c.caller(), key, lifetime)
	}
	return err
}

// health is about a sandbox if the request names one, and else about the server.
func (h *Handler) health(w http.ResponseWriter, r *http.Request) error {
	if r.Header.Get("E2b-Sandbox-Id") == "" {
		return noContent(w, nil)
	}
	s, err := h.sandboxByToken(r)
	if err != nil {
		return err
	}
	session, err := s.lookUp(r.Context())
	switch {
	case err != nil:
	case asleep(&session):
		err = errPaused
	case session.State == fleet.SessionAway:
		err = refuse(http.StatusBadGateway, "the sandbox is paused until a worker resumes it")
	case session.Paused:
		_, err = h.Service.ResumeSession(r.Context(), s.caller(), session.Key, 0)
	}
	return noContent(w, err)
}
