package e2b_test

import (
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestThroughRedis(t *testing.T) {
	t.Parallel()
	c := queued(t)
	_, shared := c.create(`{"templateID": "base", "timeout": 3600, "envVars": {"FROM_CREATE": "yes"}}`)
	for name, test := range map[string]func(*testing.T){
		"life":      func(t *testing.T) { testASandboxsLife(t, c.in(t)) },
		"tenants":   func(t *testing.T) { testTenantsAreApart(t, c.in(t)) },
		"templates": func(t *testing.T) { testTemplatesNameImages(t, c.in(t)) },
		"snapshots": func(t *testing.T) { testSnapshotsKeepFiles(t, c.in(t)) },
		"refusals":  func(t *testing.T) { testWhatIsLackingIsRefusedByName(t, c.in(t), shared.in(t)) },
		"ports":     func(t *testing.T) { testPorts(t, c.in(t)) },
		"network":   func(t *testing.T) { testNetworkRules(t, c.in(t)) },
		"signed":    func(t *testing.T) { testSignedURLs(t, c.in(t), shared.in(t)) },
		"metrics":   func(t *testing.T) { testMetrics(t, c.in(t), shared.in(t)) },
		"login":     func(t *testing.T) { testLoginShellsKeepTheImagesPath(t, c.in(t)) },
		"kills":     func(t *testing.T) { testAKillIsExplained(t, c.in(t)) },
		"pause":     func(t *testing.T) { testPausing(t, c.in(t)) },
		"autopause": func(t *testing.T) { testAutoPauseWithoutMemory(t, c.in(t)) },
		"openai":    func(t *testing.T) { testTheOpenAIAgentsSDKsDefaults(t, c.in(t)) },
		"commands":  func(t *testing.T) { testCommands(t, shared.in(t)) },
		"files":     func(t *testing.T) { testFiles(t, shared.in(t)) },
		"watchers":  func(t *testing.T) { testWatchers(t, shared.in(t)) },
		"metadata":  func(t *testing.T) { testMetadata(t, shared.in(t)) },
		"bash":      func(t *testing.T) { testBashCells(t, shared.in(t)) },
		"cells":     func(t *testing.T) { testCells(t, shared.in(t)) },
	} {
		t.Run(name, test)
	}
}

func TestEmbeddedWithNoTokens(t *testing.T) {
	t.Parallel()
	c := serve(t, embedded(t), false)
	_, inside := c.create(`{"templateID": "code-interpreter-v1"}`)
	inside.with("Content-Type", "application/octet-stream").expect(http.StatusOK, "POST /files?path=n.txt&username=user", "21")
	assert.Equal(t, "21", inside.asUser("user").run("cat n.txt"))
	assert.Equal(t, "42", inside.execute(`{"code": "2 * int(open('n.txt').read())"}`)["result"]["text"])
	assert.Equal(t, "21", c.expect(http.StatusOK, "GET /files?"+inside.signed("n.txt", "read", "user", 0).Encode(), ""))
	testTemplatesNameImages(t, c)

	c.with("Origin", "https://elsewhere.example").expect(http.StatusForbidden, "POST /sandboxes", `{}`)
	inside.with("Origin", "https://elsewhere.example").expect(http.StatusForbidden, "GET /files?path=n.txt", "")
}

func testASandboxsLife(t *testing.T, c caller) {
	created := c.object(http.StatusCreated, "POST /v2/sandboxes",
		`{"templateID": "code-interpreter-v1", "timeout": 600, "metadata": {"a b": "c&d=%"}, "allow_internet_access": false, "new": 1}`)
	id, inside := created["sandboxID"].(string), c.inside(created)
	assert.Subset(t, created, object{"templateID": "code-interpreter-v1", "clientID": "sandq", "envdVersion": "0.6.4"})
	left := func() float64 {
		end, err := time.Parse(time.RFC3339, c.object(http.StatusOK, "GET /sandboxes/"+id, "")["endAt"].(string))
		require.NoError(t, err)
		return time.Until(end).Minutes()
	}
	assert.Subset(t, c.object(http.StatusOK, "GET /sandboxes/"+id, ""),
		object{"state": "running", "cpuCount": 1.0, "memoryMB": 512.0, "diskSizeMB": 64.0, "metadata": object{"a b": "c&d=%"}})
	assert.Equal(t, created, c.object(http.StatusOK, "POST /v2/sandboxes/"+id+"/connect", ""))
	assert.InDelta(t, 10, left(), 3, "connecting does not shorten it")
	c.expect(http.StatusOK, "POST /sandboxes/"+id+"/connect", `{"timeout": 3600}`)
	assert.InDelta(t, 60, left(), 3)

	filter := url.Values{"metadata": {url.Values{url.PathEscape("a b"): {url.PathEscape("c&d=%")}}.Encode()}}.Encode()
	assert.Equal(t, []any{id}, c.listed("GET /v2/sandboxes?"+filter, "sandboxID"))
	assert.Equal(t, "[]\n", c.expect(http.StatusOK, "GET /v2/sandboxes?state=paused", ""))
	all := c.listed("GET /sandboxes", "sandboxID")
	next := c.open("GET /v2/sandboxes?limit=1", "").Header.Get("X-Next-Token") //nolint:bodyclose // at the test's end
	assert.Equal(t, id, all[0])
	assert.Equal(t, all[1:], c.listed("GET /v2/sandboxes?nextToken="+url.QueryEscape(next), "sandboxID"))

	inside.expect(http.StatusNoContent, "GET /health", "")
	_, sleeping := inside.start("sleep 600", "")
	c.expect(http.StatusNoContent, "POST /sandboxes/"+id+"/timeout", `{"timeout": 0}`)
	assert.Equal(t, ran{output: map[string]string{}, code: "unavailable"}, sleeping.rest(), "no exit code is made up")
	testenv.Eventually(t, func(collect *assert.CollectT) {
		assert.NotContains(collect, c.listed("GET /sandboxes", "sandboxID"), id)
	})
	inside.expect(http.StatusBadGateway, "GET /health", "")
	inside.expect(http.StatusBadGateway, "POST /execute", `{"code": "1"}`)
	assert.Equal(t, 404.0, c.object(http.StatusNotFound, "DELETE /sandboxes/"+id, "")["code"])
}

func testTenantsAreApart(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "base"}`)
	bobsID, bobsInside := c.as(bob).create(`{"templateID": "default"}`)
	for _, request := range []string{"GET /sandboxes/" + id, "DELETE /sandboxes/" + id, "POST /sandboxes/" + id + "/connect",
		"POST /v2/sandboxes/" + id + "/connect", "POST /sandboxes/" + id + "/timeout", "POST /sandboxes/" + id + "/snapshots", "POST /sandboxes/" + id + "/fork"} {
		c.as(bob).expect(http.StatusNotFound, request, "")
		c.as(narrow).expect(http.StatusNotFound, request, "")
		c.as("unknown").expect(http.StatusUnauthorized, request, "")
		inside.expect(http.StatusUnauthorized, request, "")
	}
	for _, request := range []string{"GET /sandboxes", "POST /sandboxes", "GET /snapshots", "POST /v3/templates", "GET /templates/aliases/base"} {
		c.as("unknown").expect(http.StatusUnauthorized, request, "")
	}
	assert.Equal(t, []any{bobsID}, c.as(bob).listed("GET /v2/sandboxes", "sandboxID"))
	assert.NotContains(t, c.as(narrow).listed("GET /v2/sandboxes", "sandboxID"), id)
	c.as(narrow).expect(http.StatusForbidden, "POST /sandboxes", `{"templateID": "base"}`)

	for _, stranger := range []caller{bobsInside.with("E2b-Sandbox-Id", id), inside.with("X-Access-Token", "")} {
		for _, request := range []string{"GET /health", "GET /files?path=/etc/passwd", "POST /files?path=x", "POST /execute",
			"POST /process.Process/List", "POST /process.Process/SendSignal", "POST /filesystem.Filesystem/Stat", "POST /filesystem.Filesystem/Remove",
			"POST /filesystem.Filesystem/CreateWatcher", "POST /filesystem.Filesystem/GetWatcherEvents", "POST /filesystem.Filesystem/RemoveWatcher"} {
			stranger.expect(http.StatusUnauthorized, request, "{}")
		}
		assert.Equal(t, "unauthenticated", stranger.stream("/process.Process/Start", `{"process": {"cmd": "true"}}`).rest().code)
	}
	bobsInside.with("E2b-Sandbox-Id", id).expect(http.StatusUnauthorized, "GET /contexts", "")
	inside.with("X-Access-Token", "").expect(http.StatusOK, "GET /contexts", "")
	inside.with("X-Access-Token", "").with("E2b-Sandbox-Id", "default"+id[len("base"):]).expect(http.StatusBadGateway, "GET /contexts", "")
	inside.with("Authorization", "Bearer "+inside.header.Get("X-Access-Token")).expect(http.StatusUnauthorized, "GET /v1/sessions", "")

	c.as(bob).expect(http.StatusNoContent, "DELETE /sandboxes/"+bobsID, "")
	cell := inside.open("POST /execute", `{"code": "import time; print('begun', flush=True); time.sleep(600)"}`) //nolint:bodyclose // at the test's end
	c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
	_, err := io.ReadAll(cell.Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "killing stops a running cell, which gets no result")
	inside.expect(http.StatusBadGateway, "GET /health", "")
}

func testTemplatesNameImages(t *testing.T, c caller) {
	const name, hasPython = "tasks/one", "command -v python3 >/dev/null; echo $?"
	alias, plain := "GET /templates/aliases/"+url.PathEscape(name), testenv.Image(t, "plain")
	c.expect(http.StatusNotFound, alias, "")
	c.expect(http.StatusBadRequest, "POST /v3/templates", `{"name": "base"}`)
	build := c.object(http.StatusAccepted, "POST /v3/templates", `{"name": "`+name+`", "cpuCount": 1, "memoryMB": 256}`)
	assert.Subset(t, build, object{"public": false, "names": []any{name}, "aliases": []any{name}, "tags": []any{}})
	path := "/templates/" + build["templateID"].(string) + "/builds/" + build["buildID"].(string)

	assert.Contains(t, c.expect(http.StatusBadRequest, "POST /v2"+path, `{"fromImage": "other:1"}`), "image")
	assert.Contains(t, c.expect(http.StatusNotImplemented, "POST /v2"+path, `{"fromImage": "`+plain+`", "steps": [{"type": "SHELL"}]}`), "steps")
	c.expect(http.StatusNotFound, "GET "+path+"/status", "")
	c.expect(http.StatusAccepted, "POST /v2"+path, `{"fromImage": "`+plain+`", "steps": []}`)
	assert.Equal(t, "ready", c.object(http.StatusOK, "GET "+path+"/status?logsOffset=0", "")["status"])
	assert.Equal(t, build["templateID"], c.object(http.StatusOK, alias, "")["templateID"])

	id, inside := c.create(`{"templateID": "` + name + `"}`)
	assert.Equal(t, "1\n", inside.run(hasPython))
	assert.Subset(t, c.object(http.StatusOK, "GET /sandboxes/"+id, ""), object{"templateID": name, "memoryMB": 256.0})
	c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
	c.expect(http.StatusNoContent, "DELETE /templates/"+name, "")
	c.expect(http.StatusNotFound, "POST /sandboxes", `{"templateID": "`+name+`"}`)

	id, inside = c.create(`{"metadata": {"sandq.image": "` + plain + `"}}`)
	assert.Equal(t, "1\n", inside.run(hasPython))
	c.expect(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
}

func testSnapshotsKeepFiles(t *testing.T, c caller) {
	id, inside := c.create(`{"templateID": "base", "envVars": {"KEPT": "too"}}`)
	inside.run("echo first > /opt/state")
	snapshot := c.expect(http.StatusCreated, "POST /sandboxes/"+id+"/snapshots", `{"name": "early"}`)
	assert.JSONEq(t, `{"snapshotID": "early", "names": ["early"]}`, snapshot)
	inside.run("echo second > /opt/state")

	assert.Equal(t, []any{"early"}, c.listed("GET /snapshots?sandboxID="+id, "snapshotID"))
	assert.Empty(t, c.listed("GET /snapshots?name=late", "snapshotID"))
	for _, other := range []caller{c.as(bob), c.as(narrow)} {
		assert.Empty(t, other.listed("GET /snapshots", "snapshotID"))
		other.expect(http.StatusNotFound, "DELETE /templates/early", "")
	}
	c.as(bob).expect(http.StatusNotFound, "POST /sandboxes", `{"templateID": "early"}`)
	c.as(narrow).expect(http.StatusForbidden, "POST /sandboxes", `{"templateID": "early"}`)

	restoredID, restored := c.create(`{"templateID": "early"}`)
	assert.Equal(t, "first\n", restored.run("cat /opt/state"))
	fork := decode[[]struct{ Sandbox object }](t, c.expect(http.StatusCreated, "POST /sandboxes/"+id+"/fork", `{"count": 1}`))[0].Sandbox
	assert.Equal(t, "second\ntoo\n", c.inside(fork).run("cat /opt/state; echo $KEPT"))
	for _, each := range []string{id, restoredID, fork["sandboxID"].(string)} {
		c.expect(http.StatusNoContent, "DELETE /sandboxes/"+each, "")
	}
	c.expect(http.StatusNoContent, "DELETE /templates/early", "")
	c.expect(http.StatusNotFound, "DELETE /templates/early", "")
}

func testWhatIsLackingIsRefusedByName(t *testing.T, c, inside caller) {
	sandbox := "/sandboxes/" + inside.header.Get("E2b-Sandbox-Id")
	for _, refused := range []struct {
		caller
		request, body, name string
	}{
		{c, "POST " + sandbox + "/snapshots", `{"memory": true}`, "memory snapshots"},
		{c, "POST /sandboxes", `{"network": {"allowOut": ["example.com"]}}`, "network rules"},
		{c, "PUT " + sandbox + "/network", `{"denyOut": ["192.0.2.1"]}`, "network rules"},
		{c, "POST /sandboxes", `{"volumeMounts": [{"name": "v"}]}`, "volumes"},
		{c, "GET " + sandbox + "/logs", "", "this route"},
		{inside.with("E2b-Sandbox-Port", "8000"), "GET /index.html", "", "exposed ports"},
		{inside, "POST /execute", `{"code": "1", "language": "r"}`, "only Python"},
	} {
		assert.Contains(t, refused.expect(http.StatusNotImplemented, refused.request, refused.body), refused.name)
	}
	c.expect(http.StatusBadRequest, "POST /sandboxes", `{"timeout": "soon"}`)
	c.expect(http.StatusBadRequest, "POST /sandboxes", `{"timeout": -1}`)
	c.expect(http.StatusBadRequest, "POST "+sandbox+"/fork", `{"count": 101}`)
	c.expect(http.StatusBadRequest, "GET /v2/sandboxes?limit=0", "")
}
