package jobs

import (
	"errors"
	"fmt"
)

// The bounds of a session's own list, which is stored with it.
const maxAllowedHosts, maxAllowedHostBytes = 256, 300

// Network is what one session may reach. It is never wider than what its sandbox allows.
type Network struct {
	Policy NetworkPolicy `json:"policy"`
	// AllowedHosts are written as a sandbox's are, and need the policy allowlist.
	AllowedHosts []string `json:"allowed_hosts,omitempty"`
}

// Validate returns a [*FieldError] for rules of the wrong shape. The worker checks the hosts.
func (n *Network) Validate() error {
	listed := len(n.AllowedHosts)
	switch {
	case n.Policy == "":
		return invalid("policy", "is required: none, allowlist or unrestricted")
	case n.Policy == NetworkAllowlist && listed == 0:
		return invalid("allowed_hosts", "list at least one host, or use the policy none")
	case n.Policy != NetworkAllowlist && listed > 0:
		return invalid("allowed_hosts", "needs the policy allowlist")
	case listed > maxAllowedHosts:
		return invalid("allowed_hosts", "has %d entries; the limit is %d", listed, maxAllowedHosts)
	}
	for i, entry := range n.AllowedHosts {
		if err := fits(fmt.Sprintf("allowed_hosts[%d]", i), len(entry), maxAllowedHostBytes); err != nil {
			return err
		}
	}
	return oneOf("policy", n.Policy, NetworkPolicies())
}

// InLease makes a [*FieldError] about a [Network] name its place in a job.
func InLease(err error) error {
	if refusal, ok := errors.AsType[*FieldError](err); ok {
		return invalid("lease.network."+refusal.Field, "%s", refusal.Reason)
	}
	return err
}
