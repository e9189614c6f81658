package sandbox

import (
	"cmp"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/jobs"
)

// Limits on a sandbox's services.
const (
	maxServices  = 8
	maxArguments = 64
	maxVariables = 64
	maxPorts     = 32
	maxAliases   = 16
	maxPaths     = 16
	maxRetries   = 100
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func (d *Definition) validateNetwork() error {
	pool, err := d.Network.pool()
	open := d.NetworkPolicy == jobs.NetworkUnrestricted
	return cmp.Or(
		oneOf("network_policy", d.NetworkPolicy, jobs.NetworkPolicies()),
		demand(open || valueOr(d.Network.Internal, true), "network.internal", "false gives jobs a way out, so it needs network_policy: unrestricted"),
		demand(open || d.Network.Name == "", "network.name", "needs network_policy: unrestricted"),
		demand(d.Network.Name == "" || len(d.Services) == 0, "network.name", "cannot be used with services, which need a private network"),
		demand(err == nil && pool.Addr().Is4() && pool.Bits() >= 8 && pool.Bits() <= engine.SubnetBits,
			"network.subnet_pool", "must be an IPv4 range from a /8 to a /%d, like 10.213.0.0/16", engine.SubnetBits),
	)
}

func (n Network) pool() (netip.Prefix, error) {
	pool, err := netip.ParsePrefix(cmp.Or(n.SubnetPool, "10.213.0.0/16"))
	return pool.Masked(), err
}

func (d *Definition) validateEgress() error {
	if d.NetworkPolicy != jobs.NetworkAllowlist {
		const reason = "needs network_policy: allowlist"
		return cmp.Or(
			demand(len(d.AllowedHosts) == 0, "allowed_hosts", reason),
			demand(len(d.Credentials) == 0, "credentials", reason),
			demand(d.Proxy == Proxy{}, "proxy", reason),
		)
	}
	rules, err := d.egressRules()
	return cmp.Or(
		err,
		demand(len(rules) > 0, "allowed_hosts", "list at least one host, or use network_policy: none"),
		demand(d.networkMode() != "host" && !strings.HasPrefix(d.networkMode(), "container:"), "docker_options",
			"under allowlist the proxy is on the container's own loopback, so NetworkMode cannot share another's: "+
				"remove it, or use network_policy: unrestricted"),
		validImage("proxy.image", d.Proxy.Image),
		each("credentials", d.Credentials, func(key string, credential Credential) error {
			host, err := egress.ParseHost(credential.Host)
			return cmp.Or(
				validVariableName(key+".env", credential.Env), atKey(key+".host", err),
				demand(slices.ContainsFunc(rules, func(rule egress.Rule) bool { return rule.Covers(host) }),
					key+".host", "%q is not in allowed_hosts", host),
			)
		}),
	)
}

// networkMode is the network that docker_options picks, if any. The engine reads names in any case.
func (d *Definition) networkMode() string {
	for name, value := range d.DockerOptions {
		if mode, _ := value.(string); strings.EqualFold(name, "NetworkMode") {
			return mode
		}
	}
	return ""
}

func (d *Definition) egressRules() (rules []egress.Rule, err error) {
	err = each("allowed_hosts", d.AllowedHosts, func(key, text string) error {
		rule, err := egress.ParseRule(text)
		rules = append(rules, rule)
		return atKey(key, err)
	})
	return rules, err
}

func (d *Definition) validateServices() error {
	taken := map[string]bool{"localhost": true, supervisor.Hostname: true}
	unique := func(key, name string) error {
		defer func() { taken[name] = true }()
		return cmp.Or(
			demand(dnsLabel.MatchString(name), key, "%.80q is not a DNS label: use up to 63 lowercase letters, digits and inner hyphens", name),
			demand(!taken[name], key, "the name %q is taken", name),
		)
	}
	return cmp.Or(
		atMost("services", len(d.Services), maxServices),
		each("services", d.Services, func(key string, service Service) error {
			return cmp.Or(
				unique(key+".name", service.Name),
				atMost(key+".aliases", len(service.Aliases), maxAliases), each(key+".aliases", service.Aliases, unique),
				service.validate(key), d.validUser(key+".user", service.User),
			)
		}),
	)
}

func (s *Service) validate(key string) error {
	return cmp.Or(
		validSource(key+".", s.Image, s.DockerPath),
		validCommand(key+".command", s.Command),
		atMost(key+".environment", len(s.Environment), maxVariables), validVariables(key+".environment", s.Environment),
		atMost(key+".ports", len(s.Ports), maxPorts),
		each(key+".ports", s.Ports, func(key string, port int) error {
			return demand(port >= 1 && port <= 65535, key, "%d is not a port from 1 to 65535", port)
		}),
		validBudget(key+".budget", s.Budget),
		atMost(key+".writable_paths", len(s.WritablePaths), maxPaths),
		each(key+".writable_paths", s.WritablePaths, func(key, folder string) error {
			return cmp.Or(validPlace(key, folder), demand(path.IsAbs(folder) && path.Clean(folder) != "/", key, "must be an absolute path below /"))
		}),
		s.Readiness.validate(key+".readiness"),
	)
}

func (r *Readiness) validate(key string) error {
	if r == nil {
		return nil
	}
	retries := valueOr(r.Retries, 1)
	return cmp.Or(
		demand(len(r.Command) > 0, key+".command", "is required"), validCommand(key+".command", r.Command),
		positive(key+".interval_seconds", valueOr(r.IntervalSeconds, 1)),
		positive(key+".timeout_seconds", valueOr(r.TimeoutSeconds, 1)),
		demand(retries >= 1 && retries <= maxRetries, key+".retries", "must be from 1 to %d", maxRetries),
		atKey(key+".start_period_seconds", r.StartPeriodSeconds.Validate()),
	)
}

func validCommand(key string, command []string) error {
	return cmp.Or(atMost(key, len(command), maxArguments), each(key, command, validString))
}
