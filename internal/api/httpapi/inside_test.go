package httpapi_test

import (
	"archive/tar"
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/testenv"
)

// Each mode has one session of alice's, with a job that runs throughout.
func TestProcessesAndFilesBesideAJob(t *testing.T) {
	t.Parallel()
	for mode, open := range map[string]func(*testing.T) *testServer{
		"embedded": func(t *testing.T) *testServer { return serve(t, dockerPool(t, "python")) },
		"redis":    func(t *testing.T) *testServer { return serveQueue(t, consumer.Over(dockerPool(t, "python").Pool)) },
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := open(t)
			job := shell("mkfifo /tmp/gate; touch /tmp/began; cat /tmp/gate")
			job["timeout_seconds"] = 300
			answer, hangUp := s.begin(alice, "POST /v1/jobs?wait=true", job)
			defer hangUp()
			testenv.Eventually(t, func(c *assert.CollectT) {
				assert.Equal(c, http.StatusOK, s.do(alice, "GET "+session+"/files/stat?path=/tmp/began", nil).status)
			})
			t.Run("processes run", s.processesRun) // first, since it expects no others
			t.Run("files move at any path", s.filesMove)
			t.Run("ports are served", s.portsAreServed)
			t.Run("no route reaches another tenant's", s.noRouteReachesAnotherTenants)
			s.sh(t, "echo undisturbed >/tmp/gate")
			assert.Contains(t, testenv.Receive(t, answer).body, `"stdout":"undisturbed\n"`)
		})
	}
}

const processes = session + "/processes"

func (s *testServer) start(t *testing.T, process object) inside.Process {
	t.Helper()
	return decode[inside.Process](t, s.do(alice, "POST "+processes, process), http.StatusCreated)
}

func (s *testServer) wait(t *testing.T, id string) inside.Process {
	t.Helper()
	return decode[inside.Process](t, s.do(alice, "GET "+processes+"/"+id+"?wait=true", nil), http.StatusOK)
}

func sh(script string) []string { return []string{"sh", "-c", script} }

// sh runs a script that must succeed as a process, and returns its output.
func (s *testServer) sh(t *testing.T, script string) string {
	t.Helper()
	id := s.start(t, object{"command": sh(script)}).ID
	ended := s.wait(t, id)
	text := s.readUntil(t, id, "")
	require.Equal(t, new(0), ended.ExitCode, text)
	return text
}

// code checks that the response is a problem, and returns the word for its kind.
func code(t *testing.T, r response, status int) any {
	t.Helper()
	problem := decode[huma.ErrorModel](t, r, status)
	require.NotEmpty(t, problem.Errors, r.body)
	return problem.Errors[0].Value
}

func tarOf(t *testing.T, headers ...tar.Header) string {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, header := range headers {
		require.NoError(t, archive.WriteHeader(&header))
		_, err := archive.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return packed.String()
}

// validBodies has one for each route into a session that checks its body first.
var validBodies = map[string]any{
	"start-process": object{"command": []string{"true"}}, "write-stdin": object{"text": "x"},
	"signal-process": object{"signal": "SIGCONT"}, "resize-terminal": object{"rows": 1, "columns": 1},
	"set-network": object{"policy": "none"}, "upload-folder": strings.Repeat("\x00", 1024), // an empty tar
}

// The test of every route has a pool with no containers. Here the same requests do reach the owner's.
func (s *testServer) noRouteReachesAnotherTenants(t *testing.T) {
	s.wait(t, s.start(t, object{"id": "ended", "command": sh("mkdir /tmp/f-list-folder /tmp/f-download-folder")}).ID)
	tried := 0
	for line, described := range operations(t, s, "") {
		if !strings.Contains(line, "/processes") && !strings.Contains(line, "/files") {
			continue
		}
		line = strings.NewReplacer("/u/mine", "/u/s", "path=f", "path=/tmp/f", "/mine/events", "/ended/events").Replace(line)
		switch described.OperationID {
		case "upload-file":
			line += "&require_state=true"
		case "list-folder", "download-folder", "upload-folder", "make-folder":
			line += "-" + described.OperationID
		}
		s.do(alice, "PUT "+file("/tmp/f"), "private\n")
		if strings.Contains(line, "/processes/mine") {
			s.start(t, object{"id": "mine", "command": []string{"cat"}, "terminal": object{}})
		}
		for _, token := range []string{bob, operator} {
			assert.Equal(t, "no_session", code(t, s.do(token, line, validBodies[described.OperationID]), http.StatusNotFound), line)
		}
		assert.Equal(t, "private\n", s.do(alice, "GET "+file("/tmp/f"), nil).body)
		r := s.do(alice, line, validBodies[described.OperationID])
		assert.Equal(t, 2, r.status/100, "%s: %s", line, r.body)
		s.do(alice, "DELETE "+processes+"/mine", nil)
		tried++
	}
	assert.GreaterOrEqual(t, tried, 18)
}
