package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
)

func TestAKilledWorkersSuccessorTakesItsMachinesBack(t *testing.T) {
	testenv.Heavy(t, "several workers, one after another")
	t.Parallel()
	s := queued(t).with("SANDQ_IMAGE=" + testenv.TaskImage(t, ""))
	s.write("sandq.yaml", "sandboxes: {default: {profile: machine, spares: 0}}")
	worker := s.worker()
	shell := func(session, script string, flags ...string) *process {
		return s.startEnqueue(append([]string{"run", "--session", session, "-l", "sh", "-c", script}, flags...)...)
	}
	require.Equal(t, 0, s.enqueue("sessions", "create", "task", "--label", "run=1", "-e", "KEY=value", "--disk", "1GiB").code)
	assert.Equal(t, outcome{0, "agent /tmp value\n", ""},
		shell("task", "echo $(id -un) $PWD $KEY | tee note >&2; tail -f /dev/null &", "--run-as", "agent", "--cwd", "/tmp", "--merge-output").wait())
	running := shell("task", "echo started; sleep 250")
	running.await(&running.stdout, "started")

	worker.signal(syscall.SIGKILL).wait()
	s.worker()
	assert.Equal(t, 119, running.wait().code, "the running job is lost")
	assert.Equal(t, outcome{0, "agent /tmp value\n1 0\n", ""}, shell("task", "cat /tmp/note; echo $(cat /proc/[0-9]*/comm | grep -c tail) $(cat /proc/[0-9]*/comm | grep -c sleep)").wait())

	assert.Equal(t, 0, s.enqueue("sessions", "extend", "task", "--lifetime", "7200").code)
	assert.Regexp(t, `task .* running +\d+ hours? from now`, s.enqueue("sessions", "--label", "run=1").stdout)
	assert.Equal(t, "[]\n", s.enqueue("sessions", "--label", "run=2", "--json").stdout)
	snapshot := strings.TrimSpace(s.enqueue("sessions", "snapshot", "task").stdout)
	assert.Contains(t, s.enqueue("snapshots").stdout, snapshot+"  default")
	require.Equal(t, 0, s.enqueue("sessions", "create", "fork", "--snapshot", snapshot).code)
	assert.Equal(t, snapshot, decode[fleet.Session](t, s.enqueue("sessions", "get", "fork").stdout).Lease.Snapshot)
	assert.Equal(t, 0, s.enqueue("sessions", "close", "task", "fork").code)
	assert.Equal(t, 0, s.enqueue("snapshots", "delete", snapshot).code)
	assert.Equal(t, 1, s.enqueue("snapshots", "delete", snapshot).code)
}
