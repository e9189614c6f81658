package task

import (
	"context"
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// network gives a session as much of each phase's network as its sandbox allows.
type network struct {
	sandbox jobs.NetworkPolicy
	// alwaysPublic means that no phase needs rules, and offline that every phase has no network.
	alwaysPublic, offline bool

	current networkSettings
	// narrowed means that the current phase asked for more than it has.
	narrowed bool
	// unrouted counts the tries to go out that earlier phases made.
	unrouted int64
}

func newNetwork(sandbox jobs.NetworkPolicy, phases []networkSettings, offline bool) network {
	restricts := func(phase networkSettings) bool { return phase.Mode != public }
	return network{sandbox: sandbox, offline: offline, alwaysPublic: !slices.ContainsFunc(phases, restricts)}
}

var refusedHost = regexp.MustCompile(`allowed_hosts\[(\d+)\]$`)

// enter calls apply with a phase's rules, and again without each host that the sandbox refuses.
func (n *network) enter(phase networkSettings, apply func(*jobs.Network) error) error {
	n.current = phase
	var rules *jobs.Network
	rules, n.narrowed = n.rules(phase)
	for {
		err := apply(rules)
		refusal, refused := errors.AsType[*jobs.FieldError](err)
		if !refused || rules == nil || !refusedHost.MatchString(refusal.Field) {
			return err
		}
		at, _ := strconv.Atoi(refusedHost.FindStringSubmatch(refusal.Field)[1])
		if at >= len(rules.AllowedHosts) {
			return err
		}
		rules, n.narrowed = listOf(slices.Delete(slices.Clone(rules.AllowedHosts), at, at+1)), true
	}
}

// rules are nil for all that the sandbox allows.
func (n *network) rules(phase networkSettings) (_ *jobs.Network, narrowed bool) {
	closed := n.offline || phase.Mode == noNetwork || (phase.Mode == allowlist && len(phase.Hosts) == 0)
	switch {
	case n.sandbox == jobs.NetworkNone:
		return nil, !closed
	case closed:
		return listOf(nil), false
	case phase.Mode == allowlist:
		return listOf(phase.Hosts), false
	case n.sandbox == jobs.NetworkAllowlist:
		return nil, true
	case n.alwaysPublic:
		return nil, false
	default: // a session that has a route cannot lose it, so this one reaches the web through the proxy
		return listOf([]string{egress.AnyName, "0.0.0.0/0"}), true
	}
}

func listOf(hosts []string) *jobs.Network {
	if len(hosts) == 0 {
		return &jobs.Network{Policy: jobs.NetworkNone}
	}
	return &jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: hosts}
}

// enterPhase changes the session's network, if the phase has another.
func (e *environment) enterPhase(ctx context.Context, phase networkSettings) error {
	phase = phase.or(e.settings.networkSettings)
	if phase.Mode == e.network.current.Mode && slices.Equal(phase.Hosts, e.network.current.Hosts) {
		return nil
	}
	if err := e.audit(ctx); err != nil {
		return err
	}
	return e.network.enter(phase, func(rules *jobs.Network) error {
		_, err := e.attempt.Backend.SetNetwork(ctx, service.Caller{}, e.session.ScopeKey(), rules)
		return err
	})
}

// auditNetwork notes a try to go out that the phase allows, or may allow, and that failed here.
func (e *environment) auditNetwork(ctx context.Context, denials []jobs.Denial) error {
	n, a := &e.network, e.attempt
	unrouted, err := e.Files(root).Unrouted(ctx)
	if err != nil {
		return err
	}
	wentRound := unrouted > n.unrouted
	n.unrouted = unrouted
	if n.offline {
		return nil
	}
	listed, _ := egress.ParseRules(n.current.Hosts) // they were checked with the settings
	for _, denial := range denials {
		host, _, _ := net.SplitHostPort(denial.Host)
		isListed := slices.ContainsFunc(listed, func(rule egress.Rule) bool { return rule.Covers(host) })
		if isListed || (n.narrowed && n.current.Mode == public) {
			a.doubtNetwork("it", denial.Host)
			return nil
		}
	}
	// A program that ignores the proxy reaches no host, even one that is listed.
	if wentRound && (n.narrowed || len(listed) > 0) {
		a.doubtNetwork("it", "the network")
	}
	return nil
}

func (a *attempt) doubtNetwork(who, host string) {
	a.doubt("%s tried to reach %s, which the task allows and sandbox %q does not; --offline scores it anyway",
		who, host, a.policy.Sandbox)
}
