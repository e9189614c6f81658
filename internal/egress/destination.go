package egress

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// destination is where a job asks to go. Its host is spelt as [ParseHost] spells it, if it is valid.
type destination struct {
	host string
	port uint16
}

func destinationOf(r *http.Request) (_ destination, ok bool) {
	host, port := strings.ToLower(r.URL.Hostname()), r.URL.Port()
	if r.Method != http.MethodConnect {
		if r.URL.Scheme != "http" {
			return destination{}, false
		}
		if port == "" {
			port = "80"
		}
	}
	if address, err := netip.ParseAddr(host); err == nil {
		host = address.Unmap().String()
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return destination{strings.TrimSuffix(host, "."), uint16(number)}, err == nil && host != ""
}

func (d destination) valid() bool {
	host, err := ParseHost(d.host)
	return err == nil && host == d.host
}

func (d destination) listedIn(rules []Rule) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool {
		return rule.Covers(d.host) && slices.Contains(rule.Ports, int(d.port))
	})
}

// String is short and printable, whatever the job sent.
func (d destination) String() string {
	host := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, d.host[:min(len(d.host), longestName)])
	return net.JoinHostPort(host, strconv.Itoa(int(d.port)))
}

// authority is the Host header of a request to it.
func (d destination) authority(usualPort int) string {
	return strings.TrimSuffix(d.String(), ":"+strconv.Itoa(usualPort))
}
