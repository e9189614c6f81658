package docker

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/workspace"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

// tarOf takes pairs of name and content.
func tarOf(t *testing.T, files ...string) string {
	var packed strings.Builder
	archive := tar.NewWriter(&packed)
	for file := range slices.Chunk(files, 2) {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: file[0], Mode: 0o755, Size: int64(len(file[1]))}))
		_, _ = io.WriteString(archive, file[1])
	}
	require.NoError(t, archive.Close())
	return packed.String()
}

// loadForeign makes an image for the other architecture, with the given /bin/sh.
func loadForeign(t *testing.T, shell string) string {
	name := "sandq-" + testenv.UniqueName() + ":latest"
	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	layer := tarOf(t, "bin/sh", shell, name, "")
	const config = `{"architecture": %q, "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`
	load := exec.Command("docker", "load")
	load.Stdin = strings.NewReader(tarOf(t,
		"layer.tar", layer, "config.json", fmt.Sprintf(config, other, sha256.Sum256([]byte(layer))),
		"manifest.json", fmt.Sprintf(`[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%q]}]`, name)))
	said, err := load.CombinedOutput()
	require.NoError(t, err, "%s", said)
	t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", name).Run() })
	return name
}

func TestAnImageForAnotherArchitectureNeedsAnEmulator(t *testing.T) {
	testenv.Heavy(t, "several foreign images loaded into Docker")
	t.Parallel()
	spec := local(t, "empty")
	s := open(t, spec)
	spec.Image.Image = loadForeign(t, "\x7fELF that no emulator takes")
	_, err := s.Start(t.Context(), engine.Request{Budget: limits.DefaultBudget(), Image: spec.Image.Image})
	require.ErrorContains(t, err, "binfmt")

	own, err := Dial(t.Context(), spec, engine.Host{Instance: s.host.Instance, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer func() { assert.NoError(t, own.Close()) }()
	_, err = own.Prepare(t.Context(), nil, nil)
	require.ErrorContains(t, err, "binfmt")

	// The kernel hands this one to an interpreter, as it would to an emulator.
	start(t, s, engine.Request{Image: loadForeign(t, "#!/.sandq/current/supervisor cat\n")})
}

func TestAWorkspaceUnderSELinuxIsTriedAndItsRefusalExplained(t *testing.T) {
	s := open(t, local(t, "empty"))
	s.engine.SELinux = true
	assert.False(t, s.needsTrial())
	s.workspace = &workspace.Folder{}
	assert.True(t, s.needsTrial())
	assert.Contains(t, s.workspaceAdvice(), "chcon -R -t container_file_t")
	s.workspace = nil
}
