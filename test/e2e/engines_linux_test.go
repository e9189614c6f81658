package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
)

// whichEngine is a program that tells the engines apart: only Docker makes this file.
const whichEngine = `import os; print("docker" if os.path.exists("/.dockerenv") else "oci")`

func TestWithNoDockerTheErrorNamesAnEngineThatWorks(t *testing.T) {
	testenv.OnOCI(t)
	t.Parallel()
	s := queued(t)
	s = s.with("SANDQ_ENGINE=", "DOCKER_HOST=unix://"+filepath.Join(s.folder, "absent.sock"))
	alone := s.with("SANDQ_REDIS=")
	alone.enqueue("run", "-c", whichEngine).says(t, 125, "cannot reach Docker.*--engine oci")
	assert.Equal(t, "oci\n", alone.enqueue("run", "--engine", "oci", "-c", whichEngine).stdout)

	s.worker("--engine", "oci")
	assert.Equal(t, "oci\n", s.enqueue("run", "-c", whichEngine).stdout)
	for _, command := range []string{"doctor", "build", "containers"} {
		ran := s.startWorker(command, "--engine", "oci").wait()
		assert.Zero(t, ran.code, "%s: %s%s", command, ran.stdout, ran.stderr)
	}
	elsewhere := s.startWorker("doctor", "--engine", "oci", "--engine-dir", "other").wait()
	assert.Regexp(t, `warn +default: images +the engine lacks`, elsewhere.stdout, "two folders are two engines")
}

func TestOneWorkerServesBothEnginesWithinOneAllowance(t *testing.T) {
	testenv.OnOCI(t)
	t.Parallel()
	s := queued(t)
	s.write("sandq.yaml", "sandboxes:", "  default: {spares: 0}",
		fmt.Sprintf("  other: {engine: docker, image: %q, spares: 0}", testenv.Image(t, "python")))
	s.worker("--memory-allowance", "600MiB")
	assert.Equal(t, "oci\n", s.enqueue("run", "-c", whichEngine).stdout)
	assert.Equal(t, "docker\n", s.enqueue("run", "--sandbox", "other", "-c", whichEngine).stdout)
	worker := decode[[]fleet.Worker](t, s.enqueue("workers", "--json").stdout)[0]
	assert.Len(t, worker.Engines, 2)
	assert.EqualValues(t, 600<<20, worker.MemoryAllowance)
}
