package images

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/docker/engine"
	"github.com/sandq/sandq/internal/testenv"
)

// privateRegistry serves one tiny image to one user, and returns its address.
func privateRegistry(t *testing.T) string {
	var files, layer bytes.Buffer
	archive := tar.NewWriter(&files)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: testenv.UniqueName()}))
	require.NoError(t, archive.Close())
	compressor := gzip.NewWriter(&layer)
	_, _ = compressor.Write(files.Bytes())
	require.NoError(t, compressor.Close())

	blobs := map[string][]byte{}
	describe := func(kind string, data []byte) string {
		name := fmt.Sprintf("sha256:%x", sha256.Sum256(data))
		blobs[name] = data
		return fmt.Sprintf(`{"mediaType":"application/vnd.docker.%s","size":%d,"digest":%q}`, kind, len(data), name)
	}
	const manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	settings := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(files.Bytes()))
	blobs["latest"] = fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`,
		manifestType, describe("container.image.v1+json", settings), describe("image.rootfs.diff.tar.gzip", layer.Bytes()))
	describe("", blobs["latest"])

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", manifestType)
		_, _ = w.Write(blobs[path.Base(r.URL.Path)])
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAMissingImageIsPulledOnceWithTheSavedLogin(t *testing.T) {
	registry := privateRegistry(t)
	from := Source{Image: registry + "/private"}
	t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", from.Image).Run() })
	var progress strings.Builder
	connected, err := engine.Connect(t.Context(), "")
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
		r, err := readRecipe(folder, args, 0)
		require.NoError(t, err)
		return r.tag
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
	_, err := readRecipe(testenv.BuildContext(t, "# sandq:base BASE=.\r\nFROM $BASE"), nil, 0)
	assert.ErrorContains(t, err, "in a circle")
}

func TestTheBrowserImageIsBuiltOnTheAgentImage(t *testing.T) {
	agent, err := readRecipe("../../../images/agent", nil, 0)
	require.NoError(t, err)
	browser, err := readRecipe("../../../images/browser", nil, 0)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"AGENT_IMAGE": agent.tag}, browser.args)
}
