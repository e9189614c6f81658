package e2b_test

import (
	"bufio"
	"compress/gzip"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func testCommands(t *testing.T, c caller) {
	const method = "POST /process.Process/"
	cat, catting := c.start("cat; echo $FROM_CREATE >&2; exit 3", `, "tag": "my-cat"`)
	assert.Equal(t, "nobody\n", c.asUser("nobody").run("whoami"), "beside the first")
	assert.Contains(t, c.expect(http.StatusOK, method+"List", "{}"), `"tag":"my-cat"`)
	assert.JSONEq(t, "{}", c.expect(http.StatusOK, method+"SendInput", `{`+cat+`, "input": {"stdin": "aGk="}}`))
	c.expect(http.StatusOK, method+"CloseStdin", `{"process": {"tag": "my-cat"}}`)
	assert.Equal(t, ran{
		map[string]string{"stdout": "hi", "stderr": "yes\n"},
		object{"exitCode": 3.0, "exited": true, "status": "exit status 3", "error": "exit status 3"}, "",
	}, catting.rest())
	assert.Len(t, c.run("head -c 3000000 /dev/zero"), 3_000_000)

	sleep, sleeping := c.with("Keepalive-Ping-Interval", "1").start("sleep 600", "")
	assert.Equal(t, object{"keepalive": object{}}, sleeping.next())
	require.NoError(t, sleeping.body.Close())
	again := c.stream("/process.Process/Connect", "{"+sleep+"}")
	assert.Contains(t, again.next(), "start", "a hang-up does not kill it")
	c.expect(http.StatusOK, method+"SendSignal", `{`+sleep+`, "signal": "SIGNAL_SIGKILL"}`)
	assert.Subset(t, again.rest().end, object{"exitCode": -1.0, "exited": false})
	assert.Equal(t, "not_found", c.object(http.StatusNotFound, method+"SendSignal", `{`+sleep+`, "signal": 9}`)["code"])
	assert.Equal(t, "not_found", c.stream("/process.Process/Connect", `{"process": {"pid": 999999}}`).rest().code)

	late := c.with("Connect-Timeout-Ms", "500").stream("/process.Process/Start", `{"process": {"cmd": "sleep", "args": ["601"]}}`).rest()
	assert.Equal(t, ran{output: map[string]string{}, code: "deadline_exceeded"}, late)
	testenv.Eventually(t, func(collect *assert.CollectT) {
		assert.JSONEq(collect, "{}", c.expect(http.StatusOK, method+"List", "{}"))
	})
	assert.Equal(t, "invalid_argument", c.stream("/process.Process/Start", `{"process": {"cmd": "true", "cwd": "/missing"}}`).rest().code)

	shell, terminal := c.start("read -r; stty size", `, "pty": {"size": {"cols": 80, "rows": 24}}`)
	c.expect(http.StatusOK, method+"Update", `{`+shell+`, "pty": {"size": {"cols": 100, "rows": 30}}}`)
	c.expect(http.StatusOK, method+"SendInput", `{`+shell+`, "input": {"pty": "Cg=="}}`)
	assert.Equal(t, map[string]string{"pty": "\r\n30 100\r\n"}, terminal.rest().output)
}

func testFiles(t *testing.T, c caller) {
	const method = "POST /filesystem.Filesystem/"
	var form, packed strings.Builder
	parts := multipart.NewWriter(&form)
	for _, path := range []string{"/srv/a/deep.txt", "/srv/a.txt"} {
		part, _ := parts.CreateFormFile("file", path)
		_, _ = io.WriteString(part, "in "+path)
	}
	require.NoError(t, parts.Close())
	forms := c.with("Content-Type", parts.FormDataContentType())
	assert.JSONEq(t, `[{"name": "deep.txt", "type": "file", "path": "/srv/a/deep.txt"}, {"name": "a.txt", "type": "file", "path": "/srv/a.txt"}]`,
		forms.expect(http.StatusOK, "POST /files", form.String()))
	assert.Equal(t, "in /srv/a/deep.txt", c.expect(http.StatusOK, "GET /files?path=/srv/a/deep.txt", ""))
	forms.expect(http.StatusBadRequest, "POST /files?path=/tmp/cut", form.String()[:strings.Index(form.String(), "in /srv")+3])

	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, "four")
	require.NoError(t, packer.Close())
	raw := c.with("Content-Type", "application/octet-stream")
	raw.with("Content-Encoding", "gzip").expect(http.StatusOK, "POST /files?path=/tmp/mine&username=nobody", packed.String())
	raw.expect(http.StatusForbidden, "POST /files?path=/etc/mine&username=nobody", "x")
	raw.expect(http.StatusOK, "POST /files?path=/absent/too/mine&username=nobody", "x")
	assert.Subset(t, c.object(http.StatusOK, method+"Stat", `{"path": "/tmp/mine"}`)["entry"], object{
		"name": "mine", "type": "FILE_TYPE_FILE", "path": "/tmp/mine", "size": "4", "mode": 420.0, "permissions": "-rw-r--r--", "owner": "nobody",
	})
	c.expect(http.StatusNotFound, "GET /files?path=/srv/missing", "")
	c.expect(http.StatusBadRequest, "GET /files?path=/srv", "")

	c.run("ln -s a /srv/link")
	var listed []string
	for _, entry := range decode[struct {
		Entries []struct{ Path, Type, SymlinkTarget string }
	}](t,
		c.expect(http.StatusOK, method+"ListDir", `{"path": "/srv", "depth": 2}`)).Entries {
		listed = append(listed, strings.TrimSpace(entry.Path+" "+entry.Type+" "+entry.SymlinkTarget))
	}
	assert.Equal(t, []string{
		"/srv/a FILE_TYPE_DIRECTORY", "/srv/a/deep.txt FILE_TYPE_FILE", "/srv/a.txt FILE_TYPE_FILE", "/srv/link FILE_TYPE_DIRECTORY /srv/a",
	}, listed)
	assert.Equal(t, "invalid_argument", c.object(http.StatusBadRequest, method+"ListDir", `{"path": "/srv/a.txt"}`)["code"])
	assert.Subset(t, c.object(http.StatusOK, method+"MakeDir", `{"path": "/srv/b/c"}`)["entry"], object{"permissions": "drwxr-xr-x"})
	assert.Equal(t, "already_exists", c.object(http.StatusConflict, method+"MakeDir", `{"path": "/srv/b"}`)["code"])
	assert.Subset(t, c.object(http.StatusOK, method+"Move", `{"source": "/srv/a.txt", "destination": "/srv/new/b.txt"}`)["entry"], object{"path": "/srv/new/b.txt"})
	for range 2 {
		c.expect(http.StatusOK, method+"Remove", `{"path": "/srv/new"}`)
	}
	assert.Equal(t, "not_found", c.object(http.StatusNotFound, method+"Stat", `{"path": "/srv/new/b.txt"}`)["code"])
}

func testCells(t *testing.T, c caller) {
	first := c.execute(`{"code": "import os, sys\nx = 41\nprint(os.environ['ONCE'])\nx + 1", "env_vars": {"ONCE": "é"}, "context_id": null, "language": null}`)
	assert.Equal(t, "é\n", first["stdout"]["text"])
	assert.Contains(t, first["stdout"], "timestamp")
	assert.Equal(t, object{"type": "result", "is_main_result": true, "text": "42"}, first["result"])
	assert.Equal(t, 1.0, first["number_of_executions"]["execution_count"])
	assert.Contains(t, first, "end_of_execution")

	failed := c.execute(`{"code": "print('careful', file=sys.stderr)\nraise KeyError(x)"}`)
	assert.Equal(t, "careful\n", failed["stderr"]["text"], "without the traceback")
	assert.Subset(t, failed["error"], object{"name": "KeyError", "value": "41"})
	assert.Contains(t, failed["error"]["traceback"], "raise KeyError(x)")
	assert.NotContains(t, c.execute(`{"code": "x ="}`), "stderr")

	assert.Equal(t, "41\n", c.execute(`{"code": "\n    if x:\n        print(x)\n    "}`)["stdout"]["text"])

	running := c.open("POST /execute", `{"code": "import time\nprint('begun', flush=True)\ntime.sleep(600)"}`)
	live, err := bufio.NewReader(running.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, live, "begun")
	require.NoError(t, running.Body.Close())
	assert.Equal(t, "41", c.execute(`{"code": "x"}`)["result"]["text"], "a hang-up interrupts the cell, and keeps the variables")

	bare := c.with("X-Access-Token", "").with("E2b-Sandbox-Port", "49999")
	made := bare.object(http.StatusOK, "POST /contexts", `{"cwd": "/usr"}`)
	id := made["id"].(string)
	inContext := func(code string) map[string]object {
		return c.execute(`{"context_id": "` + id + `", "code": "` + code + `"}`)
	}
	assert.Equal(t, object{"id": id, "language": "python", "cwd": "/usr"}, made)
	assert.Equal(t, []any{"default", id}, bare.listed("GET /contexts", "id"))
	assert.Equal(t, "NameError", inContext("x")["error"]["name"])
	assert.Equal(t, "/usr", inContext("import os; y = 1; os.getcwd()")["result"]["text"])
	bare.expect(http.StatusNoContent, "POST /contexts/"+id+"/restart", "")
	assert.Equal(t, "NameError", inContext("y")["error"]["name"])
	assert.Contains(t, inContext("import os; os._exit(0)")["error"]["value"], "variables are gone")
	c.expect(http.StatusBadRequest, "POST /execute", `{"code": "1", "context_id": "`+id+`", "language": "python"}`)
	bare.expect(http.StatusNoContent, "DELETE /contexts/"+id, "")
	c.expect(http.StatusNotFound, "POST /execute", `{"code": "1", "context_id": "`+id+`"}`)
	c.expect(http.StatusNotFound, "POST /execute", `{"code": "1", "context_id": "../../etc/passwd"}`)
}

func testBashCells(t *testing.T, c caller) {
	inDefault := func(code, variables string) map[string]object {
		return c.execute(`{"language": "Bash", "code": "` + code + `", "env_vars": {` + variables + `}}`)
	}
	assert.Equal(t, "it's $once\n", inDefault("cd /usr; kept=1; printenv FROM_CREATE", `"FROM_CREATE": "it's $once"`)["stdout"]["text"])
	assert.Equal(t, "/usr 1 yes\n", inDefault("echo $PWD $kept $FROM_CREATE", "")["stdout"]["text"])
	assert.Equal(t, "3", inDefault("exit 3", "")["error"]["value"])
	c.expect(http.StatusBadRequest, "POST /execute", `{"language": "bash", "code": "true", "env_vars": {"a;b": ""}}`)

	id := c.object(http.StatusOK, "POST /contexts", `{"language": "bash", "cwd": "/etc"}`)["id"].(string)
	show := func() any {
		return c.execute(`{"context_id": "` + id + `", "code": "echo $PWD $kept; kept=2"}`)["stdout"]["text"]
	}
	assert.Equal(t, []any{"/etc\n", "/etc 2\n"}, []any{show(), show()})
	c.expect(http.StatusNoContent, "POST /contexts/"+id+"/restart", "")
	assert.Equal(t, "/etc\n", show())
	c.expect(http.StatusNoContent, "DELETE /contexts/"+id, "")
}
