// Package egress is the outbound proxy of containers under the allowlist policy. It runs in the worker, and
// serves the connections that each container's supervisor brings.
package egress

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/jobs"
)

const longestName = 253

// AnyName is the entry that allows every host name, but no address.
const AnyName = "*.*"

// Rule is one entry of allowed_hosts. Exactly one of Name and Range is set.
type Rule struct {
	// Name is a lowercase host name; "*.example.com" covers names below example.com.
	Name  string       `json:"name,omitzero"`
	Range netip.Prefix `json:"range,omitzero"`
	Ports []int        `json:"ports"`
}

// hostName wants a letter at the start of the last label, because resolvers
// read "2130706433" and "0x7f.1" as addresses.
var hostName = regexp.MustCompile(`^(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}$`)

// ParseRule reads a name, an address or a range, with an optional port. With
// no port it allows 80 and 443.
func ParseRule(text string) (Rule, error) {
	host, rule := strings.ToLower(strings.TrimSpace(text)), Rule{Ports: []int{80, 443}}
	if strings.Contains(host, "://") {
		return rule, fmt.Errorf("%.80q is a URL: write a host and port, like api.example.com:443", text)
	}
	if at := strings.LastIndex(host, ":"); at >= 0 && (strings.Count(host, ":") == 1 || strings.HasSuffix(host[:at], "]")) {
		port, err := strconv.ParseUint(host[at+1:], 10, 16)
		if err != nil || port == 0 {
			return rule, fmt.Errorf("%.80q needs a port from 1 to 65535", text)
		}
		host, rule.Ports = host[:at], []int{int(port)}
	}
	bare := strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")
	if address, err := netip.ParseAddr(bare); err == nil && address.Zone() == "" {
		rule.Range = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
		return rule, nil
	}
	if prefix, err := netip.ParsePrefix(bare); err == nil {
		rule.Range = prefix.Masked()
		return rule, nil
	}
	rule.Name = strings.TrimSuffix(host, ".")
	if rule.Name != AnyName && (len(rule.Name) > longestName || !hostName.MatchString(rule.Name)) {
		return rule, fmt.Errorf("%.80q is not a host: write one like api.example.com:443, *.example.com or 10.0.0.0/24:5432", text)
	}
	return rule, nil
}

// ParseRules reads allowed_hosts. It returns the rules before a bad one, and a [*jobs.FieldError] for that.
func ParseRules(entries []string) (rules []Rule, _ error) {
	for i, entry := range entries {
		rule, err := ParseRule(entry)
		if err != nil {
			return rules, &jobs.FieldError{Field: fmt.Sprintf("allowed_hosts[%d]", i), Reason: err.Error()}
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// ParseHost reads one name or address, with no port, and returns it
// spelt as the proxy spells it.
func ParseHost(text string) (string, error) {
	rule, err := ParseRule(text)
	switch {
	case err != nil:
		return "", err
	case len(rule.Ports) == 1:
		return "", fmt.Errorf("%.80q has a port: name the host alone, and its ports in allowed_hosts", text)
	case rule.Range.IsSingleIP():
		return rule.Range.Addr().String(), nil
	case rule.Name == "" || rule.Name[0] == '*':
		return "", fmt.Errorf("%.80q covers many hosts: name one", text)
	}
	return rule.Name, nil
}

// Covers reports whether the rule allows a host from [ParseHost] on some port.
func (r Rule) Covers(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return r.Range.Contains(address)
	}
	suffix, wild := strings.CutPrefix(r.Name, "*")
	return host == r.Name || r.Name == AnyName || (wild && strings.HasSuffix(host, suffix))
}

// includes reports whether the rule allows all the hosts of another, on one of that rule's ports at least.
func (r Rule) includes(other Rule) bool {
	if !slices.ContainsFunc(other.Ports, func(port int) bool { return slices.Contains(r.Ports, port) }) {
		return false
	}
	if other.Name != "" {
		return r.Covers(other.Name)
	}
	return r.Range.Contains(other.Range.Addr()) && r.Range.Bits() <= other.Range.Bits()
}
