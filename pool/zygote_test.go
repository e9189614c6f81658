package pool_test

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// A loop that fell back to Python would give the same verdicts, so only this count shows it.
func TestTheZygoteWritesToAlmostNoPageBetweenForks(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("the loop has machine code only for amd64")
	}
	p := newPool(t, "python")
	faultsSoFar := func() int {
		printed := p.stdout(t, inBatch(python("import os\nprint(open(f'/proc/{os.getppid()}/stat').read().split()[9])")))
		faults, err := strconv.Atoi(strings.TrimSpace(printed))
		require.NoError(t, err)
		return faults
	}
	const forks = 20
	before, after := faultsSoFar(), 0
	for range forks {
		after = faultsSoFar()
	}
	assert.Greater(t, after, before, "the jobs must be forks of one zygote")
	assert.Less(t, (after-before)/forks, 10, "Python's loop takes about 30")
}

func TestASignalToTheZygoteDoesNotReachLaterJobs(t *testing.T) {
	t.Parallel()
	for loop, preload := range map[string][]string{"machine code": nil, "Python": {"csv"}} {
		p := newPool(t, "python", func(_ *pool.Config, definition *sandbox.Definition) { definition.Preload = preload })
		for _, signal := range []string{"signal.SIGINT", "63", "signal.SIGTERM", "signal.SIGCONT"} {
			p.stdout(t, inBatch(python(fmt.Sprintf("import os, signal\nos.kill(os.getppid(), %s)", signal))))
			for range 2 {
				assert.Equal(t, "forked\n", p.stdout(t, inBatch(python("import os\nprint('forked' if os.getppid() > 1 else 'started')"))),
					"after %s, with the loop in %s", signal, loop)
			}
		}
	}
}
