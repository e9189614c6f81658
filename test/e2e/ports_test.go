package e2e

import (
	"bufio"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// shout answers each line in upper case, and says goodbye at the end of its input.
const shout = `
import socketserver
class Shout(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(line.upper())
        self.wfile.write(b"bye\n")
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Shout).serve_forever()`

func TestPortForwardAndRulesThroughARestartAndAClose(t *testing.T) {
	testenv.Heavy(t, "a killed worker to be declared dead")
	t.Parallel()
	s := queued(t)
	s.write("sandq.yaml", "sandboxes: {default: {spares: 0, network_policy: allowlist, allowed_hosts: [a.invalid, b.invalid]}}")
	worker := s.worker()
	require.Zero(t, s.enqueue("sessions", "create", "s", "--lifetime", "600", "--allow", "a.invalid").code)
	assert.JSONEq(t, `{"policy": "allowlist", "allowed_hosts": ["a.invalid"]}`, s.enqueue("sessions", "network", "s").stdout)
	assert.Contains(t, s.enqueue("sessions", "network", "s", "--allow", "c.invalid").stderr, "allowed_hosts[0]")
	assert.JSONEq(t, `{"policy": "none"}`, s.enqueue("sessions", "network", "s", "--network", "none").stdout)
	require.Zero(t, s.enqueue("processes", "start", "s", "--", "python3", "-c", shout).code)

	assert.Contains(t, s.enqueue("port-forward", "s", "80:http").stderr, "write LOCAL:PORT")
	forward := s.startEnqueue("port-forward", "s", ":7000")
	forward.await(&forward.stdout, " -> 7000\n")
	address, _, _ := strings.Cut(forward.stdout.String(), " ")
	require.True(t, strings.HasPrefix(address, "127.0.0.1:"), address)
	// try returns nil unless the server answers.
	try := func() *net.TCPConn {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return nil
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(patience))
		_, _ = io.WriteString(conn, "hello\n")
		if line, _ := bufio.NewReader(conn).ReadString('\n'); line != "HELLO\n" {
			return nil
		}
		return conn.(*net.TCPConn)
	}
	connect := func() (conn *net.TCPConn) {
		s.slowly("the server answers", func() bool {
			conn = try()
			return conn != nil
		})
		return conn
	}

	conn := connect()
	require.NoError(t, conn.CloseWrite())
	rest, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "bye\n", string(rest))

	conn = connect()
	worker.signal(syscall.SIGKILL).wait()
	_, err = io.ReadAll(conn)
	require.ErrorIs(t, err, syscall.ECONNRESET, "a killed worker is no end of file")
	s.worker()
	conn = connect()
	assert.JSONEq(t, `{"policy": "none"}`, s.enqueue("sessions", "network", "s").stdout)

	require.Zero(t, s.enqueue("sessions", "close", "s").code)
	_, err = io.ReadAll(conn)
	require.ErrorIs(t, err, syscall.ECONNRESET, "nor is a closed session")
	require.Zero(t, s.enqueue("sessions", "create", "s").code)
	assert.Nil(t, try())
	assert.Contains(t, forward.wait().stderr, "has ended", "it does not go on to a later session of that name")
	require.Zero(t, s.enqueue("sessions", "close", "s").code)
}
