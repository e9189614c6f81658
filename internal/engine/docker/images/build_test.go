package images

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/jsonmessage"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/testenv"
)

func TestABuildIsTriedAgainOnlyIfTheEnginesStorageFailed(t *testing.T) {
	t.Parallel()
	const (
		ofStorage = "open /var/lib/docker/fuse-overlayfs/7bc6/merged/usr/share: no such file or directory"
		ofStep    = "The command '/bin/sh -c false' returned a non-zero code: 1"
	)
	for name, c := range map[string]struct {
		failures []string
		builds   int
		reported string
	}{
		"storage, once":   {[]string{ofStorage}, 2, ""},
		"storage, always": {[]string{ofStorage, ofStorage, ofStorage, ofStorage}, 3, ofStorage},
		"a step":          {[]string{ofStep}, 1, ofStep},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var builds atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if !strings.HasSuffix(r.URL.Path, "/build") {
					http.NotFound(w, r)
					return
				}
				_, _ = io.Copy(io.Discard, r.Body)
				if n := int(builds.Add(1)); n <= len(c.failures) {
					_ = json.NewEncoder(w).Encode(jsonmessage.JSONMessage{Error: &jsonmessage.JSONError{Message: c.failures[n-1]}})
				}
			}))
			defer server.Close()
			connected, err := client.NewClientWithOpts(client.WithHost("tcp://" + server.Listener.Addr().String()))
			require.NoError(t, err)
			info := system.Info{DockerRootDir: "/var/lib/docker", Driver: "fuse-overlayfs"}
			store := NewStore(&daemon.Engine{Client: connected, System: info}, nil)

			_, err = store.buildFolder(t.Context(), engine.ImageSource{Folder: testenv.BuildContext(t, "FROM scratch")})
			assert.EqualValues(t, c.builds, builds.Load())
			if c.reported == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.reported)
			}
		})
	}
}
