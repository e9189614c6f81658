package fleetcmd

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// python runs the interpreter that Debian's packages are for, or the one that SANDQ_TEST_PYTHON names.
func python(t *testing.T, folder string, env []string, args ...string) string {
	t.Helper()
	interpreter := os.Getenv("SANDQ_TEST_PYTHON")
	if interpreter == "" {
		interpreter = "/usr/bin/python3"
		testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "need.sh"),
			"python3-httpx", "python3-tqdm", "python3-pytest", "python3-setuptools", "python3-wheel")
	}
	command := exec.CommandContext(t.Context(), interpreter, args...)
	command.Dir, command.Env = folder, append(os.Environ(), append(env, "PYTHONDONTWRITEBYTECODE=1", "NO_PROXY=127.0.0.1")...)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// copyOf lets Go's test cache see the Python files, and keeps build products out of the checkout.
func copyOf(t *testing.T, folder string) string {
	t.Helper()
	target := t.TempDir()
	require.NoError(t, os.CopyFS(target, os.DirFS(filepath.Join(testenv.Root(), folder))))
	return target
}

func TestThePythonClientAgainstAWorker(t *testing.T) {
	testenv.Heavy(t, "a container for each of the Python client's many tests")
	t.Parallel()
	common := []string{"--redis", testenv.StartRedis(t).URL, "--instance", testenv.Instance(t)}
	config := testenv.File(t, "file.yaml", fmt.Sprintf(`sandboxes:
  default: {image: %[1]q, spares: 0}
  unshared: {image: %[1]q, spares: 0, allowed_scopes: [execution]}
  tasks: {image: %[1]q, spares: 0, allowed_images: [%[1]q, "127.0.0.1:1/*"]}
  machine: {image: %[1]q, spares: 0, profile: machine, max_scopes: 1, allowed_images: [%[1]q]}`, testenv.Image(t, "python")))
	tokens := testenv.File(t, "file.yaml", `tokens:
  - {token: wide, tenant: wide, sandboxes: [default, unshared, tasks, machine]}
  - {token: narrow, tenant: narrow, max_in_flight: 1, max_sessions: 1}`)
	address := testenv.FreeAddr(t)
	start(t, append([]string{"worker", "--config", config, "--concurrency", "2", "--session-grace-seconds", "0"}, common...)...).await(t, "taking jobs")
	start(t, append([]string{"serve", "--listen", address, "--tokens-file", tokens}, common...)...).await(t, "listening")

	env := []string{"SANDQ_URL=http://" + address, "SANDQ_TOKEN=wide", "SANDQ_TEST_NARROW_TOKEN=narrow"}
	env = append(env, "SANDQ_TEST_IMAGE="+testenv.Image(t, "python"))
	t.Log(python(t, copyOf(t, "clients/python"), env, "-m", "pytest", "-q", "--durations=3"))
}

func TestTheExamplesRunFromTheWheelAgainstTheEmbeddedServer(t *testing.T) {
	testenv.Heavy(t, "the Python package built as a wheel")
	t.Parallel()
	project := copyOf(t, "clients/python")
	python(t, project, nil, "-c", "import setuptools.build_meta as backend; backend.build_wheel('wheel')")
	wheels, err := filepath.Glob(filepath.Join(project, "wheel", "sandq-*-py3-none-any.whl"))
	require.NoError(t, err)
	require.Len(t, wheels, 1)
	archive, err := zip.OpenReader(wheels[0])
	require.NoError(t, err)
	defer func() { _ = archive.Close() }()
	_, err = fs.Stat(archive, "sandq/py.typed")
	require.NoError(t, err)

	address := testenv.FreeAddr(t)
	start(t, "serve", "--listen", address, "--instance", testenv.Instance(t), "--image", testenv.Image(t, "python")).await(t, "listening")
	examples, env := copyOf(t, "examples/python"), []string{"SANDQ_URL=http://" + address, "PYTHONPATH=" + wheels[0]}
	rewards := regexp.MustCompile(`(?m)^sandq: .*\n`).ReplaceAllString(python(t, examples, env, "reward.py"), "") // warnings
	assert.Equal(t, "right 1.0\nlucky 0.5\nprose 0.0\n", rewards)
	assert.Equal(t, "[no output]\n405\n[no output]\nMar\n", python(t, examples, env, "agent_tool.py"))
}
