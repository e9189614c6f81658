package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestSandqDockerRunsWhatMiniSweAgentCalls(t *testing.T) {
	testenv.Heavy(t, "many runs of the command")
	t.Parallel()
	s, image := queued(t), testenv.Image(t, "plain")
	s.write("sandq.yaml", fmt.Sprintf(`sandboxes:
  default: {profile: machine, spares: 0, allowed_images: [%[1]q]}
  locked: {image: %[1]q, spares: 0, allowed_images: [%[1]q]}`, image))
	s.worker("--drain-seconds", "0", "--session-grace-seconds", "0")
	program := filepath.Join(s.folder, "sandq-docker")
	require.NoError(t, os.Symlink(testenv.Binary(t, "sandq"), program))
	docker := func(args ...string) outcome { return s.start(program, nil, args...).wait() }

	run := []string{"run", "-d", "--name", "mini-1", "-w", "/testbed", "--rm", "-e", "A=run", "--memory", "256m", image, "sleep", "2h"}
	require.Equal(t, outcome{stdout: "mini-1\n"}, docker(run...))
	assert.Equal(t, outcome{3, "/testbed root run b=c\n", "oops\n"},
		docker("exec", "-e", "B=b=c", "mini-1", "bash", "-lc", `echo $PWD $(whoami) $A $B; echo oops >&2; exit 3`))
	assert.Equal(t, "1\n2\n3\nnobody /usr\n",
		s.shell(`sandq docker exec -w /usr -u nobody mini-1 sh -c 'echo 1; echo 2 >&2; echo 3; echo $(whoami) $PWD' 2>&1`).stdout)
	assert.Equal(t, "5\n", s.start(program, strings.NewReader("input"), "exec", "-i", "mini-1", "wc", "-c").wait().stdout)
	assert.Equal(t, 143, docker("exec", "mini-1", "sh", "-c", "kill $$").code)
	assert.Equal(t, 127, docker("exec", "mini-1", "no-such-program").code)
	assert.Equal(t, 126, docker("exec", "mini-1", "/etc/passwd").code)

	abandoned := s.start(program, nil, "exec", "mini-1", "sh", "-c", "echo begun; sleep 600")
	abandoned.await(&abandoned.stdout, "begun")
	abandoned.signal(syscall.SIGKILL).wait()
	assert.Zero(t, docker("exec", "mini-1", "true").code, "a command that timed out does not hold up the next")

	for why, args := range map[string][]string{
		"is in use":        run,
		"profile: machine": {"run", "-d", "--sandbox", "locked", image, "sleep", "1"},
		"must be sleep":    {"run", "-d", image, "python", "app.py"},
		"image":            {"run", "-d", "other:1", "sleep", "1"},
		"--privileged":     {"run", "-d", "--privileged", image, "sleep", "1"},
	} {
		refused := docker(args...)
		assert.NotZero(t, refused.code, why)
		assert.Contains(t, refused.stderr, why)
	}

	assert.Equal(t, outcome{stdout: "mini-1\n"}, docker("stop", "mini-1"))
	assert.Equal(t, 125, docker("exec", "mini-1", "true").code, "and not an empty container")
	assert.Equal(t, outcome{}, docker("rm", "-f", "mini-1"))
}
