package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv/loopback"
)

// StartProxy stands before a server until the test ends. Its address is a host and port, or a
// unix:// or tcp:// URL.
func StartProxy(t testing.TB, address string) *loopback.Proxy {
	t.Helper()
	var proxy *loopback.Proxy
	var err error
	if socket, local := strings.CutPrefix(address, "unix://"); local {
		proxy, err = loopback.NewSocketProxy(filepath.Join(socketFolder(t), "socket"), socket)
	} else {
		proxy, err = loopback.NewProxy(strings.TrimPrefix(address, "tcp://"), 0)
	}
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

// ProxyDocker stands before the engine that the docker command uses.
func ProxyDocker(t testing.TB) *loopback.Proxy {
	t.Helper()
	return StartProxy(t, requireDocker(t))
}

// socketFolder stands in for t.TempDir, which is too long for a socket's path.
func socketFolder(t testing.TB) string {
	folder, err := os.MkdirTemp("", "proxy")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}
