package fleetcmd

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

func worker(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	var commands struct {
		Build      Build      `cmd:""`
		Containers Containers `cmd:""`
	}
	code = (&cli.App{Name: "worker", Stdout: &out, Stderr: &errs}).Run(t.Context(), &commands, args)
	return code, out.String(), errs.String()
}

func TestBuildBuildsOnceUnlessToldOtherwise(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	write("sandq.yaml", "sandboxes: {app: {engine: docker, docker_path: .}}")
	dockerfile := "FROM scratch\nLABEL test=" + testenv.UniqueName() + "\n"
	write("Dockerfile", dockerfile)
	build := func(args ...string) (int, string, string) {
		return worker(t, append([]string{"build", "--config", filepath.Join(folder, "sandq.yaml")}, args...)...)
	}
	imageID := func(line string) string {
		id := testenv.Output(t, "docker", "image", "inspect", "--format={{.Id}}", strings.Fields(line)[1])
		t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", id).Run() })
		return id
	}

	_, shown, _ := build("--show-dockerfile")
	assert.Equal(t, dockerfile, shown)
	code, line, log := build("app")
	require.Zero(t, code, log)
	assert.Contains(t, log, "LABEL test=")
	first := imageID(line)

	_, again, log := build()
	assert.Equal(t, line, again)
	assert.Empty(t, log)
	_, again, _ = build("--rebuild")
	assert.NotEqual(t, first, imageID(again))

	write("Dockerfile", "FROM scratch\nCOPY missing /")
	code, _, log = build()
	assert.Equal(t, cli.ExitFailure, code)
	assert.Contains(t, log, `sandbox "app": building`)
	code, _, log = build("apq")
	assert.Equal(t, cli.ExitUsage, code)
	assert.Contains(t, log, `did you mean "app"?`)
}

func TestContainersAreListedReadAndRemoved(t *testing.T) {
	t.Parallel()
	instance, def := testenv.Instance(t), sandbox.Default("app")
	def.Image = testenv.Image(t, "python")
	def.Services = []sandbox.Service{{Name: "db", Image: def.Image, Command: []string{"sh", "-c", "echo one; echo two; sleep 600"}}}
	s, err := sandbox.Open(t.Context(), def, sandbox.Host{Instance: instance, Worker: "w1"})
	require.NoError(t, err)
	defer func() { assert.NoError(t, s.Close()) }()
	c, err := s.Start(t.Context(), sandbox.Request{Budget: def.Budget})
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Remove()) }()

	_, table, _ := worker(t, "containers", "--instance", instance)
	assert.Regexp(t, c.ID()[:12]+` +sandbox +app +w1 +running +\d+% +[\d.]+ MiB / 512 MiB`, table)
	assert.Equal(t, 3, strings.Count(table, "\n"))

	var service sandbox.ContainerInfo
	_, lines, _ := worker(t, "containers", "--instance", testenv.UniqueName(), "--all", "--json")
	for line := range strings.Lines(lines) {
		var info sandbox.ContainerInfo
		require.NoError(t, json.Unmarshal([]byte(line), &info))
		if info.Instance == instance && info.Role == "service" {
			service = info
		}
	}
	_, log, _ := worker(t, "containers", "logs", service.Name, "--tail=1", "--instance", instance)
	assert.Equal(t, "two\n", log)

	code, _, complaint := worker(t, "containers", "rm", service.Name, "--instance", testenv.UniqueName())
	assert.Equal(t, cli.ExitFailure, code)
	assert.Contains(t, complaint, "no such container in instance")
	code, _, _ = worker(t, "containers", "rm", service.Name, "--instance", instance)
	assert.Zero(t, code)
	assert.Equal(t, []string{c.ID()}, testenv.Containers(t, instance))
}

func TestTheAgentExampleIsSizedForRealWork(t *testing.T) {
	loaded, err := config.Load(filepath.Join(testenv.Root(), "examples", "agent", "sandq.yaml"), "")
	require.NoError(t, err)
	for _, def := range loaded.Sandboxes {
		assert.Equal(t, limits.Budget{Memory: 8 * limits.GiB, PIDs: 4096, Scratch: 2 * limits.GiB}, def.Budget)
		assert.FileExists(t, filepath.Join(def.DockerPath, "Dockerfile"))
	}
}
