package e2b_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func (c caller) awaitState(id, state string) {
	c.t.Helper()
	testenv.Eventually(c.t, func(collect *assert.CollectT) {
		assert.Equal(collect, state, c.object(http.StatusOK, "GET /sandboxes/"+id, "")["state"])
	})
}

func testPausing(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "base", "timeout": 600, "envVars": {"KEPT": "too"}}`)
	sandbox := "/sandboxes/" + id
	inside.execute(`{"code": "x = 41; open('/opt/file', 'w').write('kept ')"}`)
	cat, following := inside.start("cat", "")
	c.as(bob).expect(http.StatusNotFound, "POST "+sandbox+"/pause", "")
	c.expect(http.StatusConflict, "POST "+sandbox+"/resume", "")

	c.expect(http.StatusNoContent, "POST "+sandbox+"/pause", "")
	assert.Equal(t, ran{output: map[string]string{}, code: "unavailable"}, following.rest())
	assert.Equal(t, []any{id}, c.listed("GET /v2/sandboxes?state=paused", "sandboxID"))
	assert.Contains(t, c.listed("GET /v2/sandboxes", "sandboxID"), id)
	assert.NotContains(t, c.listed("GET /v2/sandboxes?state=running", "sandboxID"), id)
	assert.Empty(t, c.listed("GET "+sandbox+"/metrics", "timestamp"))
	c.expect(http.StatusConflict, "POST "+sandbox+"/pause", "")
	c.expect(http.StatusConflict, "POST "+sandbox+"/timeout", `{"timeout": 0}`)
	for _, request := range []string{"GET /health", "GET /files?path=/opt/file", "POST /execute"} {
		assert.Contains(t, inside.expect(http.StatusBadGateway, request, `{"code": "x"}`), "paused", request)
	}

	c.as(bob).expect(http.StatusNotFound, "POST "+sandbox+"/connect", "")
	c.expect(http.StatusCreated, "POST "+sandbox+"/connect", `{"timeout": 1200}`)
	described := c.object(http.StatusOK, "GET "+sandbox, "")
	end, err := time.Parse(time.RFC3339, described["endAt"].(string))
	require.NoError(t, err)
	assert.InDelta(t, 20, time.Until(end).Minutes(), 3)
	assert.Subset(t, described, object{"state": "running", "lifecycle": object{"onTimeout": "kill", "autoResume": false}})
	assert.Equal(t, "42", inside.execute(`{"code": "x + 1"}`)["result"]["text"])
	inside.expect(http.StatusOK, "POST /process.Process/SendInput", `{`+cat+`, "input": {"stdin": "aGk="}}`)

	c.expect(http.StatusNoContent, "POST "+sandbox+"/pause", `{"memory": false}`)
	c.expect(http.StatusCreated, "POST "+sandbox+"/resume", "")
	assert.JSONEq(t, "{}", inside.expect(http.StatusOK, "POST /process.Process/List", "{}"))
	assert.Equal(t, "kept too\n", inside.run("cat /opt/file; echo $KEPT"))
	assert.Equal(t, "False", inside.execute(`{"code": "'x' in dir()"}`)["result"]["text"])

	c.expect(http.StatusNoContent, "POST "+sandbox+"/pause", "")
	c.expect(http.StatusNoContent, "DELETE "+sandbox, "")
	c.expect(http.StatusNotFound, "POST "+sandbox+"/connect", "")
}

func testAutoPauseWithoutMemory(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "default", "autoPause": true, "autoPauseMemory": false}`)
	inside.run("echo kept > file")
	inside.start("sleep 600", "")
	c.expect(http.StatusNoContent, "POST /sandboxes/"+id+"/timeout", `{"timeout": 0}`)
	c.awaitState(id, "paused")
	inside.expect(http.StatusBadGateway, "GET /health", "")
	c.expect(http.StatusCreated, "POST /v2/sandboxes/"+id+"/connect", "")
	assert.JSONEq(t, "{}", inside.expect(http.StatusOK, "POST /process.Process/List", "{}"))
	assert.Equal(t, "kept\n", inside.run("cat file"))

	cell := inside.open("POST /execute", `{"code": "import time; print('begun', flush=True); time.sleep(600)"}`) //nolint:bodyclose // at the test's end
	_, err := cell.Body.Read(make([]byte, 1))
	require.NoError(t, err)
	c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
	_, err = io.ReadAll(cell.Body)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF, "killing stops a cell, and does not pause")
	c.expect(http.StatusNotFound, "GET /sandboxes/"+id, "")
}

// These are the requests of the OpenAI Agents SDK's E2BSandboxClient with its default options, in their order:
// create, start, exec, write, read, a background command, persist, resume and shutdown.
func testTheOpenAIAgentsSDKsDefaults(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "user", "timeout": 300, "autoPause": true, "autoResume": {"enabled": true},
		"secure": true, "allow_internet_access": true, "metadata": {}, "envVars": {}}`)
	sandbox := "/sandboxes/" + id
	assert.Equal(t, object{"onTimeout": "pause", "autoResume": true}, c.object(http.StatusOK, "GET "+sandbox, "")["lifecycle"])
	inside = inside.with("Keepalive-Ping-Interval", "50")
	exec := func(command, cwd string) string {
		result := inside.with("Connect-Timeout-Ms", "86400000").login(command, `, "cwd": "`+cwd+`"`)
		require.Equal(t, 0.0, result.end.(object)["exitCode"], result)
		return result.output["stdout"]
	}
	made := inside.object(http.StatusOK, "POST /filesystem.Filesystem/MakeDir", `{"path": "/workspace"}`)
	assert.Subset(t, made["entry"], object{"owner": "nobody"}, "the template's user, who may not write in /")
	exec("mkdir -p -- /workspace", "/")
	inside.expect(http.StatusNoContent, "GET /health", "")
	form := "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"/workspace/a.txt\"\r\n\r\ntext\r\n--b--\r\n"
	inside.with("Content-Type", "multipart/form-data; boundary=b").expect(http.StatusOK, "POST /files?path=/workspace/a.txt", form)
	assert.Equal(t, "text", exec("sh -lc 'cat a.txt'", "/workspace"))
	background := inside.with("Connect-Timeout-Ms", "86400000").stream("/process.Process/Start",
		`{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "sleep 600"], "cwd": "/workspace"}, "stdin": false}`)
	require.Contains(t, background.next(), "start")

	// In place of waiting for five minutes:
	c.expect(http.StatusNoContent, "POST "+sandbox+"/timeout", `{"timeout": 0}`)
	assert.Equal(t, "unavailable", background.rest().code, "a command's stream does not wake it")
	c.awaitState(id, "paused")
	assert.Equal(t, "text", inside.expect(http.StatusOK, "GET /files?path=/workspace/a.txt", ""))
	c.awaitState(id, "running")
	assert.Contains(t, inside.expect(http.StatusOK, "POST /process.Process/List", "{}"), "sleep 600")
	packed, err := base64.StdEncoding.DecodeString(exec("tar -C /workspace -cf - . | base64 -w0", "/"))
	require.NoError(t, err)
	assert.Contains(t, string(packed), "./a.txt")

	for _, wake := range []func(){
		func() { c.expect(http.StatusCreated, "POST "+sandbox+"/connect", `{"timeout": 300}`) },
		func() { inside.expect(http.StatusNoContent, "GET /health", "") },
		func() { assert.Equal(t, "2", inside.execute(`{"code": "1 + 1"}`)["result"]["text"]) },
	} {
		c.expect(http.StatusNoContent, "POST "+sandbox+"/pause", "")
		wake()
		c.awaitState(id, "running")
	}
	c.expect(http.StatusNoContent, "DELETE "+sandbox, "")
	inside.expect(http.StatusBadGateway, "GET /health", "")
}
