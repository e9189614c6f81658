package pool_test

import (
	"bytes"
	"image/png"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

func cell(code string) jobs.Job { return inSession("notebook", jobs.Job{Code: code, Stateful: true}) }

func TestStatefulPython(t *testing.T) {
	t.Parallel()
	p := newPool(t, "tools")
	value := func(t *testing.T, code string) string {
		t.Helper()
		result := p.expect(t, jobs.Succeeded, cell(code))
		require.NotNil(t, result.Value)
		require.False(t, result.StateLost)
		return *result.Value
	}
	limited := func(code string) jobs.Job {
		job := cell(code)
		job.RunTimeoutSeconds = 0.3
		return job
	}

	t.Run("variables and imports persist, and the last expression comes back", func(t *testing.T) {
		result := p.expect(t, jobs.Succeeded, cell("import math\nx = 20\nprint('set')"))
		assert.Equal(t, "set\n", result.Stdout)
		assert.Nil(t, result.Value)
		p.stdout(t, inSession("notebook", sh("echo 'y = 2' > later.py")))
		assert.Equal(t, "42", value(t, "import later\nmath.floor(x * 2.0) + later.y"))
		assert.Equal(t, "0", value(t, "0"))
	})
	t.Run("stdin and variables are the cell's own", func(t *testing.T) {
		job := cell("import os\ninput(), os.environ.get('A')")
		job.Stdin, job.Env = "one\nunread\n", map[string]string{"A": "a"}
		assert.Equal(t, "('one', 'a')", *p.expect(t, jobs.Succeeded, job).Value)
		job.Stdin, job.Env = "two\n", nil
		assert.Equal(t, "('two', None)", *p.expect(t, jobs.Succeeded, job).Value)
	})
	t.Run("errors and exits keep the state", func(t *testing.T) {
		failure := p.expect(t, jobs.Failed, cell("x += 1\n1 / 0"))
		assert.Regexp(t, `^Traceback \(most recent call last\):\n  File "<cell \d+>", line 2, in <module>\n    1 / 0\n`, failure.Stderr)
		assert.Contains(t, p.expect(t, jobs.Failed, cell("def (")).Stderr, "SyntaxError")
		assert.Equal(t, 3, *p.expect(t, jobs.Failed, cell("raise SystemExit(3)")).ExitCode)
		assert.Equal(t, "21", value(t, "x"))
	})
	t.Run("a timeout interrupts the cell and its processes", func(t *testing.T) {
		value(t, "import subprocess\nsubprocess.Popen(['sleep', '300'])")
		assert.False(t, p.expect(t, jobs.TimedOut, limited("subprocess.Popen(['sleep', '300'])\nx = 5\nwhile True: pass")).StateLost)
		assert.Equal(t, "5", value(t, "x"))
		assert.Equal(t, "1\n", p.stdout(t, inSession("notebook", sh("grep -l '(sleep) S' /proc/[0-9]*/stat | wc -l"))))
		assert.False(t, p.expect(t, jobs.OutputLimitExceeded, cell("while True: print('x' * 9999)")).StateLost)
		assert.Empty(t, p.stdout(t, cell("x")))
	})
	t.Run("figures come back as PNG, once", func(t *testing.T) {
		result := p.expect(t, jobs.Succeeded, cell("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\nplt.bar([1], [2]);"))
		require.Len(t, result.Figures, 2)
		_, err := png.Decode(bytes.NewReader(result.Figures[1]))
		require.NoError(t, err)
		assert.Empty(t, p.expect(t, jobs.Succeeded, cell("x")).Figures)
	})
	t.Run("lost state is reported", func(t *testing.T) {
		stubborn := limited("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass")
		assert.True(t, p.expect(t, jobs.TimedOut, stubborn).StateLost)
		assert.Equal(t, "False", value(t, "'x' in globals()"))
		assert.True(t, p.expect(t, jobs.OutOfMemory, cell("b'a' * (600 << 20)")).StateLost)

		p.stdout(t, inSession("notebook", sh("kill -KILL "+value(t, "import os; os.getpid()")+"; sleep 0.2")))
		assert.True(t, p.expect(t, jobs.Succeeded, cell("1")).StateLost)
	})
}
