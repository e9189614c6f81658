package sandbox

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// sleepers prints the argument of each running sleep; the image has no ps.
const sleepers = `for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline | sed -n 's/^sleep \([0-9]*\) $/\1\n/p'; done 2>/dev/null`

func TestAnImageWithoutPythonRunsSteps(t *testing.T) {
	t.Parallel()
	c := start(t, open(t, local(t, "plain")), Request{Budget: limits.Budget{Memory: 64 * limits.MiB}})

	t.Run("with files, variables, input and both streams", func(t *testing.T) {
		step := shell(`cat in/a.txt; ./tool; echo "$GREETING $file"; echo note >&2; cat; exit 3`)
		step.Files = []supervisor.File{{Path: "in/a.txt", Data: []byte("a\n")}, {Path: "tool", Data: []byte("#!/bin/sh\necho tool\n"), Executable: true}}
		step.Env, step.Stdin = []string{"GREETING=it's $here", "file=mine", "odd.name=1"}, bytes.Repeat([]byte("\x00\xff;"), 200_000)
		got := run(t, c, step)
		assert.True(t, got.stdout == "a\ntool\nit's $here mine\n"+string(step.Stdin), "%.100q", got.stdout)
		assert.Equal(t, "note\n", got.stderr)
		assert.Equal(t, 3, got.Code)
		assert.Positive(t, got.Wall)
	})
	t.Run("and names a missing program", func(t *testing.T) {
		got := run(t, c, python("print(1)"))
		assert.Equal(t, supervisor.NotFound, got.Cause)
		assert.Contains(t, got.Detail, "python3")
		assert.Equal(t, supervisor.Exited, run(t, c, shell("exit 127")).Cause)
	})
	t.Run("and says why files could not be written", func(t *testing.T) {
		step := shell("true")
		step.Files = []supervisor.File{{Path: "tool/below"}}
		assert.Equal(t, supervisor.NotPrepared, run(t, c, step).Cause)
	})
	t.Run("and collects regular files within the limit", func(t *testing.T) {
		step := shell(`mkdir -p out/d; cd out; echo 1 >-a; ln -- -a hard; echo 2 >d/b; head -c 999 /dev/zero >big; mkfifo fifo; ln -s /dev/zero link`)
		step.Collect, step.CollectLimit = []string{"out/**"}, 100
		got := run(t, c, step)
		assert.Equal(t, []supervisor.File{
			{Path: "out/-a", Data: []byte("1\n")}, {Path: "out/d/b", Data: []byte("2\n")}, {Path: "out/hard", Data: []byte("1\n")},
		}, got.Files)
		assert.Contains(t, got.LeftOut, "out/big")
	})
	t.Run("and tells a kill for memory from exit 137", func(t *testing.T) {
		got := run(t, c, supervisor.Step{Argv: []string{"sh", "-c", "head -c 200000000 /dev/zero | tail -n 1"}, Retain: true})
		assert.True(t, got.OutOfMemory)
		assert.Positive(t, got.CPU)
		got = run(t, c, shell("exit 137"))
		assert.False(t, got.OutOfMemory)
		assert.Equal(t, 137, got.Code)
	})
	t.Run("and a timeout ends only its own step's processes", func(t *testing.T) {
		assert.Contains(t, succeed(t, c, shell(`sleep 900 & (while echo tick; do echo >>ticks; sleep 0.1; done) & echo done`)), "done")
		step := shell(`trap '' TERM; echo before; setsid sleep 901 & sleep 902`)
		step.RunLimit = time.Second
		got := run(t, c, step)
		assert.Equal(t, supervisor.RunLimitReached, got.Cause)
		assert.Equal(t, "before\n", got.stdout)
		assert.Equal(t, "900", succeed(t, c, shell(sleepers)))
		succeed(t, c, shell(`rm ticks; for i in $(seq 300); do [ -e ticks ] && exit; sleep 0.1; done; exit 1`))
	})
	t.Run("and stops when told", func(t *testing.T) {
		step := shell("yes")
		step.Output = func(limits.Stream, []byte) bool { return false }
		assert.Equal(t, supervisor.Stopped, run(t, c, step).Cause)

		ctx, cancel := context.WithCancel(t.Context())
		step = shell("echo up; sleep 903")
		step.Output = func(limits.Stream, []byte) bool { cancel(); return true }
		assert.Equal(t, supervisor.Stopped, runIn(ctx, t, c, step).Cause)
		assert.Equal(t, "900", succeed(t, c, shell(sleepers)))
	})
	t.Run("and survives a job that kills all it can", func(t *testing.T) {
		step := shell("kill -9 -1; kill -9 $$")
		step.Scrub = true
		got := run(t, c, step)
		assert.NotZero(t, got.Code+got.Signal)
		assert.False(t, got.Clean)
		assert.Equal(t, "a", succeed(t, c, shell("cat in/a.txt")))
	})
}
