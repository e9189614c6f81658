package images

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/internal/testenv"
)

func TestAMissingImageIsPulledOnceWithTheSavedLogin(t *testing.T) {
	registry := testenv.StartRegistry(t, func(w http.ResponseWriter, r *http.Request, _ string) bool {
		user, password, _ := r.BasicAuth()
		if user == "user" && password == "password" {
			return true
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return false
	}).Address
	from := engine.ImageSource{Image: registry + "/private"}
	var progress strings.Builder
	connected, err := daemon.Connect(t.Context(), "")
	require.NoError(t, err)
	defer connected.Close()
	s := NewStore(connected, &progress)
	defer s.Close()
	folder := testenv.OwnDockerConfig(t)

	present, err := s.Has(t.Context(), from)
	require.NoError(t, err)
	assert.False(t, present)
	_, err = s.Get(t.Context(), from)
	require.ErrorContains(t, err, "docker login")

	progress.Reset()
	login := fmt.Sprintf(`{"auths": {%q: {"username": "user", "password": "password"}}}`, registry)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "config.json"), []byte(login), 0o600))
	var group errgroup.Group
	for range 4 {
		group.Go(func() error { _, err := s.Get(t.Context(), from); return err })
	}
	require.NoError(t, group.Wait())
	assert.Equal(t, 1, strings.Count(progress.String(), "Pulling "+from.Image))
	assert.Contains(t, progress.String(), "Downloaded newer image")
}

func TestATagFollowsContentAndNothingElse(t *testing.T) {
	folder := testenv.BuildContext(t, "FROM scratch", "kept", "1", "ignored", "1", ".dockerignore", "\ufeffignored\r\n")
	tag := func(args map[string]string) string {
		r, err := pulls.ReadRecipe(engine.ImageSource{Folder: folder, Args: args})
		require.NoError(t, err)
		return r.Tag
	}
	first := tag(nil)
	require.NoError(t, os.Chtimes(filepath.Join(folder, "kept"), time.Unix(1, 0), time.Unix(1, 0)))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "ignored"), []byte("2"), 0o644))
	assert.Equal(t, first, tag(nil))
	assert.NotEqual(t, first, tag(map[string]string{"A": "1"}))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "kept"), []byte("2"), 0o644))
	assert.NotEqual(t, first, tag(nil))
}

func TestABaseThatNamesItselfIsRefused(t *testing.T) {
	_, err := pulls.ReadRecipe(engine.ImageSource{Folder: testenv.BuildContext(t, "# sandq:base BASE=.\r\nFROM $BASE")})
	assert.ErrorContains(t, err, "in a circle")
}

func TestTheBrowserImageIsBuiltOnTheAgentImage(t *testing.T) {
	agent, err := pulls.ReadRecipe(engine.ImageSource{Folder: "../../../../images/agent"})
	require.NoError(t, err)
	browser, err := pulls.ReadRecipe(engine.ImageSource{Folder: "../../../../images/browser"})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"AGENT_IMAGE": agent.Tag}, browser.Args)
}
