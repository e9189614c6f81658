package imagefile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const layer = "a layer"

var config = fmt.Sprintf(`{"rootfs": {"diff_ids": [%q]}}`, digest.FromString(layer))

// tarOf takes each file's name, and then its content.
func tarOf(files ...string) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for i := 0; i < len(files); i += 2 {
		_ = archive.WriteHeader(&tar.Header{Name: files[i], Size: int64(len(files[i+1]))})
		_, _ = io.WriteString(archive, files[i+1])
	}
	_ = archive.Close()
	return buffer.Bytes()
}

func gzipped(data []byte) []byte {
	var buffer bytes.Buffer
	compressor := gzip.NewWriter(&buffer)
	_, _ = compressor.Write(data)
	_ = compressor.Close()
	return buffer.Bytes()
}

func blob(content string) string { return "blobs/sha256/" + digest.FromString(content).Encoded() }

func savedByDocker(tags string) []byte {
	manifest := fmt.Sprintf(`[{"Config": %q, "RepoTags": %s, "Layers": [%q]}]`, blob(config), tags, blob(layer))
	return tarOf(blob(config), config, blob(layer), layer, "manifest.json", manifest)
}

// ociArchive has the blobs of one architecture only, as `ctr export` writes it.
func ociArchive(annotations, architecture string) []byte {
	manifest := fmt.Sprintf(`{"config": {"digest": %q}, "layers": [{"digest": %q}]}`,
		digest.FromString(config), digest.FromString(layer))
	platforms := fmt.Sprintf(`{"manifests": [{"digest": %q, "platform": {"os": "linux", "architecture": "mips"}},
		{"digest": %q, "platform": {"os": "linux", "architecture": %q}}]}`,
		digest.FromString("absent"), digest.FromString(manifest), architecture)
	index := fmt.Sprintf(`{"manifests": [{"digest": %q, "annotations": {%s}}]}`, digest.FromString(platforms), annotations)
	return tarOf("./index.json", index, blob(platforms), platforms, blob(manifest), manifest, blob(config), config,
		blob(layer), layer)
}

const named, bareTag = `"org.opencontainers.image.ref.name": "docker.io/x/y:1"`, `"org.opencontainers.image.ref.name": "1"`

func TestEveryLayoutGivesTheSameImage(t *testing.T) {
	var rewritten bytes.Buffer
	for _, c := range []struct {
		layout, tag string
		file        func() []byte
	}{
		{"Docker's", "", func() []byte { return savedByDocker(`["x/y:1"]`) }},
		{"gzipped", "", func() []byte { return gzipped(savedByDocker(`["x/y:1"]`)) }},
		{"saved by its id", "x/y:1", func() []byte { return savedByDocker("null") }},
		{"OCI", "", func() []byte { return ociArchive(named, runtime.GOARCH) }},
		{"containerd's", "", func() []byte { return ociArchive(bareTag+`, "io.containerd.image.name": "x/y:1"`, runtime.GOARCH) }},
		{"our own", "", func() []byte { return bytes.Clone(rewritten.Bytes()) }},
	} {
		archive, err := Open(t.Context(), bytes.NewReader(c.file()), t.TempDir(), c.tag)
		require.NoError(t, err, c.layout)
		require.Len(t, archive.Images, 1)
		image := archive.Images[0]
		assert.Equal(t, []string{"x/y:1"}, image.Names, c.layout)
		assert.Equal(t, config, string(image.Config), c.layout)
		rewritten.Reset()
		require.NoError(t, image.WriteDocker(&rewritten))
		assert.Contains(t, rewritten.String(), layer, c.layout)
		archive.Close()
	}
}

func TestAWrongFileIsRefusedWithTheCause(t *testing.T) {
	good := savedByDocker(`["x/y:1"]`)
	for _, c := range []struct {
		file  []byte
		cause string
	}{
		{nil, "neither"},
		{[]byte("FROM debian"), "neither"},
		{tarOf("etc/passwd", ""), "no manifest.json or index.json"},
		{good[:600], "cut short"},
		{good[:1024], "cut short"},
		{gzipped(good)[:200], "cut short"},
		{bytes.Replace(good, []byte("rootfs"), []byte("ROOTFS"), 1), "does not match its digest"},
		{tarOf("manifest.json", `[{"Config": "c.json", "RepoTags": ["x"]}]`), `lacks the file "c.json"`},
		{tarOf("manifest.json", `{`), `"manifest.json" is not valid`},
		{savedByDocker("null"), "--tag"},
		{savedByDocker(`["UPPER"]`), "not an image's name"},
		{ociArchive(bareTag, runtime.GOARCH), "--tag"},
		{ociArchive(named, "sparc"), "linux/" + runtime.GOARCH},
	} {
		_, err := Open(t.Context(), bytes.NewReader(c.file), t.TempDir(), "")
		assert.ErrorContains(t, err, c.cause)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(savedByDocker(`["x/y:1"]`))
	f.Add(ociArchive(named, runtime.GOARCH))
	folder := f.TempDir()
	f.Fuzz(func(t *testing.T, file []byte) {
		archive, err := Open(t.Context(), bytes.NewReader(file), folder, "")
		if err != nil {
			return
		}
		defer archive.Close()
		require.NotEmpty(t, archive.Images)
		for _, image := range archive.Images {
			require.NotEmpty(t, image.Names)
			assert.False(t, strings.ContainsAny(strings.Join(image.Names, ""), " \n\x00"))
		}
	})
}
