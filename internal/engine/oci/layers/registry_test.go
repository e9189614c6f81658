//go:build linux

package layers

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/limits"
)

// testRegistry is on loopback. Its guard, once set, sees each request first.
type testRegistry struct {
	address string
	real    http.Handler
	guard   atomic.Pointer[func(http.ResponseWriter, *http.Request) (pass bool)]
}

func startRegistry(t *testing.T) *testRegistry {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	r := &testRegistry{real: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if guard := r.guard.Load(); guard == nil || (*guard)(w, request) {
			r.real.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.address = server.Listener.Addr().String()
	return r
}

func (r *testRegistry) setGuard(guard func(http.ResponseWriter, *http.Request) bool) {
	r.guard.Store(&guard)
}

func (r *testRegistry) push(t *testing.T, repository string, what remote.Taggable) string {
	ref, err := name.ParseReference(r.address + "/" + repository)
	require.NoError(t, err)
	require.NoError(t, remote.Push(ref, what))
	return r.address + "/" + repository + ":latest"
}

// randomLayer has one file, which does not compress.
func randomLayer(t *testing.T, fileName string, size limits.Bytes) v1.Layer {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	archive := tarOf(t, file(fileName, string(content)))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil })
	require.NoError(t, err)
	return layer
}

func imageFor(t *testing.T, architecture string, layers ...v1.Layer) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture})
	require.NoError(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	require.NoError(t, err)
	return image
}

func asksFor(request *http.Request, layer v1.Layer) bool {
	digest, _ := layer.Digest()
	return path.Base(request.URL.Path) == digest.String()
}

func pull(t *testing.T, s *Store, name string) *Image {
	t.Helper()
	require.NoError(t, s.Pull(t.Context(), name, true))
	image, err := s.Find(name)
	require.NoError(t, err)
	return image
}

func TestAPullUsesDockersLoginOrItsHelper(t *testing.T) {
	r := startRegistry(t)
	private := r.push(t, "private", imageFor(t, runtime.GOARCH, randomLayer(t, "f", 1)))
	r.setGuard(func(w http.ResponseWriter, request *http.Request) bool {
		if user, password, _ := request.BasicAuth(); user == "user" && password == "password" {
			return true
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return false
	})
	require.ErrorContains(t, openStore(t, Options{}).Pull(t.Context(), private, true), "401")

	folder := os.Getenv("DOCKER_CONFIG")
	t.Setenv("PATH", folder+":"+os.Getenv("PATH"))
	helper := "#!/bin/sh\necho '{\"Username\": \"user\", \"Secret\": \"password\"}'"
	require.NoError(t, os.WriteFile(filepath.Join(folder, "docker-credential-test"), []byte(helper), 0o700))
	for _, config := range []string{
		`{"auths": {%q: {"auth": "dXNlcjpwYXNzd29yZA=="}}}`, `{"credHelpers": {%q: "test"}}`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, "config.json"), fmt.Appendf(nil, config, r.address), 0o600))
		assert.Equal(t, private, pull(t, openStore(t, Options{}), private).Name)
	}
}

func TestAPullTakesThisHostsPlatform(t *testing.T) {
	r, s := startRegistry(t), openStore(t, Options{})
	variant := func(architecture string) mutate.IndexAddendum {
		return mutate.IndexAddendum{
			Add:        imageFor(t, architecture, randomLayer(t, architecture, 1)),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		}
	}
	both := mutate.AppendManifests(empty.Index, variant("mips"), variant(runtime.GOARCH))
	assert.Equal(t, runtime.GOARCH+"\n", hold(t, s, pull(t, s, r.push(t, "both", both))).run(t, "ls"))
	digest, err := both.Digest()
	require.NoError(t, err)
	assert.Equal(t, runtime.GOARCH, pull(t, s, r.address+"/both@"+digest.String()).Architecture)

	for _, foreign := range []remote.Taggable{
		mutate.AppendManifests(empty.Index, variant("mips")), imageFor(t, "mips", randomLayer(t, "f", 1)),
	} {
		assert.ErrorIs(t, s.Pull(t.Context(), r.push(t, "foreign", foreign), true), ErrOtherPlatform)
	}
}

func TestABadPullLeavesNothing(t *testing.T) {
	r, s := startRegistry(t), openStore(t, Options{DiskLimit: limits.MiB})
	large := r.push(t, "large", imageFor(t, runtime.GOARCH, randomLayer(t, "a", 600*limits.KiB), randomLayer(t, "b", 600*limits.KiB)))
	require.ErrorContains(t, s.Pull(t.Context(), large, true), "unpacks to more than 1MiB")

	honest, other := randomLayer(t, "f", 100), randomLayer(t, "f", 100)
	swapped := r.push(t, "swapped", imageFor(t, runtime.GOARCH, honest))
	r.setGuard(func(w http.ResponseWriter, request *http.Request) bool {
		if asksFor(request, honest) {
			content, _ := other.Compressed()
			_, _ = io.Copy(w, content)
		}
		return !asksFor(request, honest)
	})
	require.ErrorContains(t, s.Pull(t.Context(), swapped, true), "layer 1 of 1")

	require.NoError(t, s.Collect())
	all, err := s.List()
	require.NoError(t, err)
	assert.Empty(t, all)
	assert.Zero(t, storedLayers(t, s))
}

func TestAPullBacksOffFromARateLimit(t *testing.T) {
	r, s := startRegistry(t), openStore(t, Options{})
	limited := r.push(t, "limited", imageFor(t, runtime.GOARCH, randomLayer(t, "f", 1)))
	var asked []time.Time
	r.setGuard(func(w http.ResponseWriter, request *http.Request) bool {
		if !strings.Contains(request.URL.Path, "/manifests/") {
			return true
		}
		if asked = append(asked, time.Now()); len(asked) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return len(asked) > 1
	})
	err := pulls.NewStore[*Image](nil).Pull(t.Context(), limited, func() error { return s.Pull(t.Context(), limited, true) })
	require.NoError(t, err)
	require.Len(t, asked, 2)
	assert.Greater(t, asked[1].Sub(asked[0]), time.Second/2)
}

type unreachable struct{}

func (unreachable) RoundTrip(*http.Request) (*http.Response, error) { return nil, assert.AnError }

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{
		"http://127.0.0.1:5000": true, "http://localhost": true, "http://[::1]": true, "https://10.0.0.1": true,
		"http://10.0.0.1": false, "http://registry.local": false,
	} {
		_, err := tlsOrLoopback{unreachable{}}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)) //nolint:bodyclose // there is none
		assert.Equal(t, allowed, errors.Is(err, assert.AnError), url)
	}
}

func TestTheLeastRecentlyUsedIdleImagesMakeRoom(t *testing.T) {
	const unit = 256 * limits.KiB
	r, s := startRegistry(t), openStore(t, Options{DiskLimit: 4*unit + unit/2}) // for two, with their shared layer
	base, names := randomLayer(t, "base", 2*unit), map[string]string{}
	for _, short := range []string{"defined", "a", "b", "c"} {
		names[short] = r.push(t, short, imageFor(t, runtime.GOARCH, base, randomLayer(t, short, unit)))
	}
	makeRoom := func(more limits.Bytes) error {
		return s.Trim(func(disk pulls.Disk) error { return pulls.NewStore[*Image](nil).Evict(disk, more) })
	}
	present := func() (found []string) {
		for _, short := range []string{"defined", "a", "b", "c"} {
			if _, err := s.Find(names[short]); err == nil {
				found = append(found, short)
			}
		}
		return found
	}
	require.NoError(t, s.Pull(t.Context(), names["defined"], false))
	a := pull(t, s, names["a"])
	b := pull(t, s, names["b"])
	s.RecordUse(names["a"])
	c := pull(t, s, names["c"])
	require.NoError(t, makeRoom(0))
	assert.Equal(t, []string{"defined", "a", "c"}, present())
	assert.Equal(t, 4, storedLayers(t, s))
	_, err := s.Hold(b, t.TempDir())
	require.ErrorIs(t, err, ErrNoImage)

	// The store is opened again, as by the worker after the one that started these.
	onA, onC := hold(t, s, a), hold(t, s, c)
	s = openStore(t, s.options)
	onC.run(t, fmt.Sprintf("head -c %d /dev/urandom >changed", unit))
	fork := hold(t, s, onC.snapshot(t, s, "snapshot"))
	onC.remove(t)
	require.NoError(t, s.DeleteSnapshots("snapshot"))
	require.ErrorIs(t, makeRoom(0), engine.ErrDiskFull, "a deleted snapshot counts while a container has it")
	assert.Equal(t, []string{"defined", "a", "c"}, present())

	onA.remove(t)
	require.NoError(t, makeRoom(0))
	assert.Equal(t, []string{"defined", "c"}, present())
	assert.Equal(t, "base c changed\n", fork.run(t, "echo *"))
	fork.remove(t)
	require.NoError(t, makeRoom(4*unit))
	assert.Equal(t, []string{"defined"}, present())
	assert.Equal(t, 2, storedLayers(t, s))
}

// inAnotherProcess pulls images into a store, and collects after each.
func inAnotherProcess(s *Store, names ...string) *exec.Cmd {
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), "TEST_STORE="+s.options.Dir, "TEST_PULLS="+strings.Join(names, " "))
	command.Stderr = os.Stderr
	return command
}

func TestMain(m *testing.M) {
	if os.Getenv("TEST_STORE") == "" {
		os.Exit(m.Run())
	}
	s, err := Open(Options{Dir: os.Getenv("TEST_STORE"), Instance: "test"})
	for name := range strings.FieldsSeq(os.Getenv("TEST_PULLS")) {
		if err == nil {
			err = errors.Join(s.Pull(context.Background(), name, true), s.Collect())
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

func TestSeveralProcessesFetchEachLayerOnce(t *testing.T) {
	r, s := startRegistry(t), openStore(t, Options{})
	base := randomLayer(t, "base", limits.MiB)
	var names []string
	for i := range 5 {
		names = append(names, r.push(t, fmt.Sprint("task", i), imageFor(t, runtime.GOARCH, base, randomLayer(t, fmt.Sprint(i), 1))))
	}
	var fetched atomic.Int32
	r.setGuard(func(_ http.ResponseWriter, request *http.Request) bool {
		if asksFor(request, base) {
			fetched.Add(1)
		}
		return true
	})
	var all errgroup.Group
	for i := range 3 {
		all.Go(inAnotherProcess(s, slices.Concat(names[i:], names[:i])...).Run)
	}
	require.NoError(t, all.Wait())
	assert.EqualValues(t, 1, fetched.Load())
	for i, name := range names {
		image, err := s.Find(name)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintln(i, "base"), hold(t, s, image).run(t, "echo *"))
	}
}

func TestAKillInMidPullLeavesNothingHalfMade(t *testing.T) {
	r, s := startRegistry(t), openStore(t, Options{})
	layer := randomLayer(t, "file", 4*limits.MiB)
	name := r.push(t, "image", imageFor(t, runtime.GOARCH, layer))
	var stall sync.Once
	r.setGuard(func(w http.ResponseWriter, request *http.Request) (pass bool) {
		pass = true
		if asksFor(request, layer) {
			stall.Do(func() {
				content, _ := layer.Compressed()
				_, _ = io.CopyN(w, content, 3<<20)
				<-request.Context().Done()
				pass = false
			})
		}
		return pass
	})
	halfMade := func() bool {
		found, _ := filepath.Glob(s.path(stagingFolder, "*", "*", "fs", "file"))
		return len(found) > 0
	}
	puller := inAnotherProcess(s, name)
	require.NoError(t, puller.Start())
	defer func() { _ = puller.Process.Kill() }()
	require.Eventually(t, halfMade, time.Minute, 10*time.Millisecond)
	require.NoError(t, s.Collect())
	require.True(t, halfMade(), "a live pull is left alone")
	require.NoError(t, puller.Process.Kill())
	_ = puller.Wait()

	_, err := s.Find(name)
	require.ErrorIs(t, err, ErrNoImage)
	assert.Equal(t, "4194304\n", hold(t, s, pull(t, s, name)).run(t, "wc -c <file"))
	require.NoError(t, s.Collect())
	left, err := os.ReadDir(s.path(stagingFolder))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestASharedStoreIsOnlyRead(t *testing.T) {
	common := openStore(t, Options{})
	base := tarOf(t, file("base", ""))
	importImage(t, common, "common", base)
	before := statsOf(t, common.options.Dir)

	s := openStore(t, Options{Shared: common.options.Dir})
	image, err := s.Find("common")
	require.NoError(t, err)
	s.RecordUse("common")
	c := hold(t, s, image)
	c.run(t, "touch changed")
	assert.Equal(t, "base changed\n", hold(t, s, c.snapshot(t, s, "snapshot")).run(t, "echo *"))
	importImage(t, s, "own", base, tarOf(t, file("own", "")))
	assert.Equal(t, 2, storedLayers(t, s), "the shared layer is not unpacked again")
	assert.Equal(t, before, statsOf(t, common.options.Dir))

	_, err = Open(Options{Dir: t.TempDir(), Shared: t.TempDir()})
	require.ErrorContains(t, err, "is not an engine's folder")
	require.NoError(t, os.WriteFile(common.path("form"), []byte("otherwise"), 0o600))
	_, err = Open(s.options)
	assert.ErrorContains(t, err, "were unpacked otherwise")
}

func TestAnImportedLayerMustMatchItsDigest(t *testing.T) {
	archive := bytes.Replace(saved(t, "image", tarOf(t, file("f", "honest"))), []byte("honest"), []byte("forged"), 1)
	s := openStore(t, Options{})
	_, err := s.Import(t.Context(), bytes.NewReader(archive), "")
	require.ErrorContains(t, err, "layer 1 of 1: it is damaged")
	assert.Zero(t, storedLayers(t, s))
}
