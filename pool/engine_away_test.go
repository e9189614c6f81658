package pool_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// relayEngine makes the tests' engine answer at a socket, until it is told to stop.
func relayEngine(t *testing.T, socket string) (stop func()) {
	network, address, _ := strings.Cut(testenv.Output(t, "docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"), "://")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	var accepting, copying sync.WaitGroup
	var open []net.Conn
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			engine, err := net.Dial(network, address)
			if !assert.NoError(t, err) {
				return
			}
			open = append(open, client, engine)
			copying.Go(func() { _, _ = io.Copy(client, engine); _ = client.Close() })
			copying.Go(func() { _, _ = io.Copy(engine, client); _ = engine.Close() })
		}
	})
	return sync.OnceFunc(func() {
		_ = listener.Close()
		accepting.Wait()
		for _, connection := range open {
			_ = connection.Close()
		}
		copying.Wait()
	})
}

func TestASessionThatClosesWhileDockerIsAwayIsRemovedOnItsReturn(t *testing.T) {
	t.Parallel()
	folder, err := os.MkdirTemp("", "engine") // t.TempDir is too long for a socket
	require.NoError(t, err)
	socket := filepath.Join(folder, "socket")
	stop := relayEngine(t, socket)
	t.Cleanup(func() { stop(); _ = os.RemoveAll(folder) })
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) {
		d.BaseURL = "unix://" + socket
		d.Services = []sandbox.Service{{Name: "db", Image: d.Image, Command: []string{"sleep", "600"}}}
	})
	p.stdout(t, inSession("s", sh("true")))
	key := p.Scopes()[0].Key

	stop()
	require.NoError(t, p.CloseScope(t.Context(), key))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, 1, p.Stats().Strays) })
	assert.NotEmpty(t, testenv.Containers(t, p.instance))

	stop = relayEngine(t, socket)
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Zero(c, p.Stats().Strays) })
	assert.Empty(t, testenv.Containers(t, p.instance))
	assert.Empty(t, testenv.Output(t, "docker", "network", "ls", "--quiet", "--filter", "label=sandq.instance="+p.instance))
}
