package sandbox

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
)

// quirks gives an ordinary Python the faults of other images' Pythons, as the variable QUIRK says.
const quirks = `
import errno, os, sys
quirk = os.environ["QUIRK"]
def unsupported(*args): raise OSError(errno.ENOSYS, "Function not implemented")
if quirk == "starts with a file open":
    kept = open(__file__)
elif quirk == "has no memfd_create":
    del os.memfd_create
elif quirk == "has musl's sched_getscheduler":
    os.sched_getscheduler = unsupported
elif quirk == "has no ctypes":
    sys.modules["_ctypes"] = None
elif quirk == "crashes as a zygote" and os.getcwd().startswith("/.sandq") and "main.py" in open("/proc/self/cmdline").read():
    os.abort()
elif quirk == "crashes after a fork":
    import random
    os.register_at_fork(after_in_child=os.abort)
elif quirk == "opens a file after a fork":
    import random
    os.register_at_fork(after_in_child=lambda: os.open(__file__, os.O_RDONLY))
`

func TestEveryPythonGivesTheSameVerdict(t *testing.T) {
	testenv.Heavy(t, "an image of its own, and a container for each quirk")
	t.Parallel()
	def := local(t, "python")
	def.Image = testenv.BuildImage(t, "FROM "+def.Image+"\nCOPY sitecustomize.py /opt/\nENV PYTHONPATH=/opt", "sitecustomize.py", quirks)
	for quirk, whyNotForked := range map[string]string{
		"starts with a file open":       "",
		"has no memfd_create":           "",
		"has musl's sched_getscheduler": "",
		"has no ctypes":                 "_ctypes",
		"crashes as a zygote":           "SIGABRT",
		"crashes after a fork":          "",
		"opens a file after a fork":     "",
	} {
		t.Run("one that "+quirk, func(t *testing.T) {
			def.Environment = map[string]string{"QUIRK": quirk}
			c := start(t, open(t, def), Request{})
			assert.Equal(t, whyNotForked == "", c.Abilities().NoFork == "", c.Abilities())
			assert.Contains(t, c.Abilities().NoFork, whyNotForked)

			step := python("import sys; print(input(), 'heapq' in sys.modules); 1 / 0")
			step.Stdin = []byte("given")
			for _, step.Retain = range []bool{false, true} {
				step.Scrub = !step.Retain
				got := run(t, c, step)
				forked := map[bool]string{true: "True", false: "False"}[whyNotForked == "" && !strings.Contains(quirk, "after a fork")]
				assert.Equal(t, []any{"given " + forked + "\n", 1, step.Scrub}, []any{got.stdout, got.Code, got.Clean})
				assert.Regexp(t, `(?s)^Traceback[^\n]*\n  File "[^"]*main.py", line 1, in <module>\n.*ZeroDivisionError`, got.stderr)
			}
			assert.Equal(t, "shell", succeed(t, c, shell("echo shell")))

			cell := python("x = 20")
			cell.Mode = supervisor.Cell
			succeed(t, c, cell)
			cell.Source = []byte("x + 1")
			assert.Equal(t, new("21"), run(t, c, cell).Value)
		})
	}
}

func TestAnOldPythonFirstOnThePathCostsOnlyTheFork(t *testing.T) {
	t.Parallel()
	def := local(t, "empty")
	const old = "#!/bin/sh\ncase $PWD in /.sandq*) echo 'SyntaxError: invalid syntax' >&2; exit 1;; esac\necho ran \"$@\"\n"
	def.Image = testenv.BuildImage(t, "FROM "+testenv.TaskImage(t, "")+"\nCOPY python3 /bin/\nRUN chmod 755 /bin/python3", "python3", old)
	c := start(t, open(t, def), Request{})
	assert.Contains(t, c.Abilities().NoFork, "SyntaxError")
	step := python("")
	step.Retain, step.Scrub = false, true
	got := run(t, c, step)
	assert.Equal(t, "ran main.py\n", got.stdout)
	assert.True(t, got.Clean)

	step.Mode, step.Retain = supervisor.Cell, true
	got = run(t, c, step)
	assert.Equal(t, supervisor.NotFound, got.Cause)
	assert.Contains(t, got.Detail, "3.8 or later")
}

func TestAPythonWithoutBytecodeGetsItOnce(t *testing.T) {
	testenv.Heavy(t, "Python's standard library compiled")
	t.Parallel()
	def := onDocker(t, "python")
	// Only these go, so that compiling them takes little time.
	const strip = `RUN cd "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" && python3 -m compileall -q -x site-packages . ; rm -r json/__pycache__ __pycache__/typing.*`
	def.Image, def.DockerPath = "", testenv.BuildContext(t, "FROM "+def.Image+"\n"+strip)
	const compiled = "import json, os, typing; print(os.path.exists(json.__cached__), os.path.exists(typing.__cached__))"
	forget(t, def.DockerPath, nil)
	var used string
	for _, compiles := range []bool{true, false} {
		logger, log := recordingLogger()
		s := openAs(t, def, Host{Instance: testenv.Instance(t), Logger: logger})
		c := start(t, s, Request{})
		assert.Equal(t, "True True", succeed(t, c, python(compiled)), log)
		assert.Equal(t, "True True", succeed(t, c, supervisor.Step{Argv: []string{"python3", "-c", compiled}}))
		assert.Equal(t, s.Policy().Image, c.Image(), "results name the user's image")
		assert.Equal(t, compiles, strings.Contains(log.String(), "compiling"))
		used = inspect(t, "container", c.ID(), "{{.Image}}")
		require.NoError(t, c.Remove())
	}
	assert.NoError(t, exec.Command("docker", "image", "rm", used).Run())
}
