package images

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/limits"
)

// containerdStore answers as Docker 28's daemon/containerd does: only a new tag gets a date, an image's
// is its newest tag's, history has unpacked sizes, and a listed size has the compressed layers too.
// Each image has a shared layer of 100 MiB and its own of 10, and they compress to half.
type containerdStore struct {
	mu    sync.Mutex
	tags  map[string]storedTag
	clock int64
}

type storedTag struct {
	id   string
	made int64
}

func (c *containerdStore) tag(name, id string) {
	if c.clock++; c.tags[name].id != id {
		c.tags[name] = storedTag{id, c.clock}
	}
}

func (c *containerdStore) describe(id string) (found image.InspectResponse) {
	found.ID, found.RootFS.Layers = id, []string{"shared", id}
	for name, tag := range c.tags {
		if tag.id == id {
			found.RepoTags = append(found.RepoTags, name)
			found.Metadata.LastTagTime = time.Unix(max(tag.made, found.Metadata.LastTagTime.Unix()), 0)
		}
	}
	return found
}

func (c *containerdStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, route, _ := strings.Cut(r.URL.Path, "/images/")
	name, action, _ := strings.Cut(route, "/")
	id := c.tags[name].id
	if strings.HasPrefix(name, "id-") {
		id = name
	}
	var answer any = []any{}
	switch {
	case route == "": // containers
	case route == "json":
		var all []image.Summary
		for _, id := range []string{"id-a", "id-b", "id-c"} {
			if tags := c.describe(id).RepoTags; tags != nil {
				all = append(all, image.Summary{ID: id, RepoTags: tags, Size: 165 << 20})
			}
		}
		answer = all
	case id == "":
		w.WriteHeader(http.StatusNotFound)
		return
	case r.Method == http.MethodDelete:
		delete(c.tags, name)
	case action == "tag":
		c.tag(strings.TrimPrefix(r.FormValue("repo"), "docker.io/library/")+":"+r.FormValue("tag"), id)
	case action == "history":
		answer = []image.HistoryResponseItem{{Size: 10 << 20}, {Size: 100 << 20}}
	default:
		answer = c.describe(id)
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func TestTheContainerdStoreCountsASharedLayerOnceAndEvictsTheLeastRecentlyUsed(t *testing.T) {
	fake := &containerdStore{tags: map[string]storedTag{}}
	server := httptest.NewServer(fake)
	defer server.Close()
	docker, err := client.NewClientWithOpts(client.WithHost("tcp://" + server.Listener.Addr().String()))
	require.NoError(t, err)
	defer func() { _ = docker.Close() }()
	connected := &daemon.Engine{Client: docker}
	connected.System.DriverStatus = [][2]string{{"driver-type", "io.containerd.snapshotter.v1"}}
	s := NewStore(connected, nil)
	defer s.Close()
	s.DiskLimit = 200 * limits.MiB // the three take 195
	names := []string{"a:latest", "b:latest", "c:latest"}
	fake.mu.Lock()
	for _, name := range names {
		fake.tag(name, "id-"+name[:1])
		fake.tag(s.mark(name), "id-"+name[:1])
	}
	fake.mu.Unlock()
	present := func() []string {
		fake.mu.Lock()
		defer fake.mu.Unlock()
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return fake.describe("id-"+name[:1]).RepoTags == nil
		})
	}

	for _, name := range []string{"a:latest", "b:latest", "c:latest", "a:latest"} {
		s.forget(name)
		use(t, s, name)()
	}
	require.NoError(t, s.MakeRoom(t.Context(), 1))
	assert.Equal(t, names, present())
	require.NoError(t, s.MakeRoom(t.Context(), 10*limits.MiB))
	assert.Equal(t, []string{"a:latest", "c:latest"}, present())
}

func TestAFailedPullGetsAdviceByItsWords(t *testing.T) {
	for _, words := range []string{
		"no matching manifest for linux/arm64/v8 in the manifest list entries",
		`no image found in image index for architecture "arm64", variant "v8", OS "linux"`,
	} {
		assert.Contains(t, pullAdvice("task", errors.New(words)), "docker pull --platform linux/amd64 task")
	}
	assert.Contains(t, pullAdvice("task", errors.New("not found")), "docker login")
}
