package mcpserver_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
)

type arguments = map[string]any

type client struct{ *mcp.ClientSession }

// connect starts the real binary. The SDK's client fails on any stdout that is not protocol.
func connect(t *testing.T, instance string, flags ...string) client {
	t.Helper()
	command := exec.Command(testenv.Binary(t, "enqueue"), append([]string{"mcp", "--instance", instance}, flags...)...)
	command.Dir, command.Stderr = t.TempDir(), t.Output()
	transport := &mcp.CommandTransport{Command: command, TerminateDuration: time.Minute}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, session.Close()) })
	return client{session}
}

type answer struct {
	texts  []string
	images [][]byte
	failed bool
}

func (a answer) String() string { return strings.Join(a.texts, "\n") }

func (c client) call(t *testing.T, tool string, in arguments) (got answer) {
	t.Helper()
	result, err := c.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: in})
	require.NoError(t, err)
	got.failed = result.IsError
	for _, content := range result.Content {
		switch content := content.(type) {
		case *mcp.TextContent:
			got.texts = append(got.texts, content.Text)
		case *mcp.ImageContent:
			got.images = append(got.images, content.Data)
		}
	}
	return got
}

func (c client) ok(t *testing.T, tool string, in arguments) answer {
	t.Helper()
	got := c.call(t, tool, in)
	require.False(t, got.failed, got.String())
	return got
}

func (c client) fails(t *testing.T, tool string, in arguments, words ...string) {
	t.Helper()
	got := c.call(t, tool, in)
	assert.True(t, got.failed, got.String())
	for _, word := range words {
		assert.Contains(t, got.String(), word)
	}
}

func TestAConnectionIsOneSession(t *testing.T) {
	instance := testenv.Instance(t)
	c := connect(t, instance, "--image", testenv.Image(t, "tools"), "--max-output", "4KiB")

	t.Run("variables persist, and the value comes back", func(t *testing.T) {
		assert.Equal(t, "[no output]", c.ok(t, "run_python", arguments{"code": "x = 6"}).String())
		assert.Equal(t, "hi\n[value]\n42", c.ok(t, "run_python", arguments{"code": "print('hi'); x * 7"}).String())
	})
	t.Run("failures say what happened, and keep the state", func(t *testing.T) {
		c.fails(t, "run_python", arguments{"code": "1 / 0"}, "ZeroDivisionError")
		c.fails(t, "run_shell", arguments{"command": "echo oops >&2; exit 3"}, "oops", "Exit code 3")
		c.fails(t, "run_python", arguments{"code": "import time; time.sleep(99)", "timeout_seconds": 0.3}, "Timed out", "timeout_seconds")
		c.fails(t, "run_shell", arguments{"command": "true", "timeout_seconds": 1e6}, "Not run", "300")
		c.fails(t, "run_shell", arguments{}, "command")
		assert.Equal(t, "[value]\n6", c.ok(t, "run_python", arguments{"code": "x"}).String())
	})
	t.Run("a flood keeps its two ends", func(t *testing.T) {
		got := c.ok(t, "run_shell", arguments{"command": "echo first; seq 100000; echo last"}).String()
		assert.Less(t, len(got), 4500)
		assert.Regexp(t, `(?s)^first.*last\n\[Output was too long`, got)
	})
	t.Run("a figure is an image, and so is a picture's file", func(t *testing.T) {
		drawn := c.ok(t, "run_python", arguments{"code": "import matplotlib.pyplot as p; p.plot([1, 3]); p.savefig('p.png')"})
		for _, got := range []answer{drawn, c.ok(t, "read_file", arguments{"path": "p.png"})} {
			require.Len(t, got.images, 1)
			_, err := png.Decode(bytes.NewReader(got.images[0]))
			require.NoError(t, err)
		}
	})
	t.Run("paths and contents stay data", func(t *testing.T) {
		content := "$(touch ran) `touch ran` '\"\\ é\r\nno newline"
		for _, path := range []string{"-rf", "a b/$(touch ran)/'\";*\n.txt", "/tmp/x/y", "~/z"} {
			c.ok(t, "write_file", arguments{"path": path, "content": content})
			assert.Equal(t, content, c.ok(t, "read_file", arguments{"path": path}).String())
		}
		assert.Equal(t, content, c.ok(t, "run_shell", arguments{"command": "test ! -e ran && cat ~/z"}).String())
	})
	t.Run("bytes survive", func(t *testing.T) {
		encoded := base64.StdEncoding.EncodeToString([]byte("\x00\xff\n\x80"))
		c.ok(t, "write_file", arguments{"path": "b", "content": encoded, "encoding": "base64"})
		assert.Equal(t, "[value]\n'00ff0a80'", c.ok(t, "run_python", arguments{"code": "open('b', 'rb').read().hex()"}).String())
		assert.Equal(t, []string{encoded, "[The content is in base64.]"}, c.ok(t, "read_file", arguments{"path": "b"}).texts)
	})
	t.Run("a long file comes in parts of whole characters", func(t *testing.T) {
		content := strings.Repeat("€", 2000)
		c.ok(t, "write_file", arguments{"path": "long", "content": content})
		first := c.ok(t, "read_file", arguments{"path": "long"})
		assert.Equal(t, "[The file has 6000 bytes; continue with offset 4095.]", first.texts[1])
		assert.Equal(t, content, first.texts[0]+c.ok(t, "read_file", arguments{"path": "long", "offset": 4095}).String())
	})
	t.Run("what is no file is refused at once", func(t *testing.T) {
		c.ok(t, "run_shell", arguments{"command": "mkfifo pipe"})
		for path, why := range map[string]string{"pipe": "not a regular file", "/tmp": "folder", "absent": "no such file", "": "path"} {
			c.fails(t, "read_file", arguments{"path": path}, why)
		}
		c.fails(t, "write_file", arguments{"path": "/usr/x", "content": ""}, "Read-only")
		c.fails(t, "write_file", arguments{"path": "x", "content": "!", "encoding": "base64"}, "not base64")
	})
	t.Run("the shell keeps its folder, variables and functions", func(t *testing.T) {
		shell := func(command string) string { return c.ok(t, "run_shell", arguments{"command": command}).String() }
		shell("mkdir 'a dir'; cd 'a dir'; export A=$'x\\'\\ny'; plain=1; declare -A map=([k]=v); unset LANG; f() { echo \"f $1\"; }; alias g='f g'")
		const show = `echo "$PWD ${LANG-unset} $plain ${map[k]}"; printenv A plain; g`
		const shown = "/tmp/job/a dir unset 1 v\nx'\ny\nf g\n"
		assert.Equal(t, shown, shell(show))
		c.fails(t, "run_shell", arguments{"command": "cd /; plain=2; sleep 99", "timeout_seconds": 0.3}, "Timed out")
		c.fails(t, "run_shell", arguments{"command": "true\nif then"}, "line 2", "syntax error")
		assert.Equal(t, shown, shell(show))

		c.fails(t, "run_shell", arguments{"command": "set -euC; plain=exited; false; plain=no"}, "Exit code 1")
		assert.Equal(t, "exited\nbye\n", shell("trap 'echo bye' EXIT; echo $plain; plain=trapped; rmdir \"$PWD\""))
		assert.Regexp(t, `^trapped /tmp/job\n\[stderr\]\nThe folder /tmp/job/a dir is gone`, shell("echo $plain $PWD"))
	})
	t.Run("a process is left running, and read later", func(t *testing.T) {
		c.ok(t, "run_shell", arguments{"command": "cd /tmp; mkfifo gate; word=kept"})
		seen := c.ok(t, "run_shell", arguments{"command": "cat; cat gate >&2; echo $word; exit 3", "stdin": "fed\n", "background": true}).String()
		assert.Contains(t, seen, "[Process p1 is running.]")
		c.ok(t, "run_shell", arguments{"command": "echo opened > gate"})
		seen += c.ok(t, "read_process", arguments{"id": "p1", "wait_seconds": 50}).String()
		assert.Regexp(t, `(?s)fed\n.*opened\nkept\n\[Process p1 ended with exit code 3.\]$`, seen)
		assert.Contains(t, c.ok(t, "read_process", arguments{"id": "p1"}).String(), "[no new output]")

		flood := c.ok(t, "run_shell", arguments{"command": "seq 400000; echo > gate; sleep 200", "background": true}).String()
		c.ok(t, "run_shell", arguments{"command": "cat gate"})
		flood += c.ok(t, "stop_process", arguments{"id": "p2"}).String()
		assert.Less(t, len(flood), 9000)
		assert.Regexp(t, `(?s)400000\n.*killed by SIGKILL`, flood)
		assert.Contains(t, flood, "too long")
		c.fails(t, "read_process", arguments{"id": "p9"}, "no such process")
	})
	t.Run("lost state is announced", func(t *testing.T) {
		c.fails(t, "run_python", arguments{"code": "import os; os._exit(4)"}, "state was lost")
		c.fails(t, "run_python", arguments{"code": "x"}, "NameError")
		require.NoError(t, testenv.RemoveContainers(testenv.Containers(t, instance)...))
		assert.Regexp(t, "was replaced|state was lost", c.call(t, "run_shell", arguments{"command": "true"}).String())
	})
}

func TestThroughRedisConnectionsAreApartAndEachClosesItsSession(t *testing.T) {
	instance, redis := testenv.Instance(t), testenv.StartRedis(t)
	first := connect(t, instance, "--redis", redis.URL)
	first.fails(t, "run_shell", arguments{"command": "true"}, "no worker serves")

	worker := exec.Command(testenv.Binary(t, "worker"), "--redis", redis.URL, "--instance", instance, "--image", testenv.Image(t, "python"))
	require.NoError(t, worker.Start())
	t.Cleanup(func() { _, _ = worker.Process.Kill(), worker.Wait() })
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.False(c, first.call(t, "run_shell", arguments{"command": "touch mine"}).failed)
	})
	queue, err := store.Open(t.Context(), store.Options{URL: redis.URL, Instance: instance})
	require.NoError(t, err)
	defer func() { _ = queue.Close() }()
	sessions, err := queue.Sessions(t.Context())
	require.NoError(t, err)
	require.Len(t, sessions, 1)
	container := sessions[0].Container
	require.Contains(t, testenv.Containers(t, instance), container)

	other := connect(t, instance, "--redis", redis.URL)
	other.fails(t, "read_file", arguments{"path": "mine"}, "no such file")
	require.NoError(t, other.Close())

	// A call that its caller gave up on does not hold the session open.
	impatient, stop := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer stop()
	_, err = first.CallTool(impatient, &mcp.CallToolParams{Name: "run_shell", Arguments: arguments{"command": "sleep 200", "timeout_seconds": 250}})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, first.Close())
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NotContains(c, testenv.Containers(t, instance), container)
	}, 30*time.Second, 100*time.Millisecond)
}

func TestEachCallIsInTheAuditLogWithoutItsContent(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	c := connect(t, testenv.Instance(t), "--image", testenv.Image(t, "python"), "--audit-log", path)
	c.ok(t, "write_file", arguments{"path": "notes", "content": "secret"})
	c.fails(t, "run_shell", arguments{"command": "echo secret; false"})
	c.fails(t, "read_process", arguments{"id": "p9"})
	require.NoError(t, c.Close())
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)"write_file","outcome":"ok"[^\n]*"os_user"[^\n]*"paths":\["notes"\].*"run_shell","outcome":"ok"[^\n]*"job_status":"failed"`+
		`.*"read_process","outcome":"failed".*"close-session","outcome":"ok"`, string(text))
	assert.NotContains(t, string(text), "secret")
}
