package methods

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

// The methods about a session's network. Package tunnel has those that carry a connection.
var (
	// Network gives the rules that are in force.
	Network = fleet.Method[fleet.SessionRef, jobs.Network]{Name: "network"}
	// SetNetwork replaces a session's rules, and then answers like Network.
	SetNetwork = fleet.Method[SessionNetwork, jobs.Network]{Name: "set_network"}
	// Ports lists the TCP ports on which something listens.
	Ports = fleet.Method[fleet.SessionRef, []int]{Name: "ports"}
)

// SessionNetwork is a session, and rules for it.
type SessionNetwork struct {
	fleet.SessionRef
	// Rules are nil for those of its sandbox.
	Rules *jobs.Network `json:"rules"`
}

func (h host) addNetwork(table fleet.Table) {
	Network.Handle(table, h.network)
	SetNetwork.Handle(table, func(ctx context.Context, request SessionNetwork) (jobs.Network, error) {
		if err := h.find(request.SessionRef); err != nil {
			return jobs.Network{}, err
		}
		if err := h.pool.SetNetwork(ctx, request.Key, request.Rules); err != nil {
			return jobs.Network{}, ForCaller(err)
		}
		return h.network(ctx, request.SessionRef)
	})
	Ports.Handle(table, func(ctx context.Context, session fleet.SessionRef) ([]int, error) {
		container, err := h.visit(session)
		if err != nil {
			return nil, err
		}
		ports, err := container.Ports(ctx)
		return ports, portError(err)
	})
	tunnel.Serve(table, h.dial)
}

func (h host) network(_ context.Context, session fleet.SessionRef) (jobs.Network, error) {
	if err := h.find(session); err != nil {
		return jobs.Network{}, err
	}
	rules, err := h.pool.Network(session.Key)
	return rules, ForCaller(err)
}

func (h host) dial(ctx context.Context, port tunnel.Port) (tunnel.Stream, error) {
	container, err := h.visit(port.SessionRef)
	if err != nil {
		return nil, err
	}
	conn, err := container.DialPort(ctx, port.Number)
	if err != nil {
		return nil, portError(err)
	}
	return usedConn{conn, func() { _, _ = h.visit(port.SessionRef) }}, nil
}

func portError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sandbox.ErrPortClosed):
		return fleet.ErrPortClosed
	case errors.Is(err, sandbox.ErrTooManyConnections):
		return fleet.NoRoom(err.Error())
	}
	return fmt.Errorf("%w: %w", fleet.ErrLost, err)
}

// usedConn keeps its session from going idle while bytes move.
type usedConn struct {
	tunnel.Stream
	use func()
}

func (c usedConn) Read(into []byte) (int, error) {
	defer c.use()
	return c.Stream.Read(into)
}

func (c usedConn) Write(data []byte) (int, error) {
	c.use()
	return c.Stream.Write(data)
}

// find is visit for a request that a paused or saved session can answer too.
func (h host) find(session fleet.SessionRef) error {
	_, err := h.visit(session)
	if errors.Is(err, fleet.ErrPaused) || errors.Is(err, fleet.ErrDormant) {
		return nil
	}
	return err
}
