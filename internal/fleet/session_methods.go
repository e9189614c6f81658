package fleet

import (
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// The methods about sessions that a producer calls. Package methods has the others, and the handlers of all.
var (
	// CloseSession removes a session's container, after its running job. It succeeds if there is none.
	CloseSession = Method[SessionRef, None]{"close_session"}
	// ForgetSession tells a worker that an epoch was closed while it was away.
	ForgetSession = Method[SessionRef, None]{"forget_session"}
	// ExtendSession sets a session's lease to end so long from now.
	ExtendSession = Method[SessionLifetime, None]{"extend_session"}
	// PauseSession pauses a session, after its running job.
	PauseSession = Method[SessionPause, None]{"pause_session"}
	// ConfirmExtension has a worker apply the extension that Redis has stored for a session.
	ConfirmExtension = Method[SessionRef, None]{"confirm_extension"}
)

// SessionRef names the session that a request is about.
type SessionRef struct {
	Tenant string `json:"tenant"`
	Key    string `json:"key"`
	// Epoch is the latest that the request may touch. Zero is any.
	Epoch int64 `json:"epoch"`
}

// Ref names the session in a request.
func (s Session) Ref() SessionRef { return SessionRef{Tenant: s.Tenant, Key: s.Key, Epoch: s.Epoch} }

// SessionLifetime is a session, and a lifetime for its lease or its snapshot.
type SessionLifetime struct {
	SessionRef
	Lifetime limits.Seconds `json:"lifetime_seconds"`
	// Token is random, and makes a repeated request for a snapshot give the same one.
	Token string `json:"token,omitzero"`
}

// SessionPause is a session, and how to pause it.
type SessionPause struct {
	SessionRef
	Pause jobs.Pause `json:"pause"`
}
