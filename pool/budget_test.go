package pool_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestEachBudgetIsReached(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) {
		d.Budget = limits.Budget{CPU: 0.5, Memory: 64 * limits.MiB, PIDs: 16, Scratch: 4 * limits.MiB}
	})
	first := p.expect(t, jobs.Succeeded, inBatch(python("pass")))

	t.Run("memory", func(t *testing.T) {
		result := p.expect(t, jobs.OutOfMemory, inBatch(python(`print("before"); x = b"a" * (256 << 20)`)))
		assert.Equal(t, "before\n", result.Stdout)
		p.expect(t, jobs.OutOfMemory, inBatch(sh(`python3 -c 'x = b"a" * (256 << 20)' || exit 1`)))
		p.expect(t, jobs.Failed, inBatch(sh("exit 137")))
		p.expect(t, jobs.Failed, inBatch(sh("kill -KILL $$")))
		p.expect(t, jobs.Succeeded, inBatch(python(`x = b"a" * (32 << 20)`)))
	})
	t.Run("pids", func(t *testing.T) {
		forks := p.stdout(t, inBatch(python(`
import os, time
for count in range(40):
    try:
        if os.fork() == 0:
            time.sleep(300)
    except BlockingIOError:
        break
print(count)`)))
		assert.Equal(t, "13\n", forks, "the supervisor takes two, and the program one")
	})
	t.Run("scratch", func(t *testing.T) {
		result := p.expect(t, jobs.Failed, inBatch(sh("head -c 3M /dev/zero > fits && echo ok && head -c 2M /dev/zero > /tmp/more")))
		assert.Equal(t, "ok\n", result.Stdout)
		assert.Contains(t, result.Stderr, "No space left")
	})
	t.Run("cpu", func(t *testing.T) {
		if os.Getenv("SANDQ_CGROUPS") == "off" {
			t.Skip("only a cgroup can cap CPU")
		}
		share, err := strconv.ParseFloat(strings.TrimSpace(p.stdout(t, inBatch(python(`
import time
start, used = time.monotonic(), time.process_time()
while time.monotonic() < start + 1: pass
print((time.process_time() - used) / (time.monotonic() - start))`)))), 64)
		require.NoError(t, err)
		assert.Less(t, share, 0.62)
	})

	last := p.expect(t, jobs.Succeeded, inBatch(python("pass")))
	assert.Equal(t, first.Sandbox.Container, last.Sandbox.Container, "the container outlives every limit")

	t.Run("memory held in files", func(t *testing.T) {
		p.expect(t, jobs.OutOfMemory, inBatch(python(`
import os
file = os.memfd_create("hog")
for _ in range(128):
    os.write(file, bytes(1 << 20))`)))
		p.expect(t, jobs.Succeeded, inBatch(python(`x = b"a" * (32 << 20)`)))
	})
}

func TestMathsLibrariesFollowTheCPUBudgetAndPreloadsAreReseeded(t *testing.T) {
	t.Parallel()
	p := newPool(t, "tools", func(_ *pool.Config, d *sandbox.Definition) { d.Preload = []string{"numpy"} })
	draw := inBatch(python(`
import os, sys
assert "numpy" in sys.modules
import numpy
assert (numpy.ones((300, 300)) @ numpy.ones((300, 300)))[0, 0] == 300
assert os.environ["OPENBLAS_NUM_THREADS"] == os.environ["OMP_NUM_THREADS"] == "1"
assert len(os.listdir("/proc/self/task")) == 1
print(numpy.random.random())`))
	assert.NotEqual(t, p.stdout(t, draw), p.stdout(t, draw))
}

func TestASmallBudgetIsNotSpentOnSpeed(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	job := inBatch(python(`copies = [row[0].split("-") for row in map(str.split, open("/proc/self/maps")) if row[1] == "r-xp" and len(row) == 5]
print(any(int(end, 16) - int(start, 16) >= 2 << 20 for start, end in copies))`))
	job.Budget.Memory = 64 * limits.MiB
	assert.Equal(t, "False\n", p.stdout(t, job), "the interpreter's code is the file's, not a copy")
}

func TestAPreloadThatCannotBeImportedIsOurError(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", func(_ *pool.Config, d *sandbox.Definition) { d.Preload = []string{"absent_module"} })
	assert.Contains(t, p.expect(t, jobs.Error, python("pass")).Error, "absent_module")
}
