package sandbox

import (
	"context"

	"github.com/sandq/sandq/internal/engine"
)

var (
	// ErrNotResumable means that a container has gone, or was made with other settings or by an earlier release.
	ErrNotResumable = engine.ErrNotResumable
	// ErrOtherSettings is the latter. The container is left as it is, for [Sandbox.SaveContainer].
	ErrOtherSettings = engine.ErrOtherSettings
	// ErrDetached means that the connection to a kept container is cut. Its files and processes stay.
	ErrDetached = engine.ErrDetached
	// ErrFencedOff means that another worker has resumed the container.
	ErrFencedOff = engine.ErrFencedOff
	// ErrCrashed means that a container's supervisor failed or broke the protocol, which a job may have caused.
	ErrCrashed = engine.ErrCrashed
)

// State is what this process knows of a [Container].
type State = engine.State

// The states.
const (
	Attached = engine.Attached
	// Reattaching means that a kept container has lost its stream. It is still alive.
	Reattaching = engine.Reattaching
	// Gone means that the container has ended, or that this process ended it.
	Gone = engine.Gone
	// FencedOff means that another worker has resumed the container. Nothing was lost.
	FencedOff = engine.FencedOff
)

// JoinEnvironment gives variables the form of a [Request]'s Environment.
func JoinEnvironment(variables map[string]string) string { return engine.JoinEnvironment(variables) }

// Resume takes over a container that another process kept with a grace, and returns its request. The
// running step is stopped; files and other processes stay. Programs that start from then on have this
// process's env_allowlist.
//
// The former owner is fenced off. If the container has had an owner with a higher number, the error is
// [ErrFencedOff]; zero means the next number. After any error but that and [ErrNotResumable], try again.
func (s *Sandbox) Resume(ctx context.Context, containerID string, owner int64) (*Container, Request, error) {
	if s.policy.Sandbox == "" {
		return nil, Request{}, errNotOpen
	}
	resumer, ok := s.engine.(engine.Resumer)
	if !ok {
		return nil, Request{}, ErrNotResumable
	}
	return resumer.Resume(ctx, containerID, owner)
}
