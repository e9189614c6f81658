package sandbox

import (
	"context"
	"log/slog"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/engine"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// local is the default definition on a local image of the given kind.
func local(t testing.TB, kind string) Definition {
	def := Default("test")
	def.Image = testenv.Image(t, kind)
	return def
}

// onDocker is [local], for a test that is about Docker itself.
func onDocker(t testing.TB, kind string) Definition {
	def := local(t, kind)
	def.Engine = EngineDocker
	return def
}

func open(t testing.TB, def Definition) *Sandbox {
	t.Helper()
	return openAs(t, def, Host{Instance: testenv.Instance(t)})
}

func openAs(t testing.TB, def Definition, host Host) *Sandbox {
	t.Helper()
	s, err := Open(t.Context(), def, host)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func start(t testing.TB, s *Sandbox, r Request) *Container {
	t.Helper()
	r.Budget = r.Budget.Or(s.def.Budget)
	c, err := s.Start(t.Context(), r)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Remove()) })
	return c
}

type outcome struct {
	supervisor.Exit
	stdout, stderr string
}

func runIn(ctx context.Context, t testing.TB, c *Container, step supervisor.Step) outcome {
	t.Helper()
	var output [2]strings.Builder
	also := step.Output
	step.Output = func(stream limits.Stream, data []byte) bool {
		output[stream].Write(data)
		return also == nil || also(stream, data)
	}
	exit, err := c.Run(ctx, step)
	require.NoError(t, err)
	return outcome{exit, output[limits.Stdout].String(), output[limits.Stderr].String()}
}

func run(t testing.TB, c *Container, step supervisor.Step) outcome {
	t.Helper()
	return runIn(t.Context(), t, c, step)
}

// shell and python are steps of a session.
func shell(script string) supervisor.Step {
	return supervisor.Step{Argv: []string{"sh", "{file}"}, Source: []byte(script), SourceName: "main.sh", Retain: true}
}

func python(source string) supervisor.Step {
	return supervisor.Step{Mode: supervisor.Python, Argv: []string{"python3", "{file}"}, Source: []byte(source), SourceName: "main.py", Retain: true}
}

// succeed runs a step that must exit with 0, and returns its trimmed stdout.
func succeed(t testing.TB, c *Container, step supervisor.Step) string {
	t.Helper()
	got := run(t, c, step)
	require.True(t, got.Cause == supervisor.Exited && got.Code == 0 && got.Signal == 0, "%+v", got)
	return strings.TrimSpace(got.stdout)
}

// forget removes the image of a folder's present content when the test ends.
func forget(t *testing.T, folder string, args map[string]string) (tag string) {
	t.Helper()
	tag, err := pulls.Tag(engine.ImageSource{Folder: folder, Args: args})
	require.NoError(t, err)
	t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", tag).Run() })
	return tag
}

func recordingLogger() (*slog.Logger, *strings.Builder) {
	var log strings.Builder
	return slog.New(slog.NewTextHandler(&log, nil)), &log
}

// inspect prints a container or network as `docker inspect --format` does.
func inspect(t *testing.T, kind, name, format string) string {
	t.Helper()
	return testenv.Output(t, "docker", kind, "inspect", "--format", format, name)
}

// sibling names another container or network of c's scope.
func sibling(t *testing.T, c *Container, part string) string {
	t.Helper()
	return "sandq-" + inspect(t, "container", c.ID(), `{{index .Config.Labels "sandq.topology"}}`) + "-" + part
}
