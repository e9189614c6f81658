package e2b_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func testWatchers(t *testing.T, c caller) {
	const method = "POST /filesystem.Filesystem/"
	create := func(request string) string {
		return `{"watcherId": "` + c.object(http.StatusOK, method+"CreateWatcher", request)["watcherId"].(string) + `"}`
	}
	events := func(watcher string) (seen []string) {
		type event struct {
			Name, Type string
			Entry      struct{ Path string }
		}
		for _, e := range decode[struct{ Events []event }](t, c.expect(http.StatusOK, method+"GetWatcherEvents", watcher)).Events {
			seen = append(seen, strings.TrimSpace(strings.TrimPrefix(e.Type, "EVENT_TYPE_")+" "+e.Name+" "+e.Entry.Path))
		}
		return seen
	}
	c.run("mkdir -p /tmp/w/old /tmp/secret; chmod 700 /tmp/secret")
	flat, deep := create(`{"path": "/tmp/w", "includeEntry": true}`), create(`{"path": "/tmp/w", "recursive": true}`)
	assert.JSONEq(t, "{}", c.expect(http.StatusOK, "POST /process.Process/List", "{}"), "a watcher is not a command")
	assert.Empty(t, events(flat))

	c.run("cd /tmp/w; echo 1 >a; chmod 600 a; echo 1 >old/b")
	assert.Equal(t, []string{"CREATE a /tmp/w/a", "WRITE a /tmp/w/a", "CHMOD a /tmp/w/a"}, events(flat))
	assert.Equal(t, []string{"CREATE a", "WRITE a", "CHMOD a", "CREATE old/b", "WRITE old/b"}, events(deep))
	c.run("cd /tmp/w; rm a; mv old new")
	assert.Equal(t, []string{"REMOVE a", "RENAME old", "CREATE new /tmp/w/new"}, events(flat))
	assert.Equal(t, []string{"REMOVE a", "RENAME old", "CREATE new", "CREATE new/b", "WRITE new/b"}, events(deep))
	c.run("cd /tmp/w; rm new/b; mkdir -p x/y; echo 1 >x/y/z")
	assert.Subset(t, events(deep), []string{"REMOVE new/b", "CREATE x", "CREATE x/y", "WRITE x/y/z"})
	inMemory := create(`{"path": "/dev/shm"}`) // on fuse-overlayfs, an upload is a plain write
	c.with("Content-Type", "application/octet-stream").expect(http.StatusOK, "POST /files?path=/dev/shm/up", "1")
	assert.Equal(t, []string{"CREATE up", "CHMOD up", "WRITE up"}, events(inMemory))
	c.expect(http.StatusOK, method+"RemoveWatcher", inMemory)
	c.expect(http.StatusOK, method+"RemoveWatcher", deep)
	c.expect(http.StatusNotFound, method+"GetWatcherEvents", deep)

	c.run("cd /tmp/w; for i in $(seq 5100); do echo >>p; echo >>q; done")
	if status := c.open(method+"GetWatcherEvents", flat); assert.NotEqual(t, http.StatusOK, status.StatusCode, "lost changes are an error") { //nolint:bodyclose // at the test's end
		c.expect(http.StatusNotFound, method+"GetWatcherEvents", flat)
	}

	c.expect(http.StatusNotFound, method+"CreateWatcher", `{"path": "/tmp/missing"}`)
	c.expect(http.StatusBadRequest, method+"CreateWatcher", `{"path": "/tmp/w/p"}`)
	c.asUser("nobody").expect(http.StatusForbidden, method+"CreateWatcher", `{"path": "/tmp/secret"}`)
	c.expect(http.StatusNotFound, method+"RemoveWatcher", `{"watcherId": "1"}`)

	live := c.stream("/filesystem.Filesystem/WatchDir", `{"path": "/tmp/w"}`)
	assert.Equal(t, object{"start": object{}}, decode[object](t, live.nextMessage()))
	c.run("rm /tmp/w/p")
	assert.JSONEq(t, `{"filesystem": {"name": "p", "type": "EVENT_TYPE_REMOVE"}}`, live.nextMessage())
	const countWatchers = `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep -cx 'wat[c]h'; true`
	assert.Equal(t, "1\n", c.run(countWatchers))
	require.NoError(t, live.body.Close())
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.Equal(collect, "0\n", c.run(countWatchers)) })
}

func testMetadata(t *testing.T, c caller) {
	const method, upload = "POST /filesystem.Filesystem/", "POST /files?path=/var/tagged/a"
	raw, want := c.with("Content-Type", "application/octet-stream"), object{"author": "a = b", "empty": ""}
	stat := func() any {
		return c.object(http.StatusOK, method+"Stat", `{"path": "/var/tagged/a"}`)["entry"].(object)["metadata"]
	}
	written := raw.with("X-Metadata-Author", "a = b").with("X-Metadata-Empty", "").expect(http.StatusOK, upload, "text")
	assert.Equal(t, want, decode[[]object](t, written)[0]["metadata"])
	assert.Equal(t, want, stat())
	assert.Contains(t, c.expect(http.StatusOK, method+"ListDir", `{"path": "/var/tagged"}`), `"author":"a = b"`)

	raw.with("X-Metadata-Long", strings.Repeat("x", 5000)).expect(http.StatusBadRequest, upload, "refused")
	assert.Equal(t, "text", c.expect(http.StatusOK, "GET /files?path=/var/tagged/a", ""))
	raw.with("X-Metadata-Other", "1").expect(http.StatusOK, upload, "text")
	assert.Equal(t, object{"other": "1"}, stat())
	assert.NotContains(t, raw.expect(http.StatusOK, upload, "text"), "metadata")
	assert.Nil(t, stat())
}
