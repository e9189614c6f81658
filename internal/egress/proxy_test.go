package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/jobs"
)

const secret = "real/key+0123456789"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testConn makes any connection a [Conn].
type testConn struct {
	net.Conn
	life context.Context
	die  context.CancelFunc
}

func newTestConn(conn net.Conn) *testConn {
	life, die := context.WithCancel(context.Background())
	return &testConn{conn, life, die}
}

func (c *testConn) Context() context.Context { return c.life }
func (c *testConn) Reset()                   { _ = c.Close() }

func (c *testConn) Close() error {
	c.die()
	return c.Conn.Close()
}

func mustParse(t testing.TB, entries ...string) []Rule {
	rules, err := ParseRules(entries)
	require.NoError(t, err)
	return rules
}

// rig is a proxy on loopback, and a client that goes through it.
type rig struct {
	*Proxy
	client               *http.Client
	address, placeholder string
}

// serve starts a server on loopback; an HTTPS one is its own root.
func serve(t *testing.T, start func(*httptest.Server), handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(server)
	t.Cleanup(server.Close)
	return server
}

var plain, secure = (*httptest.Server).Start, (*httptest.Server).StartTLS

func hostOf(server *httptest.Server) string { return server.Listener.Addr().String() }

// newRig guards secretHost. The proxy trusts the certificate of root, if there is one.
func newRig(t *testing.T, secretHost string, root *httptest.Server, allowed ...string) *rig {
	var roots []byte
	if root != nil {
		roots = []byte(encodePEM("CERTIFICATE", root.Certificate().Raw))
	}
	policy, err := NewPolicy(mustParse(t, allowed...), []Secret{{"KEY", secretHost, secret + "\n"}}, roots)
	require.NoError(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &rig{Proxy: policy.NewProxy("container"), address: listener.Addr().String(), placeholder: strings.TrimPrefix(policy.placeholders[0], "KEY=")}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { r.Serve(newTestConn(conn)) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(policy.Trust("container")))
	r.client = &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.address}), TLSClientConfig: &tls.Config{RootCAs: trusted},
	}}
	t.Cleanup(r.client.CloseIdleConnections)
	return r
}

// post sends a body, with the placeholder in a header, and returns the reply or the error.
func (r *rig) post(t *testing.T, target, body string, change ...func(*http.Request)) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, target, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("X-Key", r.placeholder)
	for _, apply := range change {
		apply(request)
	}
	reply, err := r.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return string(text)
}

func saysIfKeyed(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprint(w, r.Header.Get("X-Key") == secret)
}

func TestTheKeyGoesInHeadersLoginsAndQueriesButNeverComesBack(t *testing.T) {
	seen := make(chan []string, 1)
	server := serve(t, secure, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		body, _ := io.ReadAll(r.Body)
		seen <- []string{r.Header.Get("X-Key"), password, r.URL.Query().Get("key"), r.Host, string(body)}
		w.Header().Set("X-Key", r.Header.Get("X-Key"))
		_, _ = fmt.Fprintln(w, r.Header.Get("X-Key"), r.Header.Get("Authorization"), r.URL.RawQuery)
	})
	r := newRig(t, "127.0.0.1", server, hostOf(server))
	for range 2 {
		echo := r.post(t, server.URL+"/?key="+r.placeholder, r.placeholder, func(request *http.Request) {
			request.SetBasicAuth("user", r.placeholder)
			request.Host = "other.example.com"
		})
		require.Regexp(t, `^\*+ Basic \*+ key=\*+\n$`, echo)
		assert.Equal(t, []string{secret, secret, secret, hostOf(server), r.placeholder}, <-seen)
	}
}

func TestTheKeyGoesOnlyToItsHostOverVerifiedHTTPS(t *testing.T) {
	https, cleartext := serve(t, secure, saysIfKeyed), serve(t, plain, saysIfKeyed)
	r := newRig(t, "127.0.0.1", https, hostOf(https), hostOf(cleartext))
	assert.Equal(t, "true", r.post(t, https.URL, ""))
	assert.Equal(t, "false", r.post(t, cleartext.URL, ""))
	assert.Equal(t, "false", newRig(t, "api.example.com", https, hostOf(https)).post(t, https.URL, ""))
	assert.Contains(t, newRig(t, "127.0.0.1", nil, hostOf(https)).post(t, https.URL, ""), "Bad Gateway")
}

func TestRepliesStreamAndLargeBodiesArriveWhole(t *testing.T) {
	heard := make(chan struct{})
	server := serve(t, secure, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) > 0 {
			_, _ = w.Write(body)
			return
		}
		_, _ = fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		<-heard
	})
	large := make([]byte, 8<<20)
	_, _ = rand.Read(large)
	for _, secretHost := range []string{"127.0.0.1", "api.example.com"} { // opened, and tunnelled
		r := newRig(t, secretHost, server, hostOf(server))
		reply, err := r.client.Get(server.URL)
		require.NoError(t, err)
		line, _ := bufio.NewReader(reply.Body).ReadString('\n')
		heard <- struct{}{}
		assert.Equal(t, "first\n", line)
		_ = reply.Body.Close()
		assert.True(t, bytes.Equal(large, []byte(r.post(t, server.URL, string(large)))))
	}
}

func TestWhatIsNotListedSeesNothingAndIsReported(t *testing.T) {
	var requests atomic.Int32
	server := serve(t, plain, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, requests.Add(1)) })
	named := strings.Replace(hostOf(server), "127.0.0.1", "localhost", 1)
	r := newRig(t, "api.example.com", nil, named)
	assert.Contains(t, r.post(t, server.URL, ""), "not in allowed_hosts")
	assert.Contains(t, r.post(t, "https://"+hostOf(server), ""), "Forbidden")
	assert.Contains(t, r.post(t, "http://"+named, ""), "private address")
	assert.Equal(t, []jobs.Denial{
		{Host: hostOf(server), Reason: "not in allowed_hosts"},
		{Host: named, Reason: "resolves to a private address that is not in allowed_hosts"},
	}, r.Denials())
	assert.Zero(t, requests.Load())
	assert.Equal(t, "1", newRig(t, "api.example.com", nil, named, hostOf(server)).post(t, "http://"+named, ""))
}

func TestBadRequestsAreRefusedAndDenialsBounded(t *testing.T) {
	r := newRig(t, "api.example.com", nil, "api.example.com")
	const start = "CONNECT unlisted.invalid:1 HTTP/1.1\r\nA: "
	atLimit := start + strings.Repeat("a", 64<<10-len(start))
	assert.Equal(t, http.StatusForbidden, status(r.Proxy, atLimit))
	mostLines := start + strings.Repeat("\r\nB: b", mostHeadLines-2)
	assert.Equal(t, http.StatusForbidden, status(r.Proxy, mostLines))
	for _, request := range []string{"hello", "GET / HTTP/1.1", "CONNECT unlisted.invalid HTTP/1.1", "CONNECT [:1 HTTP/1.1", atLimit + "a", mostLines + "\r\nB: b"} {
		assert.Equal(t, http.StatusBadRequest, status(r.Proxy, request), "%.80s", request)
	}
	for i := range 2 * maxDenials {
		connect(r.Proxy, fmt.Sprint("unlisted.invalid:", i))
	}
	assert.Len(t, r.Denials(), 64)
	assert.Empty(t, r.admitted)
}

func TestAHeadIsBoundedInAReplyTooButABodyIsNot(t *testing.T) {
	lines := strings.Repeat("\n", 4*mostHeadLines)
	server := serve(t, plain, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if len(body) == 0 {
			w.Header()["A"] = make([]string, mostHeadLines)
		}
		_, _ = w.Write(body)
	})
	r := newRig(t, "api.example.com", nil, hostOf(server))
	assert.Equal(t, lines, r.post(t, server.URL, lines))
	assert.Contains(t, r.post(t, server.URL, ""), "sandq egress proxy")
}

func TestARedirectIsNotFollowedAndTheWorkersOwnProxyIsNotUsed(t *testing.T) {
	var requests atomic.Int32
	private := serve(t, plain, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	t.Setenv("HTTP_PROXY", private.URL)
	server := serve(t, plain, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, private.URL, http.StatusFound) })
	r := newRig(t, "api.example.com", nil, "named.example.com:"+strings.TrimPrefix(hostOf(server), "127.0.0.1:"), hostOf(server))
	r.policy.network.resolve = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	assert.Contains(t, r.post(t, strings.Replace(server.URL, "127.0.0.1", "named.example.com", 1), ""), "not in allowed_hosts")
	assert.Equal(t, []jobs.Denial{{Host: hostOf(private), Reason: "not in allowed_hosts"}}, r.Denials())
	assert.Zero(t, requests.Load())
}

func TestAnEchoIsBlankedAcrossChunksAndInAWebSocket(t *testing.T) {
	server := serve(t, secure, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		if r.Header.Get("Upgrade") == "" {
			_, _ = io.WriteString(w, key[:9])
			w.(http.Flusher).Flush()
			_, _ = io.WriteString(w, key[9:])
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nEcho: %s\r\n\r\n%[1]s %.4[1]s", key)
		_, _ = io.Copy(io.Discard, conn)
	})
	r, blanked := newRig(t, "127.0.0.1", server, hostOf(server)), strings.Repeat("*", len(secret))
	assert.Equal(t, blanked, r.post(t, server.URL, ""))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	request.Header = http.Header{"X-Key": {r.placeholder}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	reply, err := r.client.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	assert.Equal(t, blanked, reply.Header.Get("Echo"))
	message := make([]byte, len(secret)+len(" real"))
	_, err = io.ReadFull(reply.Body, message)
	require.NoError(t, err)
	assert.Equal(t, blanked+" real", string(message), "what only looks like the key's start is not held for ever")
}

func TestNarrowerRulesCloseOnlyWhatTheyNoLongerAllow(t *testing.T) {
	goOn := make(chan struct{})
	slow := func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		select {
		case <-goOn:
			_, _ = io.WriteString(w, "whole")
		case <-r.Context().Done():
		}
	}
	kept, cleartext, intercepted := serve(t, plain, slow), serve(t, plain, slow), serve(t, secure, slow)
	r := newRig(t, "127.0.0.1", intercepted, hostOf(kept), hostOf(cleartext), hostOf(intercepted))
	var bodies []io.Reader
	for _, server := range []*httptest.Server{kept, cleartext, intercepted} {
		reply, err := r.client.Get(server.URL)
		require.NoError(t, err)
		defer reply.Body.Close()
		bodies = append(bodies, reply.Body)
	}
	r.Narrow(mustParse(t, hostOf(kept)))
	close(goOn)
	for i, body := range bodies {
		text, err := io.ReadAll(body)
		assert.Equal(t, i == 0, err == nil && string(text) == "whole", i)
	}
	assert.Len(t, r.Denials(), 2)
	assert.Contains(t, r.post(t, cleartext.URL, ""), "not in allowed_hosts")
	r.Widen()
	assert.Equal(t, "whole", r.post(t, cleartext.URL, ""))
}

func TestAContainerTrustsAnyWorkersProxyButNotAnotherContainers(t *testing.T) {
	policy, err := NewPolicy(nil, []Secret{{"KEY", "example.com", secret}}, nil)
	require.NoError(t, err)
	trusted := x509.NewCertPool()
	require.True(t, trusted.AppendCertsFromPEM([]byte(policy.Trust("ours"))))
	for _, container := range []string{"ours", "theirs"} {
		shown, err := identity(container, "example.com")
		require.NoError(t, err)
		leaf, err := x509.ParseCertificate(shown.Certificate[0])
		require.NoError(t, err)
		_, err = leaf.Verify(x509.VerifyOptions{Roots: trusted, DNSName: "example.com"})
		assert.Equal(t, container == "ours", err == nil)
	}
}

func TestSecretsAndRootsAreCheckedWithoutBeingShown(t *testing.T) {
	_, err := NewPolicy(nil, []Secret{{"KEY", "example.com", "two\nlines"}}, nil)
	require.ErrorContains(t, err, "the value of KEY")
	assert.NotContains(t, err.Error(), "lines")

	policy, err := NewPolicy(nil, []Secret{{"KEY", "example.com", secret}}, nil)
	require.NoError(t, err)
	savedOnWindows := "\ufeff" + strings.ReplaceAll(policy.Trust("")+encodePEM("PRIVATE KEY", []byte("key")), "\n", "\r\n")
	policy, err = NewPolicy(nil, nil, []byte(savedOnWindows))
	require.NoError(t, err)
	assert.Contains(t, policy.Trust(""), "CERTIFICATE")
	assert.NotContains(t, policy.Trust(""), "PRIVATE KEY")
}
