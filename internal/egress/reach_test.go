package egress

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The addresses in this file are only ever text: paper stands in for the network, and opens no socket.

// paper records what a policy resolves and dials. Each lookup of a name takes the next answer.
type paper struct {
	answers         [][]string
	resolved, dials []string
}

// ownAddress is a public address of the worker's.
const ownAddress = "9.9.9.9"

func (n *paper) under(policy *Policy) *Policy {
	policy.network = network{
		resolve: func(_ context.Context, _, host string) (addresses []netip.Addr, _ error) {
			if address, err := netip.ParseAddr(host); err == nil {
				return []netip.Addr{address}, nil
			}
			n.resolved = append(n.resolved, host)
			for _, text := range n.answers[len(n.resolved)-1] {
				addresses = append(addresses, netip.MustParseAddr(text))
			}
			return addresses, nil
		},
		dial: func(_ context.Context, _, address string) (net.Conn, error) {
			n.dials = append(n.dials, address)
			return nil, errors.New("only on paper")
		},
		own: func() ([]net.Addr, error) {
			return []net.Addr{&net.IPNet{IP: net.ParseIP(ownAddress), Mask: net.CIDRMask(24, 32)}}, nil
		},
	}
	return policy
}

func allowing(t testing.TB, entries ...string) *Policy {
	policy, err := NewPolicy(mustParse(t, entries...), nil, nil)
	require.NoError(t, err)
	return policy
}

// status is the proxy's answer to a request, or zero if it gives none.
func status(proxy *Proxy, request string) int {
	ours, theirs := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		proxy.Serve(newTestConn(theirs))
	}()
	defer func() { <-served }()
	defer ours.Close()
	go func() { _, _ = io.WriteString(ours, request+"\r\n\r\n") }()
	reply, err := http.ReadResponse(bufio.NewReader(ours), nil)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func connect(proxy *Proxy, hostPort string) int {
	return status(proxy, "CONNECT "+hostPort+" HTTP/1.1")
}

func TestOnlyListedHostsAndPortsAreResolvedOrDialled(t *testing.T) {
	world := &paper{answers: [][]string{{"8.8.8.8"}, {"8.8.4.4"}}}
	proxy := world.under(allowing(t, "api.example.com:443", "*.example.org", "10.1.0.0/24:5432")).NewProxy("")
	for _, to := range []string{
		"api.example.com:80", "x.api.example.com:443", "api.example.com.example.net:443", "example.org:443",
		"badexample.org:443", "*.example.org:443", "a..example.org:443", "é.example.org:443",
		"10.1.0.7:443", "10.1.1.7:5432", "167837703:5432", "8.8.8.8:443", "[::ffff:10.1.1.7]:5432",
	} {
		assert.Equal(t, http.StatusForbidden, connect(proxy, to), to)
	}
	for _, to := range []string{"a\x00.example.org:443", "a b.example.org:443"} {
		assert.Equal(t, http.StatusBadRequest, connect(proxy, to), to)
	}
	assert.Empty(t, slices.Concat(world.resolved, world.dials))

	for _, to := range []string{"API.example.com.:443", "a.b.example.org:80", "[::ffff:10.1.0.7]:5432"} {
		assert.Equal(t, http.StatusBadGateway, connect(proxy, to), to)
	}
	assert.Equal(t, []string{"8.8.8.8:443", "8.8.4.4:80", "10.1.0.7:5432"}, world.dials)
}

func TestNothingOfTheWorkersIsReachedUnlessItIsListed(t *testing.T) {
	for _, address := range []string{
		"127.0.0.1", "0.0.0.0", "10.1.0.7", "172.17.0.1", "192.168.1.1", "169.254.0.1", "100.64.0.1", "224.0.0.1",
		"255.255.255.255", "192.0.0.192", "168.63.129.16", "::", "::1", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1",
		"ff02::1", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", ownAddress, "::ffff:" + ownAddress,
	} {
		literal := net.JoinHostPort(strings.Replace(address, "%", "%25", 1), "443")
		for _, policy := range []*Policy{allowing(t, "api.example.com", "10.1.0.0/24:5432"), Public()} {
			world := &paper{answers: [][]string{{address}}}
			proxy := world.under(policy).NewProxy("")
			// A session's own list is no operator's.
			proxy.Narrow(mustParse(t, "api.example.com", "0.0.0.0/0", "::/0"))
			assert.Equal(t, http.StatusForbidden, connect(proxy, "api.example.com:443"), address)
			assert.Equal(t, http.StatusForbidden, connect(proxy, literal), address)
			assert.Empty(t, world.dials, address)
		}
	}
}

func TestARangeOfAllAddressesLeavesOutTheWorkersLoopback(t *testing.T) {
	world := &paper{}
	proxy := world.under(allowing(t, "0.0.0.0/0:6379", "[::/0]:6379", "127.0.0.1:8000")).NewProxy("")
	for _, to := range []string{"127.0.0.1:6379", "0.0.0.0:6379", "[::1]:6379", "[::]:6379", "10.0.0.1:6379", "127.0.0.1:8000"} {
		connect(proxy, to)
	}
	assert.Equal(t, []string{"10.0.0.1:6379", "127.0.0.1:8000"}, world.dials)
}

func TestOnlyTheAddressesThatWereCheckedAreDialled(t *testing.T) {
	world := &paper{answers: [][]string{{"10.1.0.7", "10.2.0.7", "8.8.8.8", "2600::1", "64:ff9b::808:808"}, {"127.0.0.1"}}}
	proxy := world.under(allowing(t, "db.example.com:5432", "10.1.0.0/24:5432")).NewProxy("")
	assert.Equal(t, http.StatusBadGateway, connect(proxy, "db.example.com:5432"))
	assert.Equal(t, http.StatusForbidden, connect(proxy, "db.example.com:5432"), "the name now leads elsewhere")
	assert.Equal(t, []string{"10.1.0.7:5432", "8.8.8.8:5432", "[2600::1]:5432", "[64:ff9b::808:808]:5432"}, world.dials)
}

func TestAShortageOfTheWorkersIsToldFromAHostsFailure(t *testing.T) {
	policy := (&paper{}).under(allowing(t, "8.8.8.8"))
	proxy := policy.NewProxy("")
	assert.Equal(t, http.StatusBadGateway, connect(proxy, "8.8.8.8:80"))
	require.NoError(t, proxy.Shortage())

	policy.network.own = func() ([]net.Addr, error) { return nil, &net.OpError{Err: syscall.EMFILE} }
	assert.Equal(t, http.StatusBadGateway, connect(proxy, "8.8.8.8:80"))
	require.ErrorIs(t, proxy.Shortage(), syscall.EMFILE)
	require.NoError(t, proxy.Shortage())
	assert.Empty(t, proxy.Denials())
}

func TestASessionMayListOnlyWhatItsSandboxAllows(t *testing.T) {
	policy := allowing(t, "api.example.com:443", "*.example.org", "10.1.0.0/24:5432")
	for entry, within := range map[string]bool{
		"api.example.com:443": true, "api.example.com": true, "*.example.org": true, "*.a.example.org:80": true,
		"10.1.0.128/25:5432": true, "api.example.com:22": false, "*.example.com:443": false, "example.org": false,
		"10.1.0.0/23:5432": false, "8.8.8.8": false,
	} {
		assert.Equal(t, within, policy.Admits(mustParse(t, entry)[0]) == nil, entry)
	}
	for entry, within := range map[string]bool{"*.com": true, "0.0.0.0/0": true, "127.0.0.1:6379": false, "10.0.0.0/8": false} {
		assert.Equal(t, within, Public().Admits(mustParse(t, entry)[0]) == nil, entry)
	}

	world := &paper{}
	proxy := world.under(policy).NewProxy("")
	proxy.Narrow(mustParse(t, "api.example.com", "8.8.8.8")) // as if the sandbox's list had shrunk since
	for _, to := range []string{"api.example.com:80", "8.8.8.8:443", "a.example.org:443"} {
		assert.Equal(t, http.StatusForbidden, connect(proxy, to), to)
	}
}

func TestASecretIsBlankedWhereverTheStreamIsCut(t *testing.T) {
	const text = "sesecret-1 secret-1secret-"
	for size := 1; size <= len(text); size++ {
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(text), size) {
			pieces = append(pieces, strings.NewReader(string(piece)))
		}
		masked, err := io.ReadAll(&mask{source: iotest.DataErrReader(io.MultiReader(pieces...)), secrets: []string{"secret-1"}})
		require.NoError(t, err)
		assert.Equal(t, "se******** ********secret-", string(masked))
	}
}

func FuzzNoRequestLeadsToAnUnlistedHost(f *testing.F) {
	f.Add("GET http://a.example.com:80/p?q=1 HTTP/1.1\r\nHost: b.example.com\r\nAuthorization: Basic UExBQ0U=")
	f.Add("CONNECT user@[::ffff:8.8.8.8]:80 HTTP/1.1")
	f.Fuzz(func(t *testing.T, request string) {
		world := &paper{answers: [][]string{{"8.8.8.8"}}}
		proxy := world.under(allowing(t, "a.example.com:80")).NewProxy("")
		ours, theirs := net.Pipe()
		_ = ours.Close()
		proxy.Serve(newTestConn(&readingFrom{theirs, strings.NewReader(request + "\r\n\r\n")}))
		assert.Subset(t, []string{"a.example.com"}, world.resolved)
		assert.Subset(t, []string{"8.8.8.8:80"}, world.dials)
	})
}
