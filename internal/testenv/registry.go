package testenv

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/gzip"
)

const manifestType = "application/vnd.docker.distribution.manifest.v2+json"

// Registry serves images of random bytes on loopback. Each has a layer of 2 MiB
// that all share, and one of 1 MiB of its own. Names that start with "missing" have none.
type Registry struct {
	// Address is the start of its images' names.
	Address string
	guard   func(w http.ResponseWriter, r *http.Request, image string) (pass bool)

	mu    sync.Mutex
	base  layer
	blobs map[string][]byte
	// manifests are by image.
	manifests map[string][]byte
}

type layer struct{ descriptor, diffID string }

// StartRegistry removes from the engine, when the test ends, whatever came from it. guard,
// unless it is nil, sees each request first; image is empty unless that is for a manifest.
func StartRegistry(t testing.TB, guard func(w http.ResponseWriter, r *http.Request, image string) (pass bool)) *Registry {
	r := &Registry{guard: guard, blobs: map[string][]byte{}, manifests: map[string][]byte{}}
	r.base = r.addLayer(2 << 20)
	server := httptest.NewServer(r)
	r.Address = server.Listener.Addr().String()
	t.Cleanup(func() {
		server.Close()
		for image := range r.manifests {
			_ = os.Remove(r.fileOnOCI(image))
		}
		if dockerAddress() == "" {
			return
		}
		ids := strings.Fields(Output(t, "docker", "image", "ls", "--quiet", "--filter", "label=test.registry="+r.base.diffID))
		_ = exec.Command("docker", append([]string{"image", "rm", "--force"}, ids...)...).Run()
	})
	return r
}

// Has reports whether either engine has the registry's image of that name.
func (r *Registry) Has(image string) bool {
	_, err := os.Stat(r.fileOnOCI(image))
	return err == nil || exec.Command("docker", "image", "inspect", r.Address+"/"+image).Run() == nil
}

func (r *Registry) fileOnOCI(image string) string {
	return ociImageFile(r.Address + "/" + image + ":latest")
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	image, _, forManifest := strings.Cut(strings.TrimPrefix(request.URL.Path, "/v2/"), "/manifests/")
	if !forManifest {
		image = ""
	}
	if r.guard != nil && !r.guard(w, request, image) {
		return
	}
	if strings.HasPrefix(image, "missing") {
		http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
		return
	}
	r.mu.Lock()
	body := r.blobs[path.Base(request.URL.Path)]
	if forManifest {
		body = r.manifest(image)
	}
	r.mu.Unlock()
	w.Header().Set("Content-Type", manifestType)
	_, _ = w.Write(body)
}

func (r *Registry) manifest(image string) []byte {
	if r.manifests[image] == nil {
		own := r.addLayer(1 << 20)
		settings := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":{"Labels":{"test.registry":%[2]q}},
			"history":[{"created":"2020-01-01T00:00:00Z"},{"created":"2020-01-01T00:00:00Z"}],
			"rootfs":{"type":"layers","diff_ids":[%[2]q,%[3]q]}}`, runtime.GOARCH, r.base.diffID, own.diffID)
		r.manifests[image] = fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s,%s]}`,
			manifestType, r.addBlob("container.image.v1+json", settings), r.base.descriptor, own.descriptor)
	}
	return r.manifests[image]
}

func (r *Registry) addLayer(size int64) layer {
	var files, packed bytes.Buffer
	archive, compressor := tar.NewWriter(&files), gzip.NewWriter(&packed)
	_ = archive.WriteHeader(&tar.Header{Name: UniqueName(), Size: size, Mode: 0o644})
	_, _ = io.CopyN(archive, rand.Reader, size)
	_ = archive.Close()
	_, _ = compressor.Write(files.Bytes())
	_ = compressor.Close()
	return layer{r.addBlob("image.rootfs.diff.tar.gzip", packed.Bytes()), fmt.Sprintf("sha256:%x", sha256.Sum256(files.Bytes()))}
}

func (r *Registry) addBlob(kind string, data []byte) (descriptor string) {
	name := fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	r.blobs[name] = data
	return fmt.Sprintf(`{"mediaType":"application/vnd.docker.%s","size":%d,"digest":%q}`, kind, len(data), name)
}
