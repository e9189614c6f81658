package httpapi_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/limits"
)

func gzipped(t *testing.T, text string) string {
	t.Helper()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, text)
	require.NoError(t, packer.Close())
	return packed.String()
}

func TestABatchIsBoundedByItsUnpackedSize(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, nil, func(config *httpapi.Config) { config.LargestBatch, config.RequestMemory = 2*limits.MiB, limits.MiB })
	blanks := strings.Repeat(gzipped(t, strings.Repeat("\n", 4<<20)), 32)
	assert.Equal(t, "body", refused(t, s.do(alice, "POST /v1/batches?id=b", blanks), http.StatusRequestEntityTooLarge))
	assert.Contains(t, s.do(alice, "POST /v1/batches?id=b", gzipped(t, blanks)).body, "gzipped twice")
	assert.Equal(t, http.StatusAccepted, s.do(alice, "POST /v1/batches?id=b", gzipped(t, `{"code":"x"}`)).status, "its memory and its id are free")
}

func TestIdleConnectionsMakeWayForRequests(t *testing.T) {
	t.Parallel()
	const most = 256
	workers := newPuppet()
	s := serveQueue(t, workers, func(config *httpapi.Config) { config.MostConnections, config.Patience = most, 10*patience })
	waiting, _ := s.begin(alice, "POST /v1/jobs?wait=true", object{"code": "hold"})
	<-workers.held
	var idle []net.Conn
	for n := range 2 * most {
		if n%2 == 0 {
			idle = append(idle, dial(t, s, ""))
		} else {
			idle = append(idle, dial(t, s, head("GET /healthz", 0)))
			require.Equal(t, http.StatusOK, statusOf(t, idle[n]))
		}
	}
	for _, line := range []string{"GET /healthz", "GET /readyz"} {
		assert.Equal(t, http.StatusOK, s.do("", line, nil).status)
	}
	assert.Equal(t, "x", s.run(t, bob, object{"code": "x"}).Stdout)
	_, err := io.ReadAll(idle[0])
	require.NoError(t, err, "the oldest was closed")
	workers.release <- struct{}{}
	assert.Equal(t, http.StatusOK, (<-waiting).status, "one with a request was not")
}
