package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

const connectTimeout = 10 * time.Second

// refusal is why a destination is not allowed.
type refusal string

func (r refusal) Error() string { return string(r) }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

const (
	notListed      refusal = "not in allowed_hosts"
	noLongerListed refusal = "closed, since it is no longer in allowed_hosts"
	privateAddress refusal = "resolves to a private address that is not in allowed_hosts"
)

var (
	nat64         = netip.MustParsePrefix("64:ff9b::/96")
	globalUnicast = netip.MustParsePrefix("2000::/3")
	// special are the ranges that are not public, beyond those that package netip knows. The last is a
	// cloud's agent on the host.
	special = []string{
		"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "198.18.0.0/15", "198.51.100.0/24",
		"203.0.113.0/24", "240.0.0.0/4", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20", "168.63.129.16/32",
	}
)

func isPublic(address netip.Addr) bool {
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	inRange := func(text string) bool { return netip.MustParsePrefix(text).Contains(address) }
	return address.IsGlobalUnicast() && !address.IsPrivate() && (address.Is4() || globalUnicast.Contains(address)) &&
		!slices.ContainsFunc(special, inRange)
}

// network is all that the proxy asks of the worker's network. It never uses a proxy of the worker's own.
type network struct {
	resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	own     func() ([]net.Addr, error)
}

var realNetwork = network{
	net.DefaultResolver.LookupNetIP, (&net.Dialer{Timeout: connectTimeout}).DialContext, net.InterfaceAddrs,
}

// Admits returns why a session may not list the rule, or nil. A rule with no port needs only one of its two.
func (p *Policy) Admits(rule Rule) error {
	if !p.public && !slices.ContainsFunc(p.rules, func(own Rule) bool { return own.includes(rule) }) {
		return errors.New("is not within the sandbox's allowed_hosts")
	}
	if p.public && rule.Range.Bits() >= 8 && !isPublic(rule.Range.Addr()) {
		return errors.New("is a private address, which only a sandbox's own allowed_hosts can list")
	}
	return nil
}

// allows is asked before DNS, so that other names never reach a resolver.
func (p *Policy) allows(to destination) bool { return to.valid() && (p.public || to.listedIn(p.rules)) }

// connect resolves the host once and connects to the addresses that it checked, which prevents DNS rebinding.
func (p *Policy) connect(ctx context.Context, to destination) (net.Conn, error) {
	own, err := p.network.own() // first, since it shows a shortage that the resolver would hide
	if err != nil {
		return nil, err
	}
	resolved, err := p.network.resolve(ctx, "ip", to.host)
	if err != nil {
		return nil, errors.New("the name could not be resolved") // the cause would name the worker's resolver
	}
	usable := p.usable(resolved, own, to.port)
	if len(usable) == 0 {
		return nil, privateAddress
	}
	var failures []error
	for _, address := range usable {
		conn, err := p.network.dial(ctx, "tcp", netip.AddrPortFrom(address, to.port).String())
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

// isShortage reports whether the worker, not the host, is why a connection failed.
func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS)
}

// usable keeps the addresses that the sandbox lists, and the public ones that are not the worker's.
func (p *Policy) usable(resolved []netip.Addr, own []net.Addr, port uint16) (kept []netip.Addr) {
	for _, address := range resolved {
		address = address.Unmap()
		isOwn := slices.ContainsFunc(own, func(listed net.Addr) bool {
			prefix, _ := netip.ParsePrefix(listed.String())
			return prefix.Addr() == address
		})
		if (isPublic(address) && !isOwn) || p.listsAddress(address, port) {
			kept = append(kept, address)
		}
	}
	return kept
}

// listsAddress does not take a range such as 0.0.0.0/0 to mean the worker's loopback, to which the
// unspecified address leads too.
func (p *Policy) listsAddress(address netip.Addr, port uint16) bool {
	return !address.IsUnspecified() && slices.ContainsFunc(p.rules, func(rule Rule) bool {
		meant := !address.IsLoopback() || rule.Range.Addr().IsLoopback()
		return meant && rule.Range.Contains(address) && slices.Contains(rule.Ports, int(port))
	})
}
