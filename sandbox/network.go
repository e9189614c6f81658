package sandbox

import (
	"fmt"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// Conn is a connection to a port of a [Container]. It is a [net.Conn] that also has CloseWrite.
type Conn = supervisor.Tunnel

var (
	// ErrPortClosed means that nothing in the container listens on the port.
	ErrPortClosed = supervisor.ErrPortClosed
	// ErrTooManyConnections means that the container has as many connections to its ports as it may.
	ErrTooManyConnections = supervisor.ErrTooManyConnections
	// ErrConnReset means that a [Conn] was broken off, by its peer or with the container's stream.
	ErrConnReset = supervisor.ErrConnReset
)

// CheckNetwork returns a [*jobs.FieldError] for a session's rules that are wider than the sandbox's,
// or that it could not enforce.
func (s *Sandbox) CheckNetwork(network *jobs.Network) error {
	if err := network.Validate(); err != nil {
		return err
	}
	own := s.def.NetworkPolicy
	refuse := func(field, format string, args ...any) error {
		return &jobs.FieldError{Field: field, Reason: fmt.Sprintf(format, args...)}
	}
	switch {
	case network.Policy != own && network.Policy != jobs.NetworkNone && own != jobs.NetworkUnrestricted:
		return refuse("policy", "%s is wider than the %s of sandbox %q", network.Policy, own, s.def.Name)
	case network.Policy != own && s.def.networkMode() != "":
		return refuse("policy", "cannot be enforced, since sandbox %q picks a network in docker_options", s.def.Name)
	case network.Policy != jobs.NetworkAllowlist:
		return nil
	}
	ceiling := egress.Public()
	if own == jobs.NetworkAllowlist {
		rules, _ := egress.ParseRules(s.def.AllowedHosts) // the definition is valid
		ceiling, _ = egress.NewPolicy(rules, nil, nil)
	}
	rules, err := egress.ParseRules(network.AllowedHosts)
	for i, rule := range rules {
		if err := ceiling.Admits(rule); err != nil {
			return refuse(fmt.Sprintf("allowed_hosts[%d]", i), "%.80q %v", network.AllowedHosts[i], err)
		}
	}
	return err
}
