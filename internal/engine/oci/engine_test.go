//go:build linux

package oci

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/enginetest"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// archiveVariable names an archive of the image, for a run as a user who can make none.
const archiveVariable = "SANDQ_TEST_ARCHIVE"

func engineDir() string { return os.Getenv("SANDQ_ENGINE_DIR") }

var importedImage = sync.OnceValues(func() ([]string, error) {
	archive, err := os.Open(os.Getenv(archiveVariable))
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	host := engine.Host{EngineDir: engineDir(), Logger: slog.New(slog.DiscardHandler)}
	return Import(context.Background(), host, archive, "")
})

func pythonImage(t *testing.T) string {
	testenv.OnOCI(t)
	if os.Getenv(archiveVariable) == "" {
		return testenv.Image(t, "python")
	}
	names, err := importedImage()
	require.NoError(t, err)
	return names[0]
}

func dial(t *testing.T, spec engine.Spec, host engine.Host) *Sandbox {
	spec.Runtime, spec.CgroupsOff = os.Getenv("SANDQ_RUNTIME"), os.Getenv("SANDQ_CGROUPS") == "off"
	host.EngineDir = engineDir()
	e, err := Dial(t.Context(), spec, host)
	require.NoError(t, err)
	return e.(*Sandbox)
}

func TestOCIIsAnEngine(t *testing.T) {
	t.Parallel()
	enginetest.Run(t, enginetest.Subject{
		Dial: func(t *testing.T, spec engine.Spec, host engine.Host) (engine.Engine, enginetest.Line) {
			s := dial(t, spec, host)
			return s, tapStreams(t, s)
		},
		Image: pythonImage(t), OnlyRoot: onlyRoot(), Containers: running,
		Kill: func(t *testing.T, id string) {
			require.NoError(t, folderOf(id).init().kill(t.Context()))
		},
	})
}

// running lists an instance's containers. One that has ended keeps its folder until it is removed or reaped.
func running(t testing.TB, instance string) (ids []string) {
	for _, id := range testenv.Containers(t, instance) {
		if folderOf(id).init().running() {
			ids = append(ids, id)
		}
	}
	return ids
}

// tapStreams leads each of the engine's streams through a proxy.
func tapStreams(t *testing.T, s *Sandbox) *loopback.Proxy {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	proxy := testenv.StartProxy(t, listener.Addr().String())
	var pairing sync.Mutex
	s.tap = func(pipes io.ReadWriteCloser) (io.ReadWriteCloser, error) {
		if proxy.Partitioned() {
			return nil, assert.AnError
		}
		pairing.Lock()
		defer pairing.Unlock()
		near, err := net.Dial("tcp", proxy.Addr)
		if err != nil {
			return nil, err
		}
		_ = listener.SetDeadline(time.Now().Add(5 * time.Second))
		far, err := listener.Accept()
		if err != nil {
			return nil, errors.Join(err, near.Close())
		}
		pass := func(to io.WriteCloser, from io.Reader) {
			_, _ = io.Copy(to, from)
			_ = to.Close()
		}
		go pass(far, pipes)
		go pass(pipes, far)
		return near, nil
	}
	return proxy
}
