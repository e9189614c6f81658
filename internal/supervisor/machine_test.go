package supervisor_test

import (
	"context"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

// machine is a container whose supervisor is root, and whose stdin stays open between workers.
type machine struct {
	*testing.T
	config supervisor.Config
	conn   *supervisor.Conn
	// stdin and hangUp are those of the present worker's stream.
	stdin  io.Writer
	hangUp func()
}

func startMachine(t *testing.T, image supervisor.Machine, grace time.Duration) *machine {
	files, err := supervisor.FilesFor(runtime.GOARCH)
	require.NoError(t, err)
	folder, unpack := t.TempDir(), exec.Command("tar", "-x")
	unpack.Dir = folder
	unpack.Stdin, err = files.Archive()
	require.NoError(t, err)
	require.NoError(t, unpack.Run())
	require.NoError(t, os.Chmod(folder, 0o755))

	args := []string{"run", "--detach", "--interactive", "--rm", "--network=none", "--log-driver=none", "--memory=256m", "--pids-limit=100", "--user=0:0", "--cap-drop=ALL"}
	for _, capability := range []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "KILL"} {
		args = append(args, "--cap-add="+capability)
	}
	id := testenv.Output(t, "docker", append(args, "--volume="+folder+":"+supervisor.Volume+":ro", "--entrypoint="+supervisor.Program, testenv.Image(t, "python"))...)
	t.Cleanup(func() { _ = exec.Command("docker", "rm", "--force", id).Run() })
	m := &machine{T: t, config: supervisor.Config{Machine: &image, Grace: grace, ID: id, Memory: 256 * limits.MiB}}
	m.attach(supervisor.Start)
	return m
}

func (m *machine) attach(connect func(context.Context, io.Writer, io.Reader, func(), supervisor.Config) (*supervisor.Conn, error)) {
	command := exec.Command("docker", "attach", "--sig-proxy=false", m.config.ID)
	stdin, err := command.StdinPipe()
	require.NoError(m, err)
	stdout, err := command.StdoutPipe()
	require.NoError(m, err)
	require.NoError(m, command.Start())
	m.stdin, m.hangUp = stdin, sync.OnceFunc(func() { _, _ = command.Process.Kill(), command.Wait() })
	m.Cleanup(m.hangUp)
	m.conn, err = connect(m.Context(), stdin, stdout, m.hangUp, m.config)
	require.NoError(m, err)
}

func (m *machine) run(step supervisor.Step) (supervisor.Exit, string) {
	var output strings.Builder
	step.Retain, step.Output = true, func(_ limits.Stream, data []byte) bool { output.Write(data); return true }
	exit, err := m.conn.Run(m.Context(), step)
	require.NoError(m, err)
	return exit, output.String()
}

func (m *machine) prints(want string, step supervisor.Step) {
	m.Helper()
	exit, output := m.run(step)
	assert.Equal(m, want, strings.TrimSpace(output), "%+v", exit)
}

func script(user, text string) supervisor.Step {
	return supervisor.Step{User: user, Argv: []string{"sh", "{file}"}, Source: []byte(text), SourceName: "main.sh"}
}

func cell(text string) supervisor.Step {
	return supervisor.Step{Mode: supervisor.Cell, Source: []byte(text), SourceName: "main.py"}
}

func TestAMachinesStepsRunAsTheirUser(t *testing.T) {
	t.Parallel()
	m := startMachine(t, supervisor.Machine{User: "daemon", Dir: "/srv/app"}, 0)
	m.prints("daemon /srv/app /usr/sbin", script("", `touch mine; echo "$(id -un) $PWD $HOME" >/dev/stdout`))
	m.prints("", script("root", `echo ada:x:1500:1500::/home/ada:/bin/sh >>/etc/passwd; echo crew:x:1600:ada >>/etc/group; rm -rf /tmp; mkdir -m 1777 /tmp`))

	step := script("ada", `echo $(id -G) $USER $HOME $PWD $(stat -c %u sub sub/file) $(grep CapEff /proc/self/status)`)
	step.Folder, step.Files = "/tmp", []supervisor.File{{Path: "sub/file"}}
	m.prints("1500 1600 ada /home/ada /tmp 1500 1500 CapEff: 0000000000000000", step)

	exit, _ := m.run(script("nobody-at-all", ""))
	assert.Equal(t, []any{supervisor.NotPrepared, "user"}, []any{exit.Cause, exit.Field})
	step.Folder = "/missing"
	exit, _ = m.run(step)
	assert.Equal(t, []any{supervisor.NotPrepared, "cwd"}, []any{exit.Cause, exit.Field})

	// A timeout ends another user's processes, and spares those of earlier steps.
	m.prints("", cell("import os, subprocess; kept = subprocess.Popen(['sleep', '1000'])"))
	step = cell("subprocess.run(['sleep', '1001'])")
	step.RunLimit = 200 * time.Millisecond
	exit, _ = m.run(step)
	assert.Equal(t, supervisor.RunLimitReached, exit.Cause)
	step = script("ada", "setsid sleep 1002 & sleep 1003")
	step.RunLimit = 200 * time.Millisecond
	m.run(step)
	m.prints("sleep1000", script("root", `cat /proc/[0-9]*/cmdline 2>/dev/null | tr -d '\0' | grep -o 'sleep100[0-9]'`))
	m.prints("1", cell("print(os.getuid())"))

	usage, err := m.conn.Usage(t.Context())
	require.NoError(t, err)
	assert.Greater(t, usage.Memory, limits.MiB)
	assert.Less(t, usage.Memory, 256*limits.MiB)
}

func TestANewWorkerTakesOverInTheMiddleOfAFrame(t *testing.T) {
	t.Parallel()
	m := startMachine(t, supervisor.Machine{}, time.Hour)
	m.prints("", cell("kept = 42"))
	_, err := m.conn.Call(t.Context(), wire.Request{Process: "echo", Argv: []string{"sh", "-c", "echo before; exec cat"}, OpenInput: true}, nil)
	require.NoError(t, err)

	flood, flowing, lost := script("", "exec yes flood"), make(chan struct{}), make(chan error)
	began := sync.OnceFunc(func() { close(flowing) })
	flood.Retain, flood.Output = true, func(limits.Stream, []byte) bool { began(); return true }
	go func(conn *supervisor.Conn) {
		_, err := conn.Run(context.Background(), flood)
		lost <- err
	}(m.conn)
	testenv.Receive(t, flowing)
	_, err = m.stdin.Write(wire.Append(nil, wire.Prepare, 9, make([]byte, 1<<20))[:512<<10]) // more than the pipes on its way hold
	require.NoError(t, err)
	m.hangUp()
	require.Error(t, testenv.Receive(t, lost))

	m.attach(supervisor.Resume)
	m.prints("", script("", `cat /proc/[0-9]*/comm | grep -x yes`))
	exit, output := m.run(cell("print(kept)"))
	assert.Equal(t, []any{"42\n", false}, []any{output, exit.StateLost})
	for _, request := range []wire.Request{{Op: wire.OpWrite, EndInput: true}, {Op: wire.OpAwait}} {
		request.Process, request.Wait = "echo", time.Minute
		_, err = m.conn.Call(t.Context(), request, []byte("after\n"))
		require.NoError(t, err)
	}
	frames, err := m.conn.Call(t.Context(), wire.Request{Op: wire.OpRead, Process: "echo"}, nil)
	require.NoError(t, err)
	assert.Contains(t, string(frames), "before\nafter\n")
}

func TestASupervisorWhoseWorkerDoesNotReturnExits(t *testing.T) {
	t.Parallel()
	const grace = 4 * time.Second
	m := startMachine(t, supervisor.Machine{}, grace)
	m.prints("alive", script("", "sleep 5; echo alive")) // only pings cross meanwhile
	m.hangUp()
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.Empty(c, testenv.Output(t, "docker", "ps", "--all", "--quiet", "--filter", "id="+m.config.ID))
	})
}
