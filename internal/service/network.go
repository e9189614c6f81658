package service

import (
	"context"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// Networks is the part of a [Service] that deals with what a session can reach, and with its ports. None of its
// methods starts a session.
type Networks interface {
	// Network gives the rules that are in force: the session's own, or else its sandbox's.
	Network(ctx context.Context, caller Caller, scopeKey string) (jobs.Network, error)
	// SetNetwork replaces the session's rules, and closes the connections that they do not allow. Nil rules
	// are its sandbox's.
	SetNetwork(ctx context.Context, caller Caller, scopeKey string, rules *jobs.Network) (jobs.Network, error)
	// Ports lists the TCP ports on which something in the session listens.
	Ports(ctx context.Context, caller Caller, scopeKey string) ([]int, error)
	// DialPort connects to a port, but never to that of a later session of the same name.
	DialPort(ctx context.Context, caller Caller, session fleet.Session, port int) (*tunnel.Conn, error)
}

// Network implements [Networks].
func (r requests) Network(ctx context.Context, caller Caller, scopeKey string) (rules jobs.Network, _ error) {
	err := r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) (err error) {
		rules, err = methods.Network.Call(ctx, worker, session)
		return err
	})
	return rules, missing(err, ErrNoSession)
}

// SetNetwork implements [Networks].
func (r requests) SetNetwork(
	ctx context.Context, caller Caller, scopeKey string, rules *jobs.Network,
) (inForce jobs.Network, _ error) {
	err := r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) (err error) {
		inForce, err = methods.SetNetwork.Call(ctx, worker, methods.SessionNetwork{SessionRef: session, Rules: rules})
		return err
	})
	return inForce, missing(err, ErrNoSession)
}

// Ports implements [Networks].
func (r requests) Ports(ctx context.Context, caller Caller, scopeKey string) (ports []int, _ error) {
	err := r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) (err error) {
		ports, err = methods.Ports.Call(ctx, worker, session)
		return err
	})
	return ports, missing(err, ErrNoSession)
}

// DialPort implements [Networks].
func (r requests) DialPort(
	ctx context.Context, caller Caller, session fleet.Session, port int,
) (conn *tunnel.Conn, _ error) {
	err := r.router.askOwner(ctx, caller, session.Key, func(worker fleet.Callee, now fleet.SessionRef) (err error) {
		if now.Epoch == session.Epoch {
			conn, err = tunnel.Dial(ctx, worker, tunnel.Port{SessionRef: now, Number: port})
		}
		return err
	})
	if err == nil && conn == nil {
		err = ErrNoSession
	}
	return conn, missing(err, ErrNoSession)
}
