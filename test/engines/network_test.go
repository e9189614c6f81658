//go:build engines

package engines

import (
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// serve answers each connection with a word, and starts faster than http.server.
const serve = `
import socket
server = socket.create_server(("", 8000))
while True:
    client = server.accept()[0]
    client.sendall(b"served")
    client.close()`

// askProxy prints the proxy's answer to a request for a tunnel.
const askProxy = `
import os, socket
host, port = os.environ["HTTPS_PROXY"].removeprefix("http://").split(":")
proxy = socket.create_connection((host, int(port)))
proxy.sendall(b"CONNECT %s HTTP/1.1\r\n\r\n" % input().encode())
print(proxy.makefile().read())`

var listening = []string{"bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8000"}

// outsideServer runs on the worker's loopback, where only the proxy can reach it.
func outsideServer(t *testing.T) (host, port string) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			_, _ = client.Write([]byte("served"))
			_ = client.Close()
		}
	}()
	host, port, _ = net.SplitHostPort(listener.Addr().String())
	return host, port
}

// Neither needs a network of the engine's, so this runs on every setup.
func TestTheProxyAndPortsWorkWithOnlyLoopback(t *testing.T) {
	d := definition(t)
	outside, port := outsideServer(t)
	d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, []string{outside + ":" + port}
	p := newPool(t, d)
	tunnel := inSession("python", askProxy)
	tunnel.Stdin = outside + ":" + port
	assert.Contains(t, p.stdout(t, tunnel), "served")

	p.stdout(t, inSession("python", "import os\nif os.fork(): os._exit(0)"+serve))
	c, _ := p.Visit("", p.Sessions()[0].Key)
	testenv.Eventually(t, func(collect *assert.CollectT) {
		ports, _ := c.Ports(t.Context())
		assert.Equal(collect, []int{8000}, ports)
	})
	conn, err := c.DialPort(t.Context(), 8000)
	require.NoError(t, err)
	defer conn.Close()
	reply, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "served", string(reply))
}

func TestAJobReachesItsServicesAndListedHostsAndNoMore(t *testing.T) {
	d := definition(t)
	d.Services = []sandbox.Service{{
		Name: "web", Aliases: []string{"www"}, Image: d.Image, Command: []string{"python3", "-IS", "-c", serve},
		Readiness: &sandbox.Readiness{Command: listening, TimeoutSeconds: new(limits.Seconds(60))},
	}}
	if setup == "gvisor" {
		assert.Contains(t, refusal(t, d), "--network=none")
		return
	}
	if setup == "oci-gvisor" {
		assert.Contains(t, refusal(t, d), "gVisor shares its network")
		return
	}
	outside, port := outsideServer(t)
	d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, []string{outside + ":" + port}
	p := newPool(t, d)

	assert.Equal(t, "servedserved", p.stdout(t, inSession("bash", "cat </dev/tcp/web/8000; cat </dev/tcp/www/8000")))
	p.expect(t, jobs.Failed, inSession("bash", "timeout 5 bash -c 'cat </dev/tcp/"+outside+"/"+port+"'"))
	tunnel := inSession("python", askProxy)
	tunnel.Stdin = outside + ":8001"
	assert.Equal(t, []jobs.Denial{{Host: tunnel.Stdin, Reason: "not in allowed_hosts"}}, p.expect(t, jobs.Succeeded, tunnel).Denials)
	tunnel.Stdin = outside + ":" + port
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, p.Run(t.Context(), tunnel).Stdout, "served") })

	if testenv.Engine() == sandbox.EngineOCI { // its services are on the job's loopback
		return
	}
	t.Run("the host has no address that the job could use", func(t *testing.T) {
		assert.NotContains(t, p.stdout(t, inSession("sh", "cat /proc/net/if_inet6; true")), "eth")
		service := netip.MustParseAddr(p.stdout(t, inSession("python", "import socket; print(socket.gethostbyname('web'))")))
		subnet, err := service.Prefix(28)
		require.NoError(t, err)
		addresses, err := net.InterfaceAddrs()
		require.NoError(t, err)
		for _, address := range addresses {
			assert.False(t, subnet.Contains(netip.MustParsePrefix(address.String()).Addr()), address)
		}
	})
}
