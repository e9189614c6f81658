package testenv

import (
	"context"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Redis is a redis-server on loopback that belongs to one test.
type Redis struct {
	Addr string
	URL  string

	t       testing.TB
	args    []string
	process *exec.Cmd
}

// StartRedis starts a server, with any further redis-server arguments, and
// stops it when the test ends.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	addr := FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	server := &Redis{
		Addr: addr, URL: "redis://" + addr, t: t,
		args: append([]string{"--bind", host, "--port", port, "--dir", t.TempDir(), "--save", ""}, args...),
	}
	t.Cleanup(server.Kill)
	server.Start()
	return server
}

// Start starts a killed server again, on the same port and data.
func (r *Redis) Start() {
	r.t.Helper()
	r.process = exec.Command("redis-server", r.args...)
	require.NoError(r.t, r.process.Start(), "the tests need redis-server on the PATH")
	require.Eventually(r.t, r.answers, 30*time.Second, 5*time.Millisecond, "redis-server did not start")
}

// Kill ends the server as a crash would.
func (r *Redis) Kill() {
	if r.process != nil && r.process.Process != nil {
		_ = r.process.Process.Kill()
		_ = r.process.Wait()
	}
	r.process = nil
}

func (r *Redis) answers() bool {
	connection, err := net.Dial("tcp", r.Addr)
	if err != nil {
		return false
	}
	_ = connection.Close()
	client := redis.NewClient(&redis.Options{Addr: r.Addr, MaxRetries: -1})
	defer func() { _ = client.Close() }()
	err = client.Ping(context.Background()).Err()
	return err == nil || redis.IsAuthError(err)
}

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}
