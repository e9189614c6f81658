package httpapi_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

const portToken = "Sandq-Port-Token"

// hostilePorts is a pool in whose sessions port 80 shows what it was sent, and sets the headers in its query.
type hostilePorts struct {
	*puppet
	address string
}

func newHostilePorts(t *testing.T) consumer.Pool {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ws" {
			if socket, err := websocket.Accept(w, r, nil); err == nil {
				defer func() { _ = socket.CloseNow() }()
				for kind, text, err := socket.Read(r.Context()); err == nil; kind, text, err = socket.Read(r.Context()) {
					_ = socket.Write(r.Context(), kind, append([]byte("re: "), text...))
				}
			}
			return
		}
		for name, values := range r.URL.Query() {
			w.Header()[name] = values
		}
		_, _ = fmt.Fprintln(w, "the session's", r.Host, r.RequestURI, r.Header)
	}))
	t.Cleanup(server.Close)
	return &hostilePorts{newPuppet(), server.Listener.Addr().String()}
}

func (p *hostilePorts) Methods(worker string) fleet.Table {
	table := p.puppet.Methods(worker)
	tunnel.Serve(table, func(_ context.Context, port tunnel.Port) (tunnel.Stream, error) {
		if port.Number != 80 {
			return nil, fleet.ErrPortClosed
		}
		conn, err := net.Dial("tcp", p.address)
		stream, _ := conn.(tunnel.Stream)
		return stream, err
	})
	return table
}

// link starts the session if need be.
func (s *testServer) link(t *testing.T, token, name string, port int) ports.Link {
	t.Helper()
	s.run(t, token, inSession(name, object{"code": "x"}))
	return decode[ports.Link](t, s.do(token, fmt.Sprintf("GET /v1/sessions/a/u/%s/ports/%d", name, port), nil), http.StatusOK)
}

func hostOf(link ports.Link) string {
	_, host, _ := strings.Cut(link.URL, "://")
	return host
}

// visit calls a link's host name, and follows no redirect.
func (s *testServer) visit(link ports.Link, path string, headers ...string) response {
	return sendWith(client.Transport.RoundTrip, s.request(s.t.Context(), "", "GET "+path, nil, append(headers, "Host", hostOf(link))...))
}

func TestAPortOpensOnlyToItsOwnToken(t *testing.T) {
	t.Parallel()
	first := serveQueue(t, newHostilePorts(t))
	link, otherPort, bobs := first.link(t, alice, "s", 80), first.link(t, alice, "s", 81), first.link(t, bob, "s", 80)
	s := serve(t, first.queue) // any server will do
	assert.Regexp(t, `^http://80-[0-9a-z]+\.localhost:\d+$`, link.URL)
	for _, headers := range [][]string{{portToken, link.Token}, {"Authorization", "Bearer " + alice}} {
		assert.Contains(t, s.visit(link, "/a?b;c", headers...).body, "the session's "+hostOf(link)+" /a?b;c")
	}
	assert.Equal(t, http.StatusBadGateway, s.visit(otherPort, "/", portToken, otherPort.Token).status)

	label, _, _ := strings.Cut(hostOf(link), ".")
	signedByBob := new(tokens.Set)
	require.NoError(t, signedByBob.Add(bob, tokens.Grant{Tenant: "bob"}))
	for _, refused := range []struct {
		status  int
		headers []string
	}{
		{401, nil}, {401, []string{portToken, otherPort.Token}}, {401, []string{portToken, bobs.Token}},
		{401, []string{"Cookie", "sandq-port-token=" + bobs.Token}},
		{404, []string{"Authorization", "Bearer " + bob}}, {404, []string{"Authorization", "Bearer " + operator}},
		{404, []string{portToken, signedByBob.Sign(bob, "port "+label)}},
	} {
		assert.Equal(t, refused.status, s.visit(link, "/", refused.headers...).status, refused.headers)
	}
	assert.Equal(t, http.StatusUnauthorized, s.visit(link, "/?sandq_port_token="+bobs.Token).status)
	refused(t, s.do(link.Token, "GET /v1/sessions", nil), http.StatusUnauthorized)

	require.Equal(t, http.StatusNoContent, s.do(alice, "DELETE "+session, nil).status)
	assert.Equal(t, http.StatusNotFound, s.visit(link, "/", portToken, link.Token).status)
	later := s.link(t, alice, "s", 80)
	assert.Equal(t, http.StatusNotFound, s.visit(link, "/", portToken, link.Token).status, "a link is for one life")
	assert.Equal(t, http.StatusUnauthorized, s.visit(later, "/", portToken, link.Token).status)
	assert.Equal(t, http.StatusOK, s.visit(later, "/", portToken, later.Token).status)
	assert.NotContains(t, s.log.String(), link.Token)
}

func TestAPortsPageGetsNoCredentialAndKeepsToItsName(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, newHostilePorts(t), func(config *httpapi.Config) { config.PortDomain = "ports.example" })
	link := s.link(t, alice, "s", 80)
	assert.Regexp(t, `^https://80-[0-9a-z]+\.ports\.example$`, link.URL)

	entered := s.visit(link, "//evil.example/?a=b&sandq_port_token="+link.Token)
	assert.Equal(t, "/evil.example/?a=b", entered.header.Get("Location"))
	cookie := "__Host-sandq-port-token=" + link.Token
	assert.Equal(t, cookie+"; Path=/; HttpOnly; Secure; SameSite=Lax", entered.header.Get("Set-Cookie"))
	assert.Equal(t, http.StatusUnauthorized, s.visit(link, "/", "Cookie", "sandq-port-token="+link.Token).status)

	arrival := s.visit(link, "/a?sandq_port_token="+link.Token, "Sec-Fetch-Site", "cross-site").header.Get("Location")
	assert.NotContains(t, arrival, link.Token)
	assert.Equal(t, "0; url=/a", s.visit(link, arrival, "Cookie", cookie).header.Get("Refresh"))
	assert.Equal(t, http.StatusUnauthorized, s.visit(link, arrival+"0", "Cookie", cookie).status)

	seen := s.visit(link, "/", "Cookie", `a={"b"}; `+cookie+"; c=d", "Authorization", "Basic own").body
	assert.Contains(t, seen, `Cookie:[a={"b"}; c=d]`)
	assert.Contains(t, seen, "Basic own")
	seen += s.visit(link, "/", portToken, link.Token, "Authorization", "Bearer "+alice, "X-Api-Key", "e2b_"+bob).body
	assert.NotRegexp(t, link.Token+"|secret", seen)

	for _, foreign := range [][]string{
		{"Origin", "https://81-x.ports.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "same-site"},
		{"Sec-Fetch-Site", "cross-site"}, {"Service-Worker", "script"},
	} {
		assert.Equal(t, http.StatusForbidden, s.visit(link, "/", append(foreign, "Cookie", cookie)...).status, foreign)
	}

	set := url.Values{
		"Set-Cookie":      {"a=b; DOMAIN = ports.example; Path=/", "__Host-sandq-port-token=x; Secure; Path=/"},
		"Clear-Site-Data": {`"cookies"`}, "X-Accel-Redirect": {"/v1/sessions"}, "X-Own": {"kept"},
	}
	header := s.visit(link, "/?"+set.Encode(), "Cookie", cookie).header
	assert.Equal(t, []string{"a=b; Path=/"}, header["Set-Cookie"])
	assert.Contains(t, header["Cache-Control"], "private")
	assert.Equal(t, "kept", header.Get("X-Own")+header.Get("Clear-Site-Data")+header.Get("X-Accel-Redirect"))
}

func TestTheAPIIsNeverServedOnAPortsName(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, newHostilePorts(t), tokenless)
	link := s.link(t, "any", "s", 80)
	for _, path := range []string{"/healthz", "/v1/sessions", "/dashboard/", "/sandboxes", "/openapi.json"} {
		assert.Contains(t, s.visit(link, path, portToken, link.Token).body, "the session's")
		for _, host := range []string{hostOf(link), "80-X.LocalHost.", "99999-x.localhost"} {
			assert.Equal(t, http.StatusUnauthorized, s.do("", "GET "+path, nil, "Host", host).status, host+path)
		}
	}
	refused(t, s.do("", "GET /v1/sessions", nil, "Origin", link.URL), http.StatusForbidden)
}

func TestAWebSocketCrossesAndEndsAtAShutdown(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, newHostilePorts(t))
	link := s.link(t, alice, "s", 80)
	socket, _, err := websocket.Dial(t.Context(), "ws://"+s.address+"/ws", &websocket.DialOptions{ //nolint:bodyclose // the library does
		Host: hostOf(link), HTTPHeader: http.Header{portToken: {link.Token}},
	})
	require.NoError(t, err)
	defer func() { _ = socket.CloseNow() }()
	for _, text := range []string{"one", strings.Repeat("two", 9000)} {
		require.NoError(t, socket.Write(t.Context(), websocket.MessageText, []byte(text)))
		_, answer, err := socket.Read(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "re: "+text, string(answer))
	}
	s.stop()
	_, _, err = socket.Read(t.Context())
	require.Error(t, err)
}

// heldDials is a service whose dials wait, and then find the port closed.
type heldDials struct {
	ports.Service
	began   chan string
	release chan struct{}
}

func (h heldDials) DialPort(_ context.Context, caller service.Caller, _ fleet.Session, _ int) (*tunnel.Conn, error) {
	h.began <- caller.Tenant
	<-h.release
	return nil, fleet.ErrPortClosed
}

func TestATenantHasOnlySoManyRequestsToPorts(t *testing.T) {
	t.Parallel()
	dials := heldDials{began: make(chan string, 1), release: make(chan struct{})}
	gateway := ports.New(ports.Config{Service: dials, Tokens: &tokens.Set{}})
	forward := func(tenant string, port int) int {
		answer := httptest.NewRecorder()
		gateway.Forward(answer, httptest.NewRequest(http.MethodGet, "/", nil), fleet.Session{Tenant: tenant}, port)
		return answer.Code
	}
	var requests sync.WaitGroup
	for port := 1; port <= ports.MaxPerTenant; port++ {
		requests.Go(func() { forward("a", port) })
		testenv.Receive(t, dials.began)
	}
	assert.Equal(t, http.StatusServiceUnavailable, forward("a", 1))
	requests.Go(func() { forward("b", 1) })
	assert.Equal(t, "b", testenv.Receive(t, dials.began))
	close(dials.release)
	requests.Wait()
	assert.Equal(t, http.StatusBadGateway, forward("a", 1))
}

// portsAreServed is for a real container.
func (s *testServer) portsAreServed(t *testing.T) {
	s.sh(t, "mkdir /tmp/site; head -c 3000000 /dev/zero >/tmp/site/large; truncate -s 1G /tmp/site/endless")
	server := s.start(t, object{"command": sh("cd /tmp/site; exec python3 -m http.server --bind 127.0.0.1 8000")})
	defer s.do(alice, "DELETE "+processes+"/"+server.ID, nil)
	var listed struct{ Ports []ports.Link }
	testenv.Eventually(t, func(c *assert.CollectT) {
		listed = decode[struct{ Ports []ports.Link }](t, s.do(alice, "GET "+session+"/ports", nil), http.StatusOK)
		assert.Len(c, listed.Ports, 1)
	})
	link := listed.Ports[0]
	assert.Equal(t, 8000, link.Port)
	stalled, err := client.Do(s.request(t.Context(), "", "GET /endless", nil, "Host", hostOf(link), portToken, link.Token))
	require.NoError(t, err)
	defer stalled.Body.Close()
	assert.Equal(t, "beside it\n", s.sh(t, "echo beside it"), "a reader that has stopped holds up nothing")
	assert.Len(t, s.visit(link, "/large", portToken, link.Token).body, 3000000)
	closed := decode[ports.Link](t, s.do(alice, "GET "+session+"/ports/8001", nil), http.StatusOK)
	assert.Contains(t, s.visit(closed, "/", portToken, closed.Token).body, "nothing in the session listens")
	assert.Equal(t, "path.port", refused(t, s.do(alice, "GET "+session+"/ports/65536", nil), http.StatusUnprocessableEntity))

	const network = session + "/network"
	assert.Equal(t, jobs.NetworkNone, decode[jobs.Network](t, s.do(alice, "GET "+network, nil), http.StatusOK).Policy)
	assert.JSONEq(t, `{"policy": "none"}`, s.do(alice, "PUT "+network, object{"policy": "none"}).body)
	for _, bad := range []any{nil, object{"policy": "unrestricted"}, object{"policy": "open"}} {
		assert.Equal(t, "body.policy", refused(t, s.do(alice, "PUT "+network, bad), http.StatusUnprocessableEntity))
	}
	wider := object{"network": object{"policy": "unrestricted"}}
	assert.Equal(t, "body.network.policy", refused(t, s.do(alice, "PUT "+session+"2", wider), http.StatusUnprocessableEntity))
}

func FuzzPortHost(f *testing.F) {
	for _, seed := range []string{"80-a.localhost:8080", "0080-a-b.Ports.Example.", "99999-a.localhost", "[::1]:80", "1-.localhost"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const domain = ports.Domain("ports.example:8443")
		host, isPort := domain.Parse(text)
		if !isPort {
			return
		}
		assert.Regexp(t, `(?s)^\[?\d+-[^.]+\.(localhost|ports\.example)\.?\]?(:\d*)?$`, strings.ToLower(text))
		assert.True(t, host.Port >= 0 && host.Port <= 65535 && host.ID != "")
	})
}
