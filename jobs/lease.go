package jobs

import (
	"cmp"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandq/sandq/limits"
)

// Lease asks that a session or invocation be kept for a time. It is never
// evicted, so the job waits if no worker has room for it. On a session that has a
// container, the lease is renewed.
type Lease struct {
	// LifetimeSeconds counts from the job's start; zero means the sandbox's idle_seconds.
	LifetimeSeconds limits.Seconds `json:"lifetime_seconds,omitempty"`
	// Environment is set for all that runs in the session.
	Environment map[string]string `json:"environment,omitempty"`
	// Labels are the caller's own, and come back in listings.
	Labels map[string]string `json:"labels,omitempty"`
	// Snapshot is the id of a snapshot whose files the session starts with.
	Snapshot string `json:"snapshot,omitempty"`
	// Network narrows what the session may reach, before anything more runs in it. Nil changes nothing.
	Network *Network `json:"network,omitempty"`
	// Services start with the session's container, which is ready once they are.
	Services []Service `json:"services,omitempty"`
	// AutoPause pauses the session when its lifetime ends, in place of ending it. Nil changes nothing.
	AutoPause *Pause `json:"auto_pause,omitempty"`
	// AutoResume lets any job or request resume the session while it is paused. False changes nothing.
	AutoResume bool `json:"auto_resume,omitempty"`
}

// Pause says how a session is paused.
type Pause struct {
	// Memory, unless it is false, freezes the session's processes. If false, only its files are kept,
	// and it holds no room.
	Memory *bool `json:"memory,omitempty"`
	// LifetimeSeconds is how long the session lasts if nobody resumes it; zero means a day.
	LifetimeSeconds limits.Seconds `json:"lifetime_seconds,omitempty"`
}

// KeepsMemory reports whether the session's processes go on after the pause.
func (p Pause) KeepsMemory() bool { return p.Memory == nil || *p.Memory }

// Lifetime is LifetimeSeconds, or its default.
func (p Pause) Lifetime() time.Duration { return cmp.Or(p.LifetimeSeconds.Duration(), 24*time.Hour) }

const maxLabelBytes = 4096

// LeaseInfo describes a lease that a session holds. It leaves out the environment, which may hold secrets.
type LeaseInfo struct {
	Created time.Time `json:"created"`
	// Expires is zero for a machine's session that nobody gave a lifetime: it ends after idle_seconds unused.
	// While the session is paused, it is the end of the pause.
	Expires  time.Time         `json:"expires,omitzero"`
	Image    string            `json:"image,omitempty"`
	Snapshot string            `json:"snapshot,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Budget   limits.Budget     `json:"budget"`
	// Network is nil unless the session has rules of its own.
	Network    *Network `json:"network,omitempty"`
	AutoPause  *Pause   `json:"auto_pause,omitempty"`
	AutoResume bool     `json:"auto_resume,omitempty"`
	// ResumeSeconds is the lifetime that the session gets when it is resumed: the one that it was
	// created with, or what it had left at its pause if that is more.
	ResumeSeconds limits.Seconds `json:"resume_seconds,omitempty"`
	// ForMove marks the lease that a drain gives an ordinary session. It ends once the session runs on another worker.
	ForMove bool `json:"for_move,omitempty"`
}

var snapshotID = regexp.MustCompile(`^([0-9a-f]{8})-[0-9a-f]{24}$`)

// SnapshotEngine is the part of a snapshot's id that names the engine which
// holds it. It is empty for text that is no such id.
func SnapshotEngine(id string) string {
	if parts := snapshotID.FindStringSubmatch(id); parts != nil {
		return parts[1]
	}
	return ""
}

// ValidateLifetime returns a [*FieldError] for a lifetime that no lease or snapshot can have.
func ValidateLifetime(field string, lifetime limits.Seconds) error {
	if lifetime > limits.MaxLifetime {
		return invalid(field, "%v is more than the limit of %v, which is seven days", lifetime, limits.MaxLifetime)
	}
	return inField(field, lifetime.Validate())
}

func (j *Job) validateLease() error {
	lease := j.Lease
	switch {
	case lease == nil:
		return nil
	case j.Scope != "" && !j.Scope.KeepsState():
		return invalid("lease", "needs scope session or invocation")
	case lease.Snapshot != "" && SnapshotEngine(lease.Snapshot) == "":
		return invalid("lease.snapshot", "%.60q is not the id of a snapshot", lease.Snapshot)
	case lease.Snapshot != "" && j.Image != "":
		return invalid("lease.snapshot", "give image or snapshot, not both")
	case len(lease.Labels) > limits.MaxLabels:
		return invalid("lease.labels", "has %d labels; the limit is %d", len(lease.Labels), limits.MaxLabels)
	}
	for name, value := range lease.Labels {
		if name == "" || len(name) > limits.MaxName || len(value) > maxLabelBytes || !utf8.ValidString(name) ||
			!utf8.ValidString(value) {
			return invalid("lease.labels", "%.40q: a name is UTF-8 of 1 to %d bytes, and a value of at most %d", name,
				limits.MaxName, maxLabelBytes)
		}
	}
	if lease.Network != nil {
		if err := lease.Network.Validate(); err != nil {
			return InLease(err)
		}
	}
	if lease.AutoPause != nil {
		if err := ValidateLifetime("lease.auto_pause.lifetime_seconds", lease.AutoPause.LifetimeSeconds); err != nil {
			return err
		}
	}
	if err := ValidateServices(lease.Services); err != nil {
		return under("lease", err)
	}
	size := 0
	for name, value := range lease.Environment {
		if name == "" || strings.Contains(name, "=") || !isText(name) || !isText(value) {
			return invalid("lease.environment", "%.40q: a name has no \"=\", and names and values are UTF-8 without NUL", name)
		}
		size += len(name) + len(value) + argumentOverhead
	}
	return cmp.Or(fits("lease.environment", size, limits.MaxLeaseEnvironment),
		ValidateLifetime("lease.lifetime_seconds", lease.LifetimeSeconds))
}

func isText(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

func (j *Job) validateStartOnly() error {
	switch {
	case j.Code != "" || len(j.Command) > 0 || j.Language != "" || j.Stateful ||
		len(j.Args)+len(j.CompileArgs)+len(j.Tests) > 0 ||
		len(j.Stdin)+len(j.StdinBase64)+len(j.Env)+len(j.EnvBase64) > 0:
		return invalid("start_only",
			"runs nothing, so it cannot go with a program, or with its arguments, variables, input or tests")
	case j.Scope != "" && !j.Scope.KeepsState():
		return invalid("start_only", "needs scope session or invocation")
	}
	return nil
}
