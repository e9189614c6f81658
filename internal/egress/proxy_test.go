package egress

import (
	"bufio"
	"bytes"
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
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/jobs"
)

const secret = "real/key+0123456789"

var loopback = netip.MustParseAddr("127.0.0.1")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a proxy in a process of its own, and a client that goes through it.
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
func newRig(t *testing.T, secretHost string, root *httptest.Server, client netip.Addr, allowed ...string) *rig {
	var rules []Rule
	for _, text := range allowed {
		rule, err := ParseRule(text)
		require.NoError(t, err)
		rules = append(rules, rule)
	}
	var roots []byte
	if root != nil {
		roots = []byte(encodePEM("CERTIFICATE", root.Certificate().Raw))
	}
	policy, err := NewPolicy(rules, []Secret{{"KEY", secretHost, secret + "\n"}}, roots)
	require.NoError(t, err)

	process := exec.Command(Command()[0], Command()[1:]...)
	process.Stderr = os.Stderr
	stdin, err := process.StdinPipe()
	require.NoError(t, err)
	stdout, err := process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	hangUp := func() { _ = stdin.Close() }
	t.Cleanup(func() {
		hangUp()
		assert.NoError(t, process.Wait(), "it ends with its stream")
	})
	proxy, err := policy.Start(t.Context(), struct {
		io.Reader
		io.Writer
	}{stdout, stdin}, hangUp, netip.AddrPortFrom(loopback, 0), client)
	require.NoError(t, err)

	r := &rig{Proxy: proxy, address: netip.AddrPortFrom(loopback, proxy.Port).String(), placeholder: strings.TrimPrefix(policy.placeholders[0], "KEY=")}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(policy.Trust()))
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
	r := newRig(t, "127.0.0.1", server, loopback, hostOf(server))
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
	r := newRig(t, "127.0.0.1", https, loopback, hostOf(https), hostOf(cleartext))
	assert.Equal(t, "true", r.post(t, https.URL, ""))
	assert.Equal(t, "false", r.post(t, cleartext.URL, ""))
	assert.Equal(t, "false", newRig(t, "api.example.com", https, loopback, hostOf(https)).post(t, https.URL, ""))
	assert.Contains(t, newRig(t, "127.0.0.1", nil, loopback, hostOf(https)).post(t, https.URL, ""), "Bad Gateway")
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
		r := newRig(t, secretHost, server, loopback, hostOf(server))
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
	r := newRig(t, "api.example.com", nil, loopback, named)
	assert.Contains(t, r.post(t, server.URL, ""), "not in allowed_hosts")
	assert.Contains(t, r.post(t, "https://"+hostOf(server), ""), "Forbidden")
	assert.Contains(t, r.post(t, "http://"+named, ""), "private address")
	denials, err := r.Denials()
	require.NoError(t, err)
	assert.Equal(t, []jobs.Denial{
		{Host: hostOf(server), Reason: "not in allowed_hosts"},
		{Host: named, Reason: "resolves to a private address that is not in allowed_hosts"},
	}, denials)

	stranger := newRig(t, "api.example.com", nil, netip.MustParseAddr("127.0.0.2"), hostOf(server))
	stranger.post(t, server.URL, "")
	assert.Zero(t, requests.Load())
	assert.Equal(t, "1", newRig(t, "api.example.com", nil, loopback, named, hostOf(server)).post(t, "http://"+named, ""))
}

func TestBadRequestsAreRefusedAndDenialsBounded(t *testing.T) {
	r := newRig(t, "api.example.com", nil, loopback, "api.example.com")
	status := func(request string) string {
		conn, err := net.Dial("tcp", r.address)
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, request+"\r\n\r\n")
		line, _ := bufio.NewReader(conn).ReadString('\r')
		return strings.TrimSpace(line)
	}
	const start = "CONNECT unlisted.invalid:1 HTTP/1.1\r\nA: "
	atLimit := start + strings.Repeat("a", 64<<10-len(start))
	assert.Equal(t, "HTTP/1.1 403 Forbidden", status(atLimit))
	for _, request := range []string{"hello", "GET / HTTP/1.1", "CONNECT unlisted.invalid HTTP/1.1", "CONNECT [:1 HTTP/1.1", atLimit + "a"} {
		assert.Equal(t, "HTTP/1.1 400 Bad Request", status(request))
	}
	for i := range MaxConnections + 1 { // and each connection gives its place back
		status(fmt.Sprintf("CONNECT unlisted.invalid:%d HTTP/1.1", i))
	}
	denials, err := r.Denials()
	require.NoError(t, err)
	assert.Len(t, denials, 64)
}

func TestSecretsAndRootsAreCheckedWithoutBeingShown(t *testing.T) {
	_, err := NewPolicy(nil, []Secret{{"KEY", "example.com", "two\nlines"}}, nil)
	require.ErrorContains(t, err, "the value of KEY")
	assert.NotContains(t, err.Error(), "lines")

	policy, err := NewPolicy(nil, []Secret{{"KEY", "example.com", secret}}, nil)
	require.NoError(t, err)
	savedOnWindows := "\ufeff" + strings.ReplaceAll(policy.guarded["example.com"].Identity, "\n", "\r\n")
	policy, err = NewPolicy(nil, nil, []byte(savedOnWindows))
	require.NoError(t, err)
	assert.Contains(t, policy.Trust(), "CERTIFICATE")
	assert.NotContains(t, policy.Trust(), "PRIVATE KEY")
}
