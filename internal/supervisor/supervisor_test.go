package supervisor

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/limits"
)

func frame(kind byte, payload string) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...)
}

func TestASupervisorThatIgnoresAStopLosesItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdout, silence := io.Pipe()
		abort := func() { _ = silence.Close() }
		conn, err := Start(t.Context(), io.Discard, io.MultiReader(bytes.NewReader(frame(frameReady, "")), stdout), abort, Config{})
		require.NoError(t, err)

		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = conn.Run(ctx, Step{Argv: []string{"true"}})
		require.Error(t, err)
		assert.Equal(t, time.Second+grace, time.Since(began))
	})
}

func TestABadStreamIsNeverAnExit(t *testing.T) {
	for name, stream := range map[string][]byte{
		"cut off":        frame(frameStdout, "abc")[:6],
		"no exit":        frame(frameStdout, "abc"),
		"huge frame":     {frameStdout, 255, 255, 255, 255},
		"unknown frame":  frame(99, ""),
		"short exit":     frame(frameExit, "x"),
		"endless report": bytes.Repeat(frame(frameReport, string(make([]byte, largestFrame))), largestReport/largestFrame+1),
	} {
		_, err := readReply(newFrameReader(bytes.NewReader(stream)), func(limits.Stream, []byte) {})
		assert.Error(t, err, name)
	}
}

// The engine of a test machine has one cgroup version, so both are also read
// from files in the formats that the kernel documents.
func TestCountersAreReadOnBothCgroupVersions(t *testing.T) {
	for version, files := range map[string]map[string]string{
		"v1": {"memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n", "cpuacct/cpuacct.usage": "1500000000\n"},
		"v2": {
			"memory.events": "low 0\nhigh 0\nmax 4120\noom 7\noom_kill 3\noom_group_kill 0\n",
			"cpu.stat":      "usage_usec 1500000\nuser_usec 1000000\nsystem_usec 500000\nnr_periods 10\nnr_throttled 0\n",
		},
	} {
		root := t.TempDir()
		for name, text := range files {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
		}
		assert.Equal(t, "3 1.5\n", python(t, "from _sandq.cgroup import Counters; c = Counters(sys.argv[1]); print(c.oom_kills(), c.cpu_seconds())", root), version)
	}
}

func TestOnlyConstantMemoryMovesToHugePages(t *testing.T) {
	const (
		head = "00400000-0041f000 r--p 00000000 00:2a 77 /usr/bin/python3\n"
		code = "0041f000-006cf000 r-xp 0001f000 00:2a 77 /usr/bin/python3\n"
	)
	for maps, want := range map[string]string{
		head + code + "006cf000-00940000 r--p 002cf000 00:2a 77 /usr/bin/python3\n": "400000 600000",
		head + code + "006cf000-00940000 rw-p 002cf000 00:2a 77 /usr/bin/python3\n": "400000",
		head + code + "006cf000-00940000 ---p 002cf000 00:2a 77 /usr/bin/python3\n": "400000",
		head + code + "006cf000-00940000 r--p 00000000 00:2a 78 /usr/lib/other\n":   "400000",
		head + code + "006d0000-00940000 r--p 002cf000 00:2a 77 /usr/bin/python3\n": "",
		code + "006cf000-00940000 r--p 002cf000 00:2a 77 /usr/bin/python3\n":        "600000",
		"00400000-00800000 r-xp 00000000 00:00 0\n":                                 "",
	} {
		got := python(t, "from _sandq.huge_pages import constant_pages; print(*(f'{page:x}' for page in constant_pages(sys.argv[1], 0x500000)))", maps)
		assert.Equal(t, want+"\n", got, maps)
	}
}

// python runs code of our own beside the supervisor's package.
func python(t *testing.T, code, argument string) string {
	t.Helper()
	command := exec.Command("python3", "-B", "-c", "import sys; "+code, argument)
	command.Dir = "python"
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func FuzzReadReply(f *testing.F) {
	f.Add(slices.Concat(frame(frameStdout, "a"), frame(frameReport, `C{"code": 1, "value": "2"}`), frame(frameExit, string(make([]byte, exitSize)))))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if answer, err := readReply(newFrameReader(bytes.NewReader(stream)), func(limits.Stream, []byte) {}); err == nil {
			require.GreaterOrEqual(t, min(answer.Wall, answer.CPU), time.Duration(0))
			require.LessOrEqual(t, answer.Cause, NotPrepared)
		}
	})
}

func FuzzParseArchive(f *testing.F) {
	f.Add([]byte("\x00\x01\x00\x02\x00\x00\x00aok" + "\x00\x04\x00\x00\x00\x00\x00../a" + "\x01\x01\x00\x09\x00\x00\x00b123456789"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		files, _ := parseArchive(archive, 8)
		size := 0
		for _, file := range files {
			require.True(t, fs.ValidPath(file.Path))
			size += len(file.Data)
		}
		require.LessOrEqual(t, size, 8)
	})
}
