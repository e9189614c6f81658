//go:build linux

package layers

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/limits"
)

func init() { shim.Serve() }

// entry is a file of a test's layer.
type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, content}
}

func special(kind byte, name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target, Mode: 0o755}}
}

func (e entry) withXattr(name, value string) entry {
	e.PAXRecords = map[string]string{xattrRecord + name: value}
	return e
}

func tarOf(t testing.TB, entries ...entry) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, e := range entries {
		e.Size = int64(len(e.content))
		require.NoError(t, archive.WriteHeader(&e.Header))
		_, err := archive.Write([]byte(e.content))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return buffer.Bytes()
}

func jsonOf(t testing.TB, value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(t, err)
	return string(encoded)
}

type object = map[string]any

func configOf(t testing.TB, layers ...[]byte) string {
	var ids []digest.Digest
	for _, layer := range layers {
		ids = append(ids, digest.FromBytes(layer))
	}
	return jsonOf(t, object{
		"os": "linux", "architecture": runtime.GOARCH, "config": object{"User": "7"},
		"rootfs": object{"type": "layers", "diff_ids": ids},
	})
}

// saved is what an old `docker save` writes, in which a repeated layer is a symlink.
func saved(t testing.TB, name string, layers ...[]byte) []byte {
	config := configOf(t, layers...)
	configName := digest.FromString(config).Encoded() + ".json"
	entries, first := []entry{file(configName, config)}, map[string]string{}
	var names []string
	for i, layer := range layers {
		names = append(names, fmt.Sprintf("%d/layer.tar", i))
		if earlier, repeated := first[string(layer)]; repeated {
			entries = append(entries, special(tar.TypeSymlink, names[i], "../"+earlier))
			continue
		}
		first[string(layer)], entries = names[i], append(entries, file(names[i], string(layer)))
	}
	manifest := []object{{"Config": configName, "RepoTags": []string{name}, "Layers": names}}
	return tarOf(t, append(entries, file("manifest.json", jsonOf(t, manifest)))...)
}

func openStore(t testing.TB, options Options) *Store {
	if options.Dir == "" {
		options.Dir = t.TempDir()
		t.Cleanup(func() { _ = shim.RemoveAll(context.Background(), options.Dir) })
	}
	options.Instance = "test"
	s, err := Open(options)
	require.NoError(t, err)
	return s
}

func importImage(t testing.TB, s *Store, name string, layers ...[]byte) *Image {
	t.Helper()
	_, err := s.Import(t.Context(), bytes.NewReader(saved(t, name, layers...)), "")
	require.NoError(t, err)
	image, err := s.Find(name)
	require.NoError(t, err)
	return image
}

// container is an image under an upper folder, as the engine would mount it.
type container struct{ folder, lower string }

func hold(t testing.TB, s *Store, image *Image) container {
	t.Helper()
	c := container{folder: filepath.Join(s.options.Dir, "containers", rand.Text())}
	for _, part := range []string{"upper", "work", "root"} {
		require.NoError(t, os.MkdirAll(filepath.Join(c.folder, part), 0o755))
	}
	var err error
	c.lower, err = s.Hold(image, c.folder)
	require.NoError(t, err)
	return c
}

var runInShim = shim.Register("test.run", func(ctx context.Context, argv []string, out []*os.File) (struct{}, error) {
	child, err := shim.Spawn(argv, out[0], out[0], out[0])
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, child.Wait(ctx)
})

// run mounts the container in a namespace of its own, and runs the host's shell in its root.
func (c container) run(t testing.TB, script string) string {
	t.Helper()
	options := "lowerdir=" + c.lower + ",upperdir=../upper,workdir=../work,index=off,metacopy=off"
	if shim.IDs().Rootless {
		options += ",userxattr"
	} else {
		options += ",redirect_dir=off"
	}
	unshare, err := exec.LookPath("unshare")
	require.NoError(t, err)
	output, err := os.CreateTemp(t.TempDir(), "")
	require.NoError(t, err)
	defer output.Close()
	script = `cd "$0/lower"; mount -t overlay -o "$1" overlay "$0/root"; cd "$0/root"; ` + script
	_, err = runInShim(t.Context(), []string{unshare, "--mount", "sh", "-ec", script, c.folder, options}, output)
	said, _ := os.ReadFile(output.Name())
	require.NoError(t, err, "%s", said)
	return string(said)
}

func (c container) snapshot(t testing.TB, s *Store, id string) *Image {
	t.Helper()
	base, err := Held(c.folder)
	require.NoError(t, err)
	made := *base
	made.ID, made.Base, made.Layers = id, base.origin(), append(slices.Clone(base.Layers), "own-"+id)
	draft, err := s.Draft(&made)
	require.NoError(t, err)
	defer draft.Close()
	made.Bytes, err = draft.Add(t.Context(), engine.Layer{ID: "own-" + id}, limits.GiB, func(to io.Writer) error {
		return Pack(t.Context(), to, []changes.Tree{Tree(filepath.Join(c.folder, "upper"))}, nil)
	})
	require.NoError(t, err)
	require.NoError(t, draft.Publish(id, &made))
	image, err := s.Snapshot(id)
	require.NoError(t, err)
	return image
}

func (c container) remove(t testing.TB) { require.NoError(t, shim.RemoveAll(t.Context(), c.folder)) }

// storedLayers counts the layers on disk.
func storedLayers(t testing.TB, s *Store) int {
	found, err := filepath.Glob(s.path(layersFolder, "*", "layer.json"))
	require.NoError(t, err)
	return len(found)
}
