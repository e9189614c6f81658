package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
)

func TestAKilledCreateStartsNoSession(t *testing.T) {
	t.Parallel()
	s := queued(t)
	waiting := func() (count int) {
		for _, queue := range decode[[]fleet.Queue](t, s.enqueue("queues", "--json").stdout) {
			count += queue.Waiting
		}
		return count
	}
	s.write("sandq.yaml", "sandboxes: {default: {spares: 0, max_scopes: 1}}")
	s.worker()
	require.Zero(t, s.enqueue("sessions", "create", "first").code)
	creating := s.startEnqueue("sessions", "create", "second")
	s.slowly("it waits for room", func() bool { return waiting() == 1 })
	creating.signal(syscall.SIGKILL).wait()
	s.slowly("it is cancelled", func() bool { return waiting() == 0 })

	require.Zero(t, s.enqueue("sessions", "close", "first").code)
	assert.Equal(t, "[]\n", s.enqueue("sessions", "--json").stdout)
}

func TestTwoAttachedBatchesDoNotEvictEachOthersSessions(t *testing.T) {
	testenv.Heavy(t, "a container for each of many sessions")
	t.Parallel()
	s := queued(t)
	s.write("sandq.yaml", "sandboxes: {default: {spares: 0, max_scopes: 2}}")
	s.worker("--concurrency", "2")
	const step = `{"language": "sh", "code": "sleep 0.1; echo >>steps; wc -l <steps", "scope": "session", ` +
		`"identity": {"agent": "a", "user": %q, "session": "%d"}}`
	var batches []*process
	for _, name := range []string{"x", "y", "z"} {
		var lines []string
		for i := range 16 {
			lines = append(lines, fmt.Sprintf(step, name, i/4))
		}
		s.write(name, lines...)
		batches = append(batches, s.startEnqueue("batch", name))
	}
	for _, batch := range batches {
		all := results(t, batch.wait().stdout)
		require.Len(t, all, 16)
		for i, result := range all {
			assert.Equal(t, fmt.Sprintln(i%4+1), result.Stdout, "%s: %s", result.Status, result.Error)
		}
	}
}

func TestASessionIsPausedAndResumedByCommand(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and saves several containers")
	}
	t.Parallel()
	s := queued(t)
	s.worker()
	run := func(arguments ...string) string {
		ran := s.enqueue(arguments...)
		require.Zero(t, ran.code, ran.stderr)
		return ran.stdout + ran.stderr
	}
	run("sessions", "create", "s", "--auto-pause", "files")
	run("run", "--session", "s", "--", "sh", "-c", "echo kept > note")
	run("sessions", "pause", "s", "--no-memory")
	assert.Contains(t, run("sessions"), "paused")
	assert.Contains(t, s.enqueue("run", "--session", "s", "--", "true").stderr, "paused; resume it first")
	run("sessions", "resume", "s")
	assert.Regexp(t, "^kept\n.*restored from its saved files", run("run", "--session", "s", "--", "cat", "note"))
	run("sessions", "close", "s")
}

func TestE2BShowsASandboxWhoseOnlyWorkerDiedAsPaused(t *testing.T) {
	t.Parallel()
	s, address := queued(t), testenv.FreeAddr(t)
	worker := s.worker()
	s.startEnqueue("serve", "--listen", address)
	server := testenv.Client{URL: "http://" + address}
	server.Await(t, "/readyz", http.StatusOK)
	status, answer := server.Call(http.MethodPost, "/sandboxes", `{"timeout": 3600}`)
	require.Equal(t, http.StatusCreated, status, answer)
	path := "/sandboxes/" + decode[map[string]any](t, answer)["sandboxID"].(string)
	becomes := func(state string) {
		s.slowly(state, func() bool { return strings.Contains(server.Await(t, path, http.StatusOK), `"state":"`+state) })
	}
	becomes("running")

	worker.signal(syscall.SIGKILL).wait()
	becomes("paused")
	assert.Equal(t, "[]\n", server.Await(t, "/v2/sandboxes?state=running", http.StatusOK))

	s.worker()
	becomes("running")
	status, answer = server.Call(http.MethodDelete, path, "")
	assert.Equal(t, http.StatusNoContent, status, answer)
}
