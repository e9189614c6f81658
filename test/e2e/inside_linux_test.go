package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/testenv"
)

func machineSite(t *testing.T, s *site) *site {
	s = s.with("SANDQ_IMAGE=" + testenv.TaskImage(t, ""))
	s.write("sandq.yaml", "sandboxes: {default: {profile: machine, spares: 0}}")
	return s
}

func TestProcessesAndFilesOutlastAWorker(t *testing.T) {
	testenv.Heavy(t, "several workers, one after another")
	t.Parallel()
	s := machineSite(t, queued(t))
	worker := s.worker()
	require.Equal(t, 0, s.enqueue("sessions", "create", "task", "-e", "KEY=value").code)
	defer s.enqueue("sessions", "close", "task")

	assert.Equal(t, outcome{}, s.pipe("#!/bin/sh\necho $(id -un) $PWD $HOME $KEY $TASK; cat >&2; exit 4", "files", "write", "task", "~/bin/echo", "--mode", "755", "--as-user", "agent"))
	entry := decode[inside.Entry](t, s.enqueue("files", "stat", "task", "/home/agent/bin").stdout)
	assert.Equal(t, []string{"folder", "agent"}, []string{entry.Type, entry.Owner})
	refused := s.pipe("x", "files", "write", "task", "/etc/passwd", "--as-user", "agent")
	assert.Equal(t, outcome{1, "", "enqueue: /etc/passwd: permission denied\n"}, refused)
	assert.Equal(t, outcome{0, "echo\n", ""}, s.enqueue("processes", "start", "task", "--id", "echo", "--stdin", "--as-user", "agent", "--", "/home/agent/bin/echo"))
	follower := s.startEnqueue("processes", "output", "task", "echo", "--follow")
	follower.await(&follower.stdout, "\n")

	worker.signal(syscall.SIGKILL).wait()
	s.worker()
	s.slowly("the session is resumed", func() bool { return strings.Contains(s.enqueue("processes", "task").stdout, "running") })
	assert.Equal(t, outcome{}, s.pipe("after\n", "processes", "input", "task", "echo", "--close"))
	whole := outcome{4, "agent /task /home/agent value one\n", "after\n"}
	assert.Equal(t, whole, follower.wait())
	assert.Equal(t, outcome{0, whole.stdout, whole.stderr}, s.enqueue("processes", "output", "task", "echo"))
	assert.Equal(t, 4, s.enqueue("processes", "wait", "task", "echo").code)

	assert.Equal(t, outcome{}, s.pipe(s.enqueue("files", "pack", "task", "/home/agent").stdout, "files", "unpack", "task", "copy"))
	assert.Equal(t, outcome{}, s.enqueue("files", "move", "task", "/data", "copy/data"), "a folder that came with the image")
	assert.Regexp(t, `file +0755 +root .* /task/copy/bin/echo`, s.enqueue("files", "task", "copy", "--depth", "2").stdout)
	assert.Equal(t, "seed\n", s.enqueue("files", "read", "task", "copy/data/seed").stdout)
	assert.Equal(t, outcome{}, s.enqueue("files", "remove", "task", "copy", "-r"))

	assert.Equal(t, outcome{3, "ROOT\n", ""}, s.pipe("id -un | tr a-z A-Z; exit 3", "shell", "task"))
	assert.Equal(t, 2, s.enqueue("shell", "task", "--as-user", "absent").code)
	interrupted := s.startEnqueue("shell", "task", "--", "sh", "-c", "echo started; sleep 1000")
	interrupted.await(&interrupted.stdout, "started")
	assert.Equal(t, 130, interrupted.signal(syscall.SIGINT).wait().code)
	assert.NotContains(t, s.enqueue("processes", "task").stdout, "running")
}

func TestAPersonGetsATerminal(t *testing.T) {
	t.Parallel()
	s := machineSite(t, embedded(t))
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer func() { _ = keyboard.Close() }()
	fd := int(keyboard.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 101}))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer func() { _ = terminal.Close() }()

	command := exec.CommandContext(t.Context(), testenv.Binary(t, "enqueue"), "shell", "new")
	command.Dir, command.Env, command.Stdin, command.Stdout, command.Stderr = s.folder, s.env, terminal, terminal, terminal
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, command.Start())
	var screen transcript
	go func() { _, _ = io.Copy(&screen, keyboard) }()
	until := func(keys, wanted string) {
		t.Helper()
		_, err := keyboard.WriteString(keys)
		require.NoError(t, err)
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, screen.String(), wanted) })
	}
	until("", "# ")
	until("stty size\r", "31 101")
	until(`sh -c 'trap "stty size" WINCH; echo $((6*7)); while :; do sleep 0.1; done'`+"\r", "42")
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 41, Col: 121}))
	until("", "41 121")
	until("\x03", "^C") // which stops the loop, and not this end
	until("exit 7\r", "exit 7")
	assert.EqualError(t, command.Wait(), "exit status 7")
	settings, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	require.NoError(t, err)
	assert.NotZero(t, settings.Lflag&unix.ECHO, "the terminal is as it was")
}
