package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var images sync.Map

// Image returns a local image of one of the kinds that scripts/image.sh
// knows, such as "python", pulling or building it if need be.
func Image(t testing.TB, kind string) string {
	t.Helper()
	if kind == "languages" || kind == "tools" {
		Heavy(t, "the "+kind+" image, which takes minutes to build")
	}
	if name, found := images.Load(kind); found {
		return name.(string)
	}
	name := Output(t, filepath.Join(Root(), "scripts", "image.sh"), kind)
	images.Store(kind, name)
	return name
}

// Instance returns an instance name of the test's own, and fails the test if
// a container or network of that instance outlives it. Call it before starting
// anything, so that its check runs last.
func Instance(t testing.TB) string {
	t.Helper()
	instance := UniqueName()
	t.Cleanup(func() {
		filter := "label=sandq.instance=" + instance
		var containers, networks []string
		for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
			containers = Containers(t, instance)
			networks = strings.Fields(Output(t, "docker", "network", "ls", "--quiet", "--filter", filter))
			if len(containers)+len(networks) == 0 {
				return
			}
		}
		assert.Empty(t, containers, "containers left behind")
		assert.Empty(t, networks, "networks left behind")
		_ = exec.Command("docker", append([]string{"rm", "--force", "--volumes"}, containers...)...).Run()
		_ = exec.Command("docker", append([]string{"network", "rm"}, networks...)...).Run()
	})
	return instance
}

// Containers lists the ids of an instance's containers, running or not.
func Containers(t testing.TB, instance string) []string {
	t.Helper()
	return strings.Fields(Output(t, "docker", "ps", "--all", "--quiet", "--no-trunc", "--filter", "label=sandq.instance="+instance))
}

// Output runs a command that must succeed and returns its trimmed stdout.
func Output(t testing.TB, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(name, args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	require.NoError(t, err, "%s %s: %s", name, strings.Join(args, " "), stderr.String())
	return strings.TrimSpace(string(stdout))
}

// OwnDockerConfig gives the test an empty ~/.docker.
func OwnDockerConfig(t *testing.T) string {
	usual, folder := config.Dir(), t.TempDir()
	config.SetDir(folder)
	t.Cleanup(func() { config.SetDir(usual) })
	return folder
}

// BuildContext writes a Dockerfile, and files as pairs of name and text. Its content is unique.
func BuildContext(t *testing.T, dockerfile string, files ...string) string {
	folder := t.TempDir()
	files = append(files, "Dockerfile", strings.TrimSpace(dockerfile)+"\n# "+UniqueName()+"\n")
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.WriteFile(filepath.Join(folder, files[i]), []byte(files[i+1]), 0o644))
	}
	return folder
}
