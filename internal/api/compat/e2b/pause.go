package e2b

import (
	"net/http"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// pauseLife is the longest that sandq allows, since E2B's pauses have no end.
const pauseLife = limits.MaxLifetime

// errPaused is for the routes of a sandbox's inside. Its status is that of a sandbox which is not running.
var errPaused = refuse(http.StatusBadGateway, "the sandbox is paused; connect to it first")

// lifecycleRequest is a part of the body of create.
type lifecycleRequest struct {
	AutoPause bool `json:"autoPause"`
	// AutoPauseMemory is true if absent.
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
}

func (l *lifecycleRequest) apply(lease *jobs.Lease) {
	lease.AutoResume = l.AutoResume.Enabled
	if l.AutoPause {
		lease.AutoPause = &jobs.Pause{Memory: l.AutoPauseMemory, LifetimeSeconds: pauseLife}
	}
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func lifecycleOf(lease *fleet.Lease) lifecycle {
	if lease.AutoPause != nil {
		return lifecycle{"pause", lease.AutoResume}
	}
	return lifecycle{"kill", lease.AutoResume}
}

// asleep reports whether only connect makes the sandbox run again.
func asleep(session *fleet.Session) bool { return session.Paused && !session.Lease.AutoResume }

func (c *client) pause(w http.ResponseWriter, r *http.Request) error {
	var request struct{ Memory *bool }
	if err := c.decode(r, &request); err != nil {
		return err
	}
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	if session.Paused {
		return refuse(http.StatusConflict, "the sandbox is already paused")
	}
	pause := jobs.Pause{Memory: request.Memory, LifetimeSeconds: pauseLife}
	_, err = c.Service.PauseSession(r.Context(), c.caller(), session.Key, pause)
	return noContent(w, err)
}

// resume is connect, as earlier SDKs call it.
func (c *client) resume(w http.ResponseWriter, r *http.Request) error {
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	if !session.Paused {
		return refuse(http.StatusConflict, "the sandbox is not paused")
	}
	return c.connect(w, r)
}
