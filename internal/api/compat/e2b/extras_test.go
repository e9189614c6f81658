package e2b_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// signed is the query that the SDKs make. An expiry of zero means none.
func (c caller) signed(path, operation, user string, expiry int64) url.Values {
	query := url.Values{"path": {path}}
	text := fmt.Sprintf("%s:%s:%s:%s", path, operation, user, c.header.Get("X-Access-Token"))
	if user != "" {
		query.Set("username", user)
	}
	if expiry != 0 {
		text += fmt.Sprint(":", expiry)
		query.Set("signature_expiration", fmt.Sprint(expiry))
	}
	sum := sha256.Sum256([]byte(text))
	query.Set("signature", "v1_"+strings.TrimRight(base64.StdEncoding.EncodeToString(sum[:]), "="))
	return query
}

func testSignedURLs(t *testing.T, c, inside caller) {
	const path = "/tmp/signed: é"
	anybody := caller{t: t, url: c.url, header: http.Header{"Content-Type": {"application/octet-stream"}}}
	soon := time.Now().Unix() + 600
	anybody.expect(http.StatusOK, "POST /files?"+inside.signed(path, "write", "", soon).Encode(), "alice's")
	read := inside.signed(path, "read", "", 0)
	assert.Equal(t, "alice's", anybody.expect(http.StatusOK, "GET /files?"+read.Encode(), ""))

	id, bobs := c.as(bob).create(`{"templateID": "default"}`)
	anybody.with("E2b-Sandbox-Id", inside.header.Get("E2b-Sandbox-Id")).
		expect(http.StatusNotFound, "GET /files?"+bobs.signed(path, "read", "", 0).Encode(), "")
	c.as(bob).expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")

	anybody.expect(http.StatusUnauthorized, "POST /files?"+read.Encode(), "a URL for reading")
	for name, value := range map[string]string{"path": "/etc/shadow", "username": "root", "signature_expiration": fmt.Sprint(soon + 1)} {
		changed := inside.signed(path, "read", "nobody", soon)
		changed.Set(name, value)
		anybody.expect(http.StatusUnauthorized, "GET /files?"+changed.Encode(), "")
	}
	assert.Contains(t, anybody.expect(http.StatusUnauthorized, "GET /files?"+inside.signed(path, "read", "", soon-700).Encode(), ""), "expired")
	anybody.expect(http.StatusBadRequest, "GET /files?path=a&signature=x&signature_expiration=soon", "")
}

func testMetrics(t *testing.T, c, inside caller) {
	request := "GET /sandboxes/" + inside.header.Get("E2b-Sandbox-Id") + "/metrics"
	inside.run("head -c 3000000 /dev/urandom > /opt/measured")
	all := decode[[]object](t, c.expect(http.StatusOK, request, ""))
	require.NotEmpty(t, all)
	last := all[len(all)-1]
	assert.Subset(t, last, object{"cpuCount": 1.0, "memTotal": float64(1 << 30), "diskTotal": float64(10 << 30)})
	assert.InDelta(t, time.Now().Unix(), last["timestampUnix"], 60)
	assert.InDelta(t, 50, last["cpuUsedPct"], 50)
	assert.Contains(t, last, "memCache")
	assert.Greater(t, last["memUsed"], 1e5)
	assert.InDelta(t, 8e6, last["diskUsed"], 5e6)

	assert.Empty(t, c.listed(request+"?end=1000", "timestamp"))
	assert.Empty(t, c.listed(fmt.Sprint(request, "?start=", time.Now().Unix()+600), "timestamp"))
	c.expect(http.StatusBadRequest, request+"?start=today", "")
	c.as(bob).expect(http.StatusNotFound, request, "")
}

// login runs a command as the SDKs do. more has further members of the process.
func (c caller) login(script, more string) ran {
	c.t.Helper()
	return c.stream("/process.Process/Start",
		fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", %q] %s}, "stdin": false}`, script, more)).rest()
}

func testLoginShellsKeepTheImagesPath(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "base", "metadata": {"sandq.image": "` + withOwnPath(t) + `"}}`)
	defer c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
	assert.Equal(t, map[string]string{"stdout": "own tool\nown tool\n"}, inside.login("mytool; python3; env | grep -i sandq_[lpfr]", "").output)
	assert.Regexp(t, "^/given:/bin:", inside.login("echo $PATH", `, "envs": {"PATH": "/given:/bin"}`).output["stdout"])

	inside.run(`echo 'PATH=/first:$PATH:/last' > /etc/profile.d/more.sh`)
	assert.Regexp(t, "^/first:/opt/own:/usr/bin:/bin:.*:/last\n$", inside.asUser("nobody").login("echo $PATH", "").output["stdout"])

	terminal := inside.stream("/process.Process/Start", `{"process": {"cmd": "/bin/bash", "args": ["-i", "-l"]}, "pty": {}, "tag": "shell"}`)
	require.Contains(t, terminal.next(), "start")
	typed := base64.StdEncoding.EncodeToString([]byte("mytool; exit\n"))
	inside.expect(http.StatusOK, "POST /process.Process/SendInput", `{"process": {"tag": "shell"}, "input": {"pty": "`+typed+`"}}`)
	assert.Contains(t, terminal.rest().output["pty"], "own tool")

	sleeping := inside.stream("/process.Process/Start", `{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "sleep 600"]}}`)
	require.Contains(t, sleeping.next(), "start")
	assert.Contains(t, inside.expect(http.StatusOK, "POST /process.Process/List", "{}"), `["-l","-c","sleep 600"]`)
}

func testAKillIsExplained(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "small"}`)
	defer c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
	const hog = "dd if=/dev/zero of=/dev/null bs=100M count=1"
	for script, reason := range map[string]string{
		"exec " + hog: "out of memory", hog + "; exit $?": "out of memory",
		"for i in $(seq 400); do head -c 500000 /dev/zero > /opt/$i; sleep 0.02; done": "out of disk space",
	} {
		killed := inside.login(script, "")
		assert.Contains(t, killed.output["stderr"], reason, script)
		assert.Contains(t, killed.end.(object)["error"], reason, script)
	}
	inside.with("Content-Type", "application/octet-stream").expect(http.StatusInsufficientStorage, "POST /files?path=/opt/more", "x")
	assert.Empty(t, inside.login("rm /opt/*; exit 137", "").output, "the sandbox stays, and an exit code alone is no kill")
}
