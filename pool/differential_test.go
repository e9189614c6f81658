package pool_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestAForkedJobBehavesAsPython3MainPy(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) {
		if image := os.Getenv("SANDQ_TEST_PYTHON_IMAGE"); image != "" {
			d.Image = image
		}
	})
	compare := func(t *testing.T, forked jobs.Job) {
		forked.Stdin = "first\r\nsecond\n"
		real := forked
		real.Code, real.Command = "", []string{"python3", "main.py"}
		real.Files = map[string]string{"main.py": forked.Code}
		for name, text := range forked.Files {
			real.Files[name] = text
		}
		want := p.run(inBatch(real))
		require.Contains(t, []jobs.Status{jobs.Succeeded, jobs.Failed}, want.Status, want.Error)
		assert.Equal(t, want.Outcome, p.run(inBatch(forked)).Outcome)
	}

	archive, err := os.ReadFile("testdata/python_programs.txt")
	require.NoError(t, err)
	programs := strings.Split(string(archive), "\n-- ")[1:]
	require.NotEmpty(t, programs)
	for _, program := range programs {
		name, code, _ := strings.Cut(program, " --\n")
		t.Run(name, func(t *testing.T) { compare(t, python(code)) })
	}
	for name, job := range map[string]jobs.Job{
		"a NUL byte":                   {Code: "print(1)\x00"},
		"a BOM and CRLF":               {Code: "\uFEFFprint('''a\r\nb''')\r\n1/0\r\n"},
		"a file shadowing a module":    {Code: "import random; print(random.mine)", Files: map[string]string{"random.py": "mine = 1"}},
		"a package beside the program": {Code: "from kit import tool; print(tool.x)", Files: map[string]string{"kit/tool.py": "x = 1"}},
		"variables read at start-up":   {Code: "import time; assert 0; print(hash('x'), time.tzname)", Env: map[string]string{"PYTHONOPTIMIZE": "1", "PYTHONHASHSEED": "7", "TZ": "ABC+3"}},
	} {
		t.Run(name, func(t *testing.T) { compare(t, job) })
	}

	t.Run("the forking path is the one under test", func(t *testing.T) {
		assert.Equal(t, "True\n", p.stdout(t, inBatch(python(`import sys; print("heapq" in sys.modules)`))))
	})
	t.Run("random state is fresh", func(t *testing.T) {
		draw := inBatch(python("import random; print(random.random())"))
		assert.NotEqual(t, p.stdout(t, draw), p.stdout(t, draw))
	})
}
