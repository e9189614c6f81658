package images

import (
	"context"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func newTestStore(t *testing.T, instance string, limit limits.Bytes) *Store {
	connected, err := daemon.Connect(context.Background(), "")
	require.NoError(t, err)
	s := NewStore(connected, nil)
	s.Instance, s.DiskLimit = instance, limit
	t.Cleanup(func() { s.Close(); _ = connected.Close() })
	return s
}

func use(t *testing.T, s *Store, name string) (release func()) {
	t.Helper()
	release, err := s.Use(t.Context(), name, func() func() { return func() {} })
	require.NoError(t, err)
	return release
}

func TestTheLeastRecentlyUsedOfOurOwnImagesMakeRoom(t *testing.T) {
	testenv.Heavy(t, "many pulls, commits and removals of images")
	t.Parallel()
	registry, instance := testenv.StartRegistry(t, nil), testenv.UniqueName()
	name := func(image string) string { return registry.Address + "/" + image }
	present := func(images ...string) (found []string) {
		for _, image := range images {
			if registry.Has(image) {
				found = append(found, image)
			}
		}
		return found
	}
	derive := func(image, tag string, changes ...string) (container string) {
		container = testenv.Output(t, "docker", "create", name(image), "/none")
		t.Cleanup(func() { _ = exec.Command("docker", "rm", container).Run() })
		if tag != "" {
			testenv.Output(t, "docker", append(append([]string{"commit"}, changes...), container, tag)...)
			testenv.Output(t, "docker", "rm", container)
			t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", tag).Run() })
		}
		return container
	}
	const roomForTwo = 4*limits.MiB + 512*limits.KiB // with their shared layer counted once

	testenv.Output(t, "docker", "pull", name("users"))
	s := newTestStore(t, instance, roomForTwo)
	_, err := s.GetAll(t.Context(), []engine.ImageSource{{Image: name("defined")}})
	require.NoError(t, err)
	for _, image := range []string{"users", "defined", "a", "b"} {
		use(t, s, name(image))()
	}
	derive("b", "sandq-bytecode:"+instance)

	s = newTestStore(t, instance, roomForTwo) // as after a restart
	use(t, s, name("a"))()
	use(t, s, name("c"))()
	assert.Equal(t, []string{"users", "defined", "a", "c"}, present("users", "defined", "a", "b", "c"))
	assert.Empty(t, testenv.Output(t, "docker", "image", "ls", "--quiet", "sandq-bytecode:"+instance))

	// An image stays while a container has it, a job holds it, or a snapshot lies on it.
	container, release := derive("a", ""), use(t, s, name("c"))
	use(t, s, name("d"))()
	derive("d", "sandq-snapshot:"+instance, "--change", "LABEL sandq.snapshot.bytes=1048576 sandq.instance="+instance)
	require.ErrorIs(t, s.MakeRoom(t.Context(), 1), engine.ErrDiskFull)
	assert.Equal(t, []string{"a", "c", "d"}, present("a", "c", "d"))

	_, err = s.Use(t.Context(), "sandq-snapshot:"+instance, nil)
	require.ErrorContains(t, err, "is a snapshot")

	release()
	testenv.Output(t, "docker", "rm", container)
	require.NoError(t, s.MakeRoom(t.Context(), 1))
	assert.Equal(t, []string{"d"}, present("a", "c", "d"), "the snapshot takes the room of one")

	use(t, s, name("c"))()
	assert.True(t, registry.Has("c"), "an image that was removed is pulled again")
}

func TestPullsAheadBackOffFromARateLimitTogether(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var refusals []time.Time
	var passed time.Time
	lifted := false
	registry := testenv.StartRegistry(t, func(w http.ResponseWriter, _ *http.Request, image string) bool {
		mu.Lock()
		defer mu.Unlock()
		if image != "" && !lifted {
			refusals = append(refusals, time.Now())
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusTooManyRequests)
			_, _ = w.Write([]byte(`{"errors":[{"code":"TOOMANYREQUESTS","message":"slow down"}]}`))
		} else if image != "" && passed.IsZero() {
			passed = time.Now()
		}
		return image == "" || lifted
	})
	s := newTestStore(t, testenv.UniqueName(), 0)
	states := func() (all []imageinfo.State) {
		statuses, _ := s.Statuses(t.Context(), s.List)
		for _, status := range statuses {
			if strings.HasPrefix(status.Image, registry.Address+"/") && !strings.Contains(status.Image, "@") {
				all = append(all, status.State)
			}
		}
		return all
	}
	var names []string
	for _, image := range []string{"a", "b", "c", "d", "missing"} {
		names = append(names, registry.Address+"/"+image)
	}
	require.NoError(t, s.PullAhead(t.Context(), "", names, s.List))
	testenv.Eventually(t, func(c *assert.CollectT) {
		const limited, queued = imageinfo.RateLimited, imageinfo.Queued
		assert.Equal(c, []imageinfo.State{limited, limited, limited, queued, queued}, states())
	})
	mu.Lock()
	lifted = true
	mu.Unlock()
	testenv.Eventually(t, func(c *assert.CollectT) {
		const ready = imageinfo.Ready
		assert.Equal(c, []imageinfo.State{ready, ready, ready, ready, imageinfo.Failed}, states())
	})
	mu.Lock()
	defer mu.Unlock()
	assert.Greater(t, passed.Sub(refusals[0]), time.Second/2)
}
