package engine

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
)

// TrustBundle is the file from which jobs take root certificates, if [egress.Policy.NeedsTrust]. The engine
// makes it of the first of [ImageRoots] and [egress.Policy.Trust], where only root can change it.
const TrustBundle = "/etc/sandq/ca.pem"

// ImageRoots are the usual paths of an image's CA bundle, which is still needed for hosts that the
// proxy does not intercept.
var ImageRoots = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
}

var proxyAddress = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), wire.ProxyPort)

// NetworkOf is the network of the request's container. Under allowlist it has no more routes than under none.
func (s *Spec) NetworkOf(r Request) Network {
	switch {
	case r.Compiler:
		return Network{Policy: jobs.NetworkNone}
	case r.Pod.Beside != "":
		shared := s.NetworkOf(Request{NoRoute: r.NoRoute})
		shared.Name = "container:" + r.Pod.Beside
		return shared
	case r.NoRoute && s.Network.Policy == jobs.NetworkUnrestricted:
		return Network{Policy: jobs.NetworkAllowlist, Internal: true, SubnetPool: s.Network.SubnetPool}
	}
	return s.Network
}

// ProxyEnv is the variables that lead the request's jobs to the proxy, if they have one. They reach their
// services and the direct hosts without it.
func (s *Spec) ProxyEnv(r Request, policy *egress.Policy, direct ...string) []string {
	if s.NetworkOf(r).Policy != jobs.NetworkAllowlist {
		return nil
	}
	direct = slices.Concat([]string{supervisor.Hostname}, direct, strings.Fields(r.Pod.Hosts))
	for _, service := range s.Services {
		direct = slices.Concat(direct, []string{service.Name}, service.Aliases)
	}
	return policy.Env(proxyAddress, direct, TrustBundle)
}

// supervisorConfig makes the supervisor listen for the proxy, if the container has one.
func (p *Parts) supervisorConfig() supervisor.Config {
	config := p.Supervisor
	if p.Network == jobs.NetworkAllowlist && p.Request.Pod.Beside == "" {
		for _, variable := range p.Egress.Env(proxyAddress, nil, TrustBundle) {
			name, _, _ := strings.Cut(variable, "=")
			config.ProxyVariables = append(config.ProxyVariables, name)
		}
	}
	return config
}

// serveProxy serves the connections that a link brings, until it ends.
func (c *Container) serveProxy(l *link) {
	select {
	case <-c.ruled:
	case <-c.life.Done():
		return
	}
	for {
		client, err := l.conn.Accept()
		if err != nil {
			return
		}
		c.background.Go(func() { c.proxy.Serve(client) })
	}
}

// Denials lists what the egress proxy has refused since the last call.
func (c *Container) Denials() []jobs.Denial {
	if c.proxy == nil {
		return nil
	}
	return c.proxy.Denials()
}

// ProxyShortage is [egress.Proxy.Shortage].
func (c *Container) ProxyShortage() error {
	if c.proxy == nil {
		return nil
	}
	return c.proxy.Shortage()
}

// SetNetwork allows only what both the rules and the sandbox do, and resets all other connections. Nil
// means all that the sandbox allows. It does not block. It returns a [*jobs.FieldError], and changes
// nothing, if it cannot enforce the rules in this container.
//
// The connections of a resumed container wait for the first call of SetNetwork, Run or Call.
func (c *Container) SetNetwork(network *jobs.Network) error {
	narrows := network != nil && network.Policy != jobs.NetworkUnrestricted
	switch {
	case narrows && c.parts.Network == jobs.NetworkUnrestricted:
		return &jobs.FieldError{Field: "policy", Reason: "a session that started unrestricted stays so: " +
			"create one with the policy none or allowlist, which can change while it runs"}
	case !narrows && c.parts.Request.NoRoute:
		return &jobs.FieldError{Field: "policy", Reason: "a session that started with rules of its own " +
			"has no route, so it cannot become unrestricted: list its hosts, or create another"}
	case c.proxy == nil:
	case narrows:
		rules, err := egress.ParseRules(network.AllowedHosts)
		if err != nil {
			return err
		}
		c.proxy.Narrow(rules)
	default:
		c.proxy.Widen()
	}
	c.beginServing()
	return nil
}

// DialPort connects to a port on the container's loopback, under any network policy.
func (c *Container) DialPort(ctx context.Context, port int) (*supervisor.Tunnel, error) {
	return overLink(ctx, c, func(conn *supervisor.Conn) (*supervisor.Tunnel, error) { return conn.Dial(ctx, port) })
}

// Ports lists, in order, the TCP ports that listen on the container's loopback.
func (c *Container) Ports(ctx context.Context) ([]int, error) {
	return overLink(ctx, c, func(conn *supervisor.Conn) ([]int, error) { return conn.Ports(ctx) })
}

// overLink asks the supervisor something, and says what became of the container if the link ends meanwhile.
func overLink[T any](ctx context.Context, c *Container, ask func(*supervisor.Conn) (T, error)) (answer T, _ error) {
	l, err := c.awaitLink(ctx)
	if err != nil {
		return answer, err
	}
	answer, err = ask(l.conn)
	if errors.Is(err, ErrGone) {
		err = c.explainCut(l)
	}
	return answer, err
}
