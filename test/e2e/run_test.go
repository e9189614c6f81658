package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

func TestRunPassesOnExactBytesAndTheExitCode(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, s *site) {
		s.write("echo.sh", "cat; echo note >&2; exit 7")
		input := strings.Repeat("a\xff\x00é", 100_000)
		ran := s.pipe(input, "run", "echo.sh")
		assert.Equal(t, 7, ran.code)
		assert.True(t, ran.stdout == input, "stdout differs, with %d bytes", len(ran.stdout))
		if s.redis == nil {
			assert.Regexp(t, `^enqueue: [^\n]*embedded[^\n]*\nnote\n$`, ran.stderr)
		} else {
			assert.Equal(t, "note\n", ran.stderr)
		}
	})
}

func TestRunTakesACommandWithFilesInAndOutAndOpensOnlyItsSandbox(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.write("sandq.yaml", "sandboxes:",
		"  unused: {engine: docker, base_url: 'unix://"+s.folder+"/absent.sock'}", "  default: {environment: {FROM: file}}")
	s.write("data/in.txt", "text")
	ran := s.with("MINE=passed").enqueue("run", "-f", "data", "-e", "MINE", "-e", "A=1,2", "--collect", "out/*",
		"--", "sh", "-c", `mkdir out; cp data/in.txt out; echo "$FROM $MINE $A $0"`, "--json")
	assert.Equal(t, []any{0, "file passed 1,2 --json\n"}, []any{ran.code, ran.stdout})
	assert.Equal(t, "text\n", s.read("collected/out/in.txt"))
	s.enqueue("run", "--sandbox", "unusd", "-c", "1").says(t, 121, `did you mean "unused"\?`)
}

func TestRunHasACodeAndAReasonForEachOtherEnd(t *testing.T) {
	t.Parallel()
	s := queued(t)
	s.worker()
	for _, want := range []struct {
		code           int
		stdout, stderr string
		args           []string
	}{
		{124, "step\n", "timed_out: ", []string{"--run-timeout", "0.3", "-c", "import time; print('step'); time.sleep(99)"}},
		{123, "yyyy", "output_limit_exceeded: ", []string{"--max-output", "4", "-c", "print('y' * 9)"}},
		{137, "", "out_of_memory: ", []string{"--memory", "64MiB", "-c", "b'x' * (128 << 20)"}},
		{139, "", "SIGSEGV", []string{"-c", "import os; os.kill(os.getpid(), 11)"}},
		{121, "", "rejected: timeout_seconds: 999 is more", []string{"--timeout", "999", "-c", "1"}},
		{0, "01236789", "left out", []string{"--max-output", "8", "--on-output-limit", "truncate", "-c", "print('0123456789', end='')"}},
	} {
		ran := s.enqueue(append([]string{"run", "--batch", "shared"}, want.args...)...)
		assert.Equal(t, []any{want.code, want.stdout}, []any{ran.code, ran.stdout}, want.args)
		assert.Contains(t, ran.stderr, want.stderr)
		assert.Equal(t, 1, strings.Count(ran.stderr, "\n"), ran.stderr)
	}
}

func TestOutputIsLiveAndCtrlCCancels(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, s *site) {
		running := s.startEnqueue("run", "--id", "slow", "-c", "import time; print('started'); time.sleep(250)")
		running.await(&running.stdout, "started\n")
		ran := running.signal(syscall.SIGINT).wait()
		assert.Equal(t, []any{130, "started\n"}, []any{ran.code, ran.stdout})
		if s.redis == nil {
			assert.Empty(t, testenv.Containers(t, s.instance))
		} else {
			assert.Equal(t, []string{"slow cancelled"}, verdicts(t, s.enqueue("results", "slow").stdout))
		}
	})
}

func TestAReaderThatLeavesEndsTheRunQuietly(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	const ticking = "import time\nwhile True: print('tick'); time.sleep(0.01)"
	ran := s.start("bash", nil, "-c", `set -o pipefail; "$0" run -c "$1" | head -n 1`, testenv.Binary(t, "enqueue"), ticking).wait()
	assert.Equal(t, []any{141, "tick\n", 1}, []any{ran.code, ran.stdout, strings.Count(ran.stderr, "\n")})
	assert.Empty(t, testenv.Containers(t, s.instance))
}

func TestRunDoesNotWaitForAnIdleTerminal(t *testing.T) {
	t.Parallel()
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer func() { _ = terminal.Close() }()
	s := embedded(t)
	ran := s.start(testenv.Binary(t, "enqueue"), terminal, "run", "--json", "-c", "input()").wait()
	result := decode[jobs.Result](t, ran.stdout)
	assert.Equal(t, []any{1, jobs.Failed}, []any{ran.code, result.Status})
	assert.Contains(t, result.Stderr, "EOFError")
}
