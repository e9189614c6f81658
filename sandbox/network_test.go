package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// servers stay in the background. 8001 echoes, 8002 floods, 8003 never reads, and 8004 resets.
const servers = `
import os, socket, struct, threading, time
def echo(client):
    while data := client.recv(65536): client.sendall(data)
    client.sendall(b"!")
def flood(client):
    while True: client.sendall(bytes(65536))
def reset(client):
    client.recv(1)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
def answer(client, how):
    with client:
        try: how(client)
        except OSError: pass
def accept(server, how):
    while True: threading.Thread(target=answer, args=(server.accept()[0], how)).start()
ports = {8001: echo, 8002: flood, 8003: None, 8004: reset}
listening = {port: socket.create_server(("127.0.0.1", port), backlog=256) for port in ports}
if os.fork() == 0:
    for port, how in ports.items():
        if how: threading.Thread(target=accept, args=(listening[port], how)).start()
    time.sleep(600)`

func dialPort(t *testing.T, c *Container, port int) *Conn {
	t.Helper()
	conn, err := c.DialPort(t.Context(), port)
	require.NoError(t, err)
	t.Cleanup(conn.Reset)
	return conn
}

// assertEchoes sends more than any window, and then only closes its writing half.
func assertEchoes(t *testing.T, c *Container, size int) {
	t.Helper()
	conn, sent := dialPort(t, c, 8001), make([]byte, size)
	defer conn.Close()
	_, _ = rand.Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(append(sent, '!'), got))
}

func allowing(def *Definition, hosts ...string) {
	def.NetworkPolicy, def.AllowedHosts = jobs.NetworkAllowlist, hosts
}

func TestRulesAreRefusedWhereDockerOptionsPickTheNetwork(t *testing.T) {
	s := &Sandbox{def: Default("test")}
	s.def.Engine, s.def.Floor, s.def.DockerOptions = EngineDocker, "off", map[string]any{"networkmode": "host"}
	s.def.NetworkPolicy = jobs.NetworkUnrestricted
	require.NoError(t, s.def.Validate())
	require.NoError(t, s.CheckNetwork(&jobs.Network{Policy: jobs.NetworkUnrestricted}))
	require.ErrorContains(t, s.CheckNetwork(&jobs.Network{Policy: jobs.NetworkNone}), "cannot be enforced")
	allowing(&s.def, "listed.invalid")
	assert.ErrorContains(t, s.def.Validate(), "NetworkMode")
}

func TestPortsAreListedAndDialled(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	allowing(&def, "listed.invalid")
	c := start(t, open(t, def), Request{})
	succeed(t, c, python(servers))

	ports, err := c.Ports(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []int{8001, 8002, 8003, 8004}, ports)
	assertEchoes(t, c, 3<<20)
	for _, port := range []int{8005, wire.ProxyPort, 0, 1<<16 + 8001} {
		_, err = c.DialPort(t.Context(), port)
		assert.ErrorIs(t, err, ErrPortClosed, port)
	}
	broken := dialPort(t, c, 8004)
	_, _ = broken.Write([]byte("a"))
	_, err = io.ReadAll(broken)
	require.ErrorIs(t, err, ErrConnReset)
	require.NoError(t, broken.Close())

	var held []*Conn
	testenv.Eventually(t, func(collect *assert.CollectT) { // the places of those above are freed a moment later
		for len(held) < wire.MaxDialled {
			conn, err := c.DialPort(t.Context(), 8003)
			require.NoError(collect, err)
			held = append(held, conn)
		}
	})
	_, err = c.DialPort(t.Context(), 8001)
	require.ErrorIs(t, err, ErrTooManyConnections)
	require.NoError(t, held[0].Close())
	testenv.Eventually(t, func(collect *assert.CollectT) {
		_, err := c.DialPort(t.Context(), 8001)
		assert.NoError(collect, err, "a peer that never closes its end does not keep the place")
	})
}

func TestStalledAndBusyConnectionsHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "python")), Request{})
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
	succeed(t, c, python(servers))
	var traffic sync.WaitGroup
	t.Cleanup(traffic.Wait)
	for range 6 { // enough to use up the shared window, each way
		dialPort(t, c, 8002)
		deaf := dialPort(t, c, 8003)
		traffic.Go(func() { _, _ = io.Copy(deaf, rand.Reader) })
	}
	busy := dialPort(t, c, 8002)
	traffic.Go(func() { _, _ = io.Copy(io.Discard, busy) })

	assertEchoes(t, c, 1<<20)
	ctx, cancel := context.WithCancel(t.Context())
	step := shell("echo begun; sleep 600")
	step.Live, step.Output = true, func(limits.Stream, []byte) bool {
		cancel()
		return true
	}
	got := runIn(ctx, t, c, step)
	assert.Equal(t, []any{"begun\n", supervisor.Stopped}, []any{got.stdout, got.Cause})
	assert.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
}

// serveOnLoopback starts a server at an address of the worker's that jobs ask the proxy for: theirs is 127.0.0.1.
func serveOnLoopback(t *testing.T, handler http.Handler) (hostPort string) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	require.NoError(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func TestAJobWhoseConnectionWeCutHasNoVerdict(t *testing.T) {
	t.Parallel()
	asked, dropped := make(chan struct{}), make(chan struct{})
	server := serveOnLoopback(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(asked)
			<-r.Context().Done()
			close(dropped)
		}
	}))
	def := local(t, "python")
	allowing(&def, server)
	relay := relayed(t, &def)
	c := start(t, open(t, def), Request{})
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
	succeed(t, c, python(servers))
	port := dialPort(t, c, 8001)
	get := func(path string) supervisor.Step {
		return python("import urllib.request as r; print(r.urlopen('http://" + server + path + "').status)")
	}
	failed := make(chan error, 1)
	go func() {
		_, err := c.Run(t.Context(), get("/slow"))
		failed <- err
	}()
	testenv.Receive(t, asked)

	cut(t, relay, c)
	require.ErrorIs(t, testenv.Receive(t, failed), ErrDetached)
	testenv.Receive(t, dropped)
	_, err := io.ReadAll(port)
	require.ErrorIs(t, err, ErrConnReset)
	assert.Equal(t, "200", succeed(t, c, get("/")))
	assertEchoes(t, c, 1<<20)
}

func TestConnectionsPastTheLimitWaitTheirTurn(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	allowing(&def, "listed.invalid")
	c := start(t, open(t, def), Request{})
	assert.Equal(t, "waits 403", succeed(t, c, python(fmt.Sprintf(`
import select, socket
held = [socket.create_connection(("127.0.0.1", %d)) for _ in range(%d + 1)]
held[-1].sendall(b"CONNECT unlisted.invalid:1 HTTP/1.1\r\n\r\n")
print("served" if select.select(held[-1:], [], [], 0.5)[0] else "waits", end=" ")
held[0].close()
print(held[-1].recv(99).split()[1].decode())`, wire.ProxyPort, wire.MaxAccepted))))
}

// aptRepository is a folder with one package, and its index.
func aptRepository(t *testing.T) string {
	const control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: greets\n"
	folder := t.TempDir()
	testenv.Output(t, "sh", "-ec", `cd "$0"; umask 022; mkdir -p root/DEBIAN root/etc
printf %s "$1" >root/DEBIAN/control; echo hello >root/etc/greeting; dpkg-deb -Zgzip --build root greeter.deb`, folder, control)
	archive, err := os.ReadFile(filepath.Join(folder, "greeter.deb"))
	require.NoError(t, err)
	index := fmt.Appendf(nil, "%sFilename: ./greeter.deb\nSize: %d\nSHA256: %x\n", control, len(archive), sha256.Sum256(archive))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "Packages"), index, 0o644))
	return folder
}

func TestAMachineWithNoPythonUsesTheProxyEvenUnderSudo(t *testing.T) {
	testenv.Heavy(t, "an image with apt and sudo")
	key := "real-" + rand.Text()
	t.Setenv("API_KEY", key)
	world := certified(t, "127.0.0.2")
	api, _ := world.serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header.Get("X-Key") == key, " ", r.Header.Get("X-Key"))
	})
	mirror := serveOnLoopback(t, http.FileServer(http.Dir(aptRepository(t))))
	def := DefaultMachine("test")
	def.Image, def.Proxy.CAFile = testenv.Image(t, "admin"), world.caFile
	def.Credentials = []Credential{{Env: "API_KEY", Host: world.address}}
	allowing(&def, api, mirror)
	c := start(t, open(t, def), Request{})

	succeed(t, c, shell(`useradd dev && echo 'dev ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/dev`))
	asDev := func(script string) supervisor.Step {
		step := shell(script)
		step.User = "dev"
		return step
	}
	assert.Regexp(t, `^true \*+$`, succeed(t, c, asDev(
		`! command -v python3 && sudo sh -c 'curl -sS -H "X-Key: $API_KEY" https://`+api+`'`)))
	assert.Equal(t, "hello", succeed(t, c, asDev(`set -e; sudo rm -f /etc/apt/sources.list.d/*
echo "deb [trusted=yes] http://`+mirror+` ./" | sudo tee /etc/apt/sources.list >&2
sudo apt-get update >&2; sudo apt-get install -y greeter >&2; cat /etc/greeting`)))
	assert.Equal(t, "local", succeed(t, c, shell(`perl -MIO::Socket::INET -e '
$server = IO::Socket::INET->new(LocalPort => 8000, Listen => 1); exit if fork;
$client = $server->accept; sysread $client, $_, 999; print $client "HTTP/1.0 200 OK\r\n\r\nlocal"'
curl -sS http://0.0.0.0:8000`)))
	assert.Empty(t, c.Denials())
}
