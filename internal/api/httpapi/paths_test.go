package httpapi_test

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/testenv"
)

func (s *testServer) filesMove(t *testing.T) {
	do := func(method, route string, body any) response {
		return s.do(alice, method+" "+session+"/files"+route, body)
	}
	entry := func(r response) inside.Entry { return decode[inside.Entry](t, r, http.StatusOK) }

	assert.JSONEq(t, `{"path":"/tmp/a/b/run","bytes":7,"reused":true}`, do("PUT", "?path=/tmp/a//b/run&mode=750", "echo hi").body)
	do("PUT", "?path=/tmp/a/b/run", "echo again")
	assert.Equal(t, "again\n", s.sh(t, "ln -s b/run /tmp/a/link; mkfifo /tmp/a/pipe; touch /tmp/closed; chmod 0 /tmp/closed; /tmp/a/b/run"), "it keeps its mode")
	assert.Equal(t, "echo again", do("GET", "?path=/tmp/a/link", nil).body)
	assert.Contains(t, do("GET", "?path=/proc/version", nil).body, "Linux", "whose stated size is zero")
	assert.Contains(t, do("PUT", "?path=~/note", "").body, "/sandq/home/note")
	run := entry(do("GET", "/stat?path=../a/b/run", nil))
	assert.Equal(t, inside.Entry{Name: "run", Path: "/tmp/a/b/run", Type: "file", Size: 10, Mode: 0o750, Owner: "nobody", Group: "nogroup", Modified: run.Modified}, run)
	list := func(query string) (found []string) {
		for _, e := range decode[struct{ Entries []inside.Entry }](t, do("GET", "/list?"+query, nil), http.StatusOK).Entries {
			found = append(found, e.Path+" "+e.Type+e.Target)
		}
		return found
	}
	assert.Equal(t, []string{"/tmp/a/b folder", "/tmp/a/b/run file", "/tmp/a/link linkb/run", "/tmp/a/pipe other"}, list("path=/tmp/a&depth=2"))
	assert.Len(t, list("path=/tmp/a"), 3)
	assert.Equal(t, "folder", entry(do("POST", "/folder?path=/tmp/c/d", nil)).Type)

	for _, bad := range []struct {
		method, route string
		status        int
		code          any
	}{
		{"GET", "?path=/absent", 404, "not_found"}, {"GET", "/archive?path=/absent", 404, "not_found"}, {"DELETE", "?path=/tmp/absent", 404, "not_found"},
		{"POST", "/move?path=/tmp/absent&to=/tmp/x", 404, "not_found"}, {"GET", "?path=/tmp/closed", 403, "permission_denied"},
		{"PUT", "?path=/etc/new", 403, "permission_denied"}, {"GET", "?path=/proc/1/environ", 403, "permission_denied"},
		{"GET", "?path=/tmp/a", 409, "is_folder"}, {"PUT", "?path=/tmp/a", 409, "is_folder"}, {"GET", "/list?path=/tmp/a/link", 409, "not_folder"},
		{"GET", "/list?path=/tmp/a/pipe", 409, "not_folder"}, {"POST", "/folder?path=/tmp/c", 409, "exists"}, {"DELETE", "?path=/tmp/c", 409, "not_empty"},
		{"GET", "?path=/tmp/a/pipe", 422, nil}, {"PUT", "?path=/tmp/a/pipe", 422, nil}, {"GET", "?path=/dev/zero", 422, nil},
		{"GET", "?path=/tmp/a%00", 422, nil}, {"GET", "/stat?path=/&as_user=root", 422, nil}, {"DELETE", "?path=/&recursive=true", 422, nil},
	} {
		assert.Equal(t, bad.code, code(t, do(bad.method, bad.route, nil), bad.status), bad)
	}
	s.sh(t, "truncate -s 1025M /tmp/c/sparse")
	assert.Equal(t, "too_large", code(t, do("GET", "?path=/tmp/c/sparse", nil), http.StatusRequestEntityTooLarge))
	do("PUT", "?path=/tmp/c/d/first", strings.Repeat("x", 1<<20))
	assert.Zero(t, do("GET", "/archive?path=/tmp/c", nil).status, "a tar that cannot be finished breaks off")
	assert.Equal(t, http.StatusNoContent, do("DELETE", "?path=/tmp/c&recursive=true", nil).status)

	// A folder goes out as a tar, comes back, and moves to another mount.
	entry(do("PUT", "/archive?path=/tmp/copy", do("GET", "/archive?path=/tmp/a", nil).body))
	assert.Equal(t, "/sandq/home/x/moved", entry(do("POST", "/move?path=/tmp/copy&to=/sandq/home/x/moved", nil)).Path)
	assert.Equal(t, "again\nb\nlink\n", s.sh(t, "test ! -e /tmp/copy && cd /sandq/home/x/moved && ./link && ls"))
	s.sh(t, "cd /tmp/a; rm pipe; ln b/run hard; chmod 555 b; tar czf /tmp/a.tgz .")
	entry(do("PUT", "/archive?path=/tmp/copy", do("GET", "?path=/tmp/a.tgz", nil).body))
	assert.Equal(t, "555 2\n750 2\n", s.sh(t, "stat -c '%a %h' /tmp/copy/b /tmp/copy/hard"))
	for _, bad := range []string{
		"not a tar", tarOf(t, tar.Header{Name: "../out"}), tarOf(t, tar.Header{Name: "/tmp/out"}), tarOf(t, tar.Header{Name: "f", Size: 5000})[:2000],
		tarOf(t, tar.Header{Name: "null", Typeflag: tar.TypeChar}),
	} {
		assert.Equal(t, "body", refused(t, do("PUT", "/archive?path=/tmp/bad", bad), http.StatusUnprocessableEntity))
	}

	var uploads sync.WaitGroup // more than a session serves at once
	for i := range 10 {
		uploads.Go(func() {
			assert.Equal(t, http.StatusOK, do("PUT", "?path=/tmp/many/"+strconv.Itoa(i), strings.Repeat("x", 600<<10)).status)
		})
	}
	uploads.Wait()
}

func (s *testServer) largeFileCrossesInFlatMemory(t *testing.T) {
	testenv.Heavy(t, "a large file sent up and down")
	redis := s.queue.Store.NewClient()
	defer func() { _ = redis.Close() }()
	peak := func() int {
		bytes, err := strconv.Atoi(redis.InfoMap(t.Context(), "memory").Item("Memory", "used_memory_peak"))
		require.NoError(t, err)
		return bytes
	}
	put := func(name string, size int64, sum io.Writer) response {
		request := s.request(t.Context(), alice, "PUT "+file(name), nil)
		request.ContentLength, request.Body = -1, io.NopCloser(io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sum))
		return send(request)
	}
	before, sum := peak(), sha256.New()
	assert.JSONEq(t, `{"path":"/tmp/large","bytes":41943040,"reused":false}`, put("/tmp/large", 40<<20, sum).body, "it starts the session")
	assert.Equal(t, fmt.Sprintf("%x  /tmp/large\n", sum.Sum(nil)), s.sh(t, "sha256sum /tmp/large"))
	got := sha256.Sum256([]byte(s.do(alice, "GET "+file("/tmp/large"), nil).body))
	assert.Equal(t, sum.Sum(nil), got[:])
	assert.Less(t, peak()-before, 8<<20)
	assert.Equal(t, "no_space", code(t, put("/tmp/more", 30<<20, io.Discard), http.StatusInsufficientStorage))

	// A reader that stalls holds up nothing else, and one that leaves takes its transfer with it.
	stalled, err := client.Do(s.request(t.Context(), alice, "GET "+file("/tmp/large"), nil))
	require.NoError(t, err)
	tools := func() string { return s.sh(t, "cat /proc/[0-9]*/comm 2>/dev/null | grep -cx supervisor") }
	assert.Equal(t, "2\n", tools())
	require.NoError(t, stalled.Body.Close())
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, "1\n", tools()) })
}
