package fleetcmd

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
)

func TestAPodsCostIsWrittenWhenItChangesAndUntilThatSucceeds(t *testing.T) {
	patches := make(chan string, 10)
	mux := http.NewServeMux()
	mux.HandleFunc("PATCH /api/v1/namespaces/jobs/pods/{pod}", func(w http.ResponseWriter, r *http.Request) {
		var patch struct {
			Metadata struct{ Annotations map[string]string }
		}
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&patch))
		if r.Header.Get("Authorization") != "Bearer valid" {
			http.Error(w, "the token has expired", http.StatusUnauthorized)
			return
		}
		patches <- r.PathValue("pod") + "=" + patch.Metadata.Annotations["controller.kubernetes.io/pod-deletion-cost"]
		if r.PathValue("pod") == "not/a/pod" {
			http.NotFound(w, r)
		}
	})
	server, account := httptest.NewTLSServer(mux), t.TempDir()
	defer server.Close()
	write := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(account, name), []byte(text), 0o600))
	}
	_, err := openPods(server.URL, account)
	require.ErrorContains(t, err, "no service account")
	write("namespace", "jobs")
	write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	write("token", "valid")
	pods, err := openPods(server.URL, account)
	require.NoError(t, err)
	written := func() (all []string) {
		for len(patches) > 0 {
			all = append(all, <-patches)
		}
		return all
	}

	workers := []fleet.Worker{
		{ID: "1", Host: "idle"}, {ID: "2", Host: "busy", Busy: 4}, {ID: "3", Host: "holder", Scopes: 1},
		{ID: "4", Host: "not/a/pod"},
	}
	require.NoError(t, pods.rank(t.Context(), workers))
	assert.Equal(t, []string{"idle=0", "busy=1", "holder=2", "not/a/pod=0"}, written())

	workers[1].Busy, workers[2].Scopes = 2, 0
	write("token", "expired")
	require.ErrorContains(t, pods.rank(t.Context(), workers), "the token has expired")
	write("token", "valid")
	require.NoError(t, pods.rank(t.Context(), workers))
	assert.Equal(t, []string{"holder=0"}, written())
}
