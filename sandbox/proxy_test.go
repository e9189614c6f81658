package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

// outside is the test's own "internet": the host's address on a bridge that the test makes.
type outside struct {
	address     string
	certificate tls.Certificate
	caFile      string
}

func newOutside(t *testing.T) *outside {
	def := onDocker(t, "python")
	def.NetworkPolicy = jobs.NetworkUnrestricted
	bridge := sibling(t, start(t, open(t, def), Request{}), "outer")
	subnet := netip.MustParsePrefix(inspect(t, "network", bridge, "{{(index .IPAM.Config 0).Subnet}}"))
	return certified(t, subnet.Addr().Next().String())
}

// certified is an outside at any address of the host's.
func certified(t *testing.T, address string) *outside {
	o := &outside{address: address, caFile: filepath.Join(t.TempDir(), "ca.pem")}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.ParseIP(o.address)},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	o.certificate = tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}
	require.NoError(t, os.WriteFile(o.caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644))
	return o
}

// serve starts an HTTPS server and returns its host and port.
func (o *outside) serve(t *testing.T, handler http.HandlerFunc) (hostPort string, connections *atomic.Int32) {
	listener, err := net.Listen("tcp", o.address+":0")
	require.NoError(t, err)
	connections = new(atomic.Int32)
	count := func(net.Conn, http.ConnState) { connections.Add(1) }
	server := &httptest.Server{
		Listener: listener, Config: &http.Server{Handler: handler, ConnState: count, ErrorLog: log.New(io.Discard, "", 0)}, TLS: &tls.Config{Certificates: []tls.Certificate{o.certificate}},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return listener.Addr().String(), connections
}

// reaches prints whether a connection opens without the proxy.
func reaches(host string, port any) supervisor.Step {
	return python(fmt.Sprintf("import socket\ns = socket.socket()\ns.settimeout(1.5)\nprint(s.connect_ex((%q, %v)) == 0)", host, port))
}

func portOf(hostPort string) string { return hostPort[strings.LastIndex(hostPort, ":")+1:] }

func TestTheProxyIsTheOnlyWayOutAndHoldsTheKey(t *testing.T) {
	def := local(t, "tools")
	key := "real-" + rand.Text()
	t.Setenv("API_KEY", key)
	t.Setenv("COPY", "Bearer "+key)
	world := newOutside(t)
	project := http.FileServer(http.Dir(sampleProject(t)))
	listed, _ := world.serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/key" {
			project.ServeHTTP(w, r)
			return
		}
		_, _ = fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+key)
	})
	unlisted, unlistedConnections := world.serve(t, http.NotFound)

	def.NetworkPolicy, def.AllowedHosts, def.Proxy.CAFile = jobs.NetworkAllowlist, []string{listed}, world.caFile
	def.Credentials, def.EnvAllowlist = []Credential{{Env: "API_KEY", Host: world.address}}, []string{"API_KEY", "COPY"}
	def.Services = []Service{{
		Name: "web", Image: def.Image, Command: []string{"python3", "-m", "http.server", "-d", "/etc"}, Readiness: readyWhen("curl", "localhost:8000"),
	}}
	s := open(t, def)
	c := start(t, s, Request{})

	t.Run("the listed server sees the real key", func(t *testing.T) {
		assert.Equal(t, "true", succeed(t, c, shell(`curl -sS -H "Authorization: Bearer $API_KEY" https://`+listed+"/key")))
		assert.Equal(t, "b'true'", succeed(t, c, python(`import os, urllib.request as r
print(r.urlopen(r.Request("https://`+listed+`/key", headers={"Authorization": "Bearer " + os.environ["API_KEY"]})).read())`)))
		assert.Empty(t, c.Denials())
	})
	t.Run("nothing in the container, nor any container's settings, holds it", func(t *testing.T) {
		inside := run(t, c, shell(`env; cat /proc/*/environ /proc/*/cmdline; grep -r '' /tmp "$HOME" /dev/shm /etc/sandq /etc/hosts`)).stdout
		assert.Contains(t, inside, "API_KEY=sandq-placeholder-")
		assert.False(t, strings.Contains(inside, key) || strings.Contains(inside, "PRIVATE KEY"))
		published, err := json.Marshal(s.Policy())
		require.NoError(t, err)
		settings := testenv.Settings(t, s.host.Instance)
		assert.False(t, strings.Contains(settings+string(published), key))
	})
	t.Run("the other server sees nothing, and the denial is reported once", func(t *testing.T) {
		assert.Contains(t, run(t, c, shell("curl -sS https://"+unlisted)).stderr, "403")
		assert.Equal(t, []jobs.Denial{{Host: unlisted, Reason: "not in allowed_hosts"}}, c.Denials())
		assert.Empty(t, c.Denials())
		assert.Equal(t, "False", succeed(t, c, reaches(world.address, portOf(unlisted))))
		assert.Zero(t, unlistedConnections.Load())
	})
	t.Run("a service needs no proxy", func(t *testing.T) {
		assert.Equal(t, "web", succeed(t, c, shell("curl -sS http://web:8000/hostname")))
	})
	t.Run("a session clones, installs, serves and tests", func(t *testing.T) {
		succeed(t, c, shell("git clone -q https://"+listed+"/project/.git project"))
		succeed(t, c, shell("pip install -q --no-index --disable-pip-version-check https://"+listed+"/greeter-1-py3-none-any.whl"))
		assert.Equal(t, "hello", succeed(t, c, python("import greeter; print(greeter.GREETING)")))
		succeed(t, c, shell("greet >index.html; python3 -m http.server 8123 &"))
		succeed(t, c, shell("cd project; curl -s --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:8123 && python3 -m unittest -q"))
		assert.Empty(t, c.Denials())
	})
}

// sampleProject is a folder with a git repository and a wheel.
func sampleProject(t *testing.T) string {
	folder := t.TempDir()
	testenv.Output(t, "sh", "-ec", `cd "$0"; mkdir project greeter-1.dist-info
printf 'GREETING = "hello"\ndef main(): print(GREETING)\n' >greeter.py
cd greeter-1.dist-info
printf 'Metadata-Version: 2.1\nName: greeter\nVersion: 1\n' >METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL
printf '[console_scripts]\ngreet = greeter:main\n' >entry_points.txt
: >RECORD
cd ..; python3 -m zipfile -c greeter-1-py3-none-any.whl greeter.py greeter-1.dist-info
cd project; cat >test_server.py <<END
import unittest, urllib.request
class Server(unittest.TestCase):
    def test_greets(self): self.assertEqual(urllib.request.urlopen("http://localhost:8123").read(), b"hello\n")
END
git init -q; git add .; git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test; git update-server-info`, folder)
	return folder
}

func TestUnrestrictedScopesReachOutButNotEachOther(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	server, _ := world.serve(t, http.NotFound)
	def := onDocker(t, "python")
	def.NetworkPolicy = jobs.NetworkUnrestricted
	first := start(t, open(t, def), Request{})
	def.Services = []Service{{Name: "db", Image: def.Image, Command: []string{"sleep", "600"}}}
	second := start(t, open(t, def), Request{})

	assert.Equal(t, "True", succeed(t, first, reaches(world.address, portOf(server))))
	assert.Equal(t, "True", succeed(t, second, reaches(world.address, portOf(server))))
	succeed(t, second, shell("getent hosts db"))
	address := succeed(t, first, python(`import os, socket, time
server = socket.create_server(("", 8000))
if os.fork() == 0: time.sleep(600)
print(socket.create_connection(("`+world.address+`", `+portOf(server)+`)).getsockname()[0])`))
	assert.Equal(t, "True", succeed(t, first, reaches(address, 8000)))
	assert.Equal(t, "False", succeed(t, second, reaches(address, 8000)))
}

func TestAMissingCredentialStopsTheSandboxFromOpening(t *testing.T) {
	def := local(t, "python")
	def.NetworkPolicy, def.AllowedHosts = jobs.NetworkAllowlist, []string{"api.example.com"}
	def.Credentials = []Credential{{Env: "SANDQ_TEST_UNSET", Host: "api.example.com"}}
	_, err := Open(t.Context(), def, Host{})
	assert.ErrorContains(t, err, "SANDQ_TEST_UNSET is not set")
}
