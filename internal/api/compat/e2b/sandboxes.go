package e2b

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

// E2B has two states. A sandbox whose worker is away is paused: it has its files, and runs nothing new.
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
	h.control("PUT /sandboxes/{sandbox}/network", (*client).updateNetwork)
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
}

func (s *sandbox) detail(session *fleet.Session) detail {
	lease, state := session.Lease, running
	if session.State == fleet.SessionAway {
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

// connect never shortens the sandbox's life.
func (c *client) connect(w http.ResponseWriter, r *http.Request) error {
	lifetime, err := c.readLifetime(r)
	if err != nil {
		return err
	}
	s, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	// If the worker is away, the extension tells whether it may still come back.
	left := limits.Seconds(time.Until(session.Lease.Expires).Seconds())
	if lifetime > left || session.State == fleet.SessionAway {
		lifetime = max(lifetime, left)
		if _, err := c.Service.ExtendSession(r.Context(), c.caller(), session.Key, lifetime); err != nil {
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
	_, err = c.Service.ExtendSession(r.Context(), c.caller(), session.Key, lifetime)
	return noContent(w, err)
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
	if err == nil && session.State == fleet.SessionAway {
		err = refuse(http.StatusBadGateway, "the sandbox is paused until a worker resumes it")
	}
	return noContent(w, err)
}
