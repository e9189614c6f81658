package e2b_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// startBuild returns the path of the build's status.
func (c caller) startBuild(name, body string) string {
	build := c.object(http.StatusAccepted, "POST /v3/templates", `{"name": "`+name+`", "cpuCount": 1, "memoryMB": 256}`)
	path := "/templates/" + build["templateID"].(string) + "/builds/" + build["buildID"].(string)
	c.expect(http.StatusAccepted, "POST /v2"+path, body)
	return path + "/status"
}

// awaitBuild polls as the SDK does.
func (c caller) awaitBuild(path string) (last object, log []string) {
	testenv.Eventually(c.t, func(collect *assert.CollectT) {
		last = c.object(http.StatusOK, fmt.Sprintf("GET %s?logsOffset=%d", path, len(log)), "")
		for _, entry := range last["logEntries"].([]any) {
			log = append(log, entry.(object)["message"].(string))
		}
		assert.NotEqual(collect, "building", last["status"])
	})
	return last, log
}

func TestATemplatesStepsAreBuiltOnce(t *testing.T) {
	testenv.Heavy(t, "a machine for each step")
	t.Parallel()
	c := queued(t)
	const files, alias = "GET /templates/any/files/abc", "GET /templates/aliases/built"
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	require.NoError(t, errors.Join(archive.WriteHeader(&tar.Header{Name: "src/a.txt", Mode: 0o600}), archive.Close(), zipper.Close()))
	upload := c.object(http.StatusCreated, files, "")
	assert.Equal(t, false, upload["present"])
	put := "PUT " + strings.TrimPrefix(upload["url"].(string), c.url)
	c.as("").expect(http.StatusUnauthorized, strings.Replace(put, "abc", "abd", 1), packed.String())
	c.as("").expect(http.StatusBadRequest, put, "no archive")
	c.as("").expect(http.StatusOK, put, packed.String())
	assert.Equal(t, true, c.object(http.StatusCreated, files, "")["present"])
	assert.Equal(t, false, c.as(bob).object(http.StatusCreated, files, "")["present"])

	steps := `{"fromImage": "` + testenv.Image(t, "python") + `", "startCmd": "sleep 0.2; touch started; sleep 600", "readyCmd": "test -e started", "steps": [
		{"type": "ENV", "args": ["A", "$PATH:$(id)"]}, {"type": "WORKDIR", "args": ["app"]},
		{"type": "COPY", "args": ["src/*.txt", "in", "", "0640"], "filesHash": "abc"},
		{"type": "RUN", "args": ["sleep 1; echo ran as $(whoami) | tee who"]}]}`
	first, second := c.startBuild("built", steps), c.startBuild("built", steps)
	c.expect(http.StatusNotFound, alias, "")
	c.as(bob).expect(http.StatusNotFound, "GET "+first, "")
	var said []string
	for _, path := range []string{first, second} {
		status, log := c.awaitBuild(path)
		require.Equal(t, "ready", status["status"], "%v %q", status, log)
		said = append(said, log...)
	}
	assert.Equal(t, 1, strings.Count(strings.Join(said, "\n"), "ran as user"))
	c.expect(http.StatusOK, alias, "")
	c.as(bob).expect(http.StatusNotFound, alias, "")

	id, inside := c.create(`{"templateID": "built"}`)
	assert.Equal(t, "/home/user/app ran as user user 640 started $(id)\n",
		inside.run("echo $PWD $(cat who) $(stat -c '%U %a' in/a.txt) $(ls started) ${A##*:}"))
	c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")

	status, _ := c.awaitBuild(c.startBuild("broken", `{"fromTemplate": "built", "steps": [{"type": "USER", "args": ["root"]}, {"type": "RUN", "args": ["cat who; exit 5"]}]}`))
	assert.Equal(t, object{"step": "2", "message": "RUN cat who; exit 5: the command exited with code 5\nran as user"}, status["reason"])
	c.expect(http.StatusNotFound, "GET /templates/aliases/broken", "")
	c.expect(http.StatusNoContent, "DELETE /templates/built", "")
	c.expect(http.StatusNotFound, alias, "")
}
