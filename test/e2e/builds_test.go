package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// withMachine makes the default sandbox a machine, of an image that it returns.
func (s *site) withMachine() (_ *site, image string) {
	image = testenv.TaskImage(s.t, "")
	s.write("sandq.yaml", "sandboxes: {default: {profile: machine, spares: 0}}")
	return s.with("SANDQ_IMAGE=" + image), image
}

func TestATagOutlastsTheCommandThatBuiltIt(t *testing.T) {
	testenv.Heavy(t, "a process for each command")
	t.Parallel()
	s, base := embedded(t).withMachine()
	s.write("app/note", "copied")
	s.write("app/Dockerfile", "FROM "+base, "ARG A", "COPY note /", "RUN echo $A >>/note && echo step $((1 + 1))")
	build := []string{"images", "build", "app", "--tag", "app:1", "--build-arg", "A=x,y"}
	first := s.enqueue(build...)
	require.Equal(t, 0, first.code, first.stderr)
	assert.Contains(t, first.stderr, "step 2\n")
	second := s.enqueue(build...)
	assert.Equal(t, first.stdout, second.stdout)
	assert.Equal(t, 2, strings.Count(second.stderr, "cached"))

	assert.Equal(t, "copied\nx,y\n", s.enqueue("run", "--job-image", "app:1", "-l", "sh", "-c", "cat /note").stdout)
	assert.Contains(t, s.pipe(`{"image": "app:1", "command": ["cat", "/note"]}`, "batch", "-").stdout, `copied\nx,y`)
	assert.Contains(t, s.enqueue("images", "tags").stdout, strings.TrimSpace(first.stdout))
	assert.Empty(t, s.enqueue("images", "tags", "--json", "--tenant", "other").stdout)
	assert.Equal(t, 0, s.enqueue("images", "delete", "app:1").code)
	assert.Contains(t, s.enqueue("run", "--job-image", strings.TrimSpace(first.stdout), "-l", "sh", "-c", "true").stderr, "deleted")

	s.write("bad", "FROM "+base, "RUN echo why; false")
	failed := s.enqueue("images", "build", "app", "--file", "bad", "--quiet")
	assert.Equal(t, 1, failed.code)
	assert.Regexp(t, `why\n.*line 2: RUN echo why; false: the command exited with code 1`, failed.stderr)
}

func TestABuildGoesOnWhenItsWorkerIsKilled(t *testing.T) {
	testenv.Heavy(t, "a worker's heartbeats running out")
	t.Parallel()
	s, base := queued(t).withMachine()
	worker := s.worker()
	s.write("app/Dockerfile", "FROM "+base, "RUN echo step $((0 + 1)) | tee -a /log", "RUN echo step $((1 + 1)) | tee -a /log; sleep 2")
	building := s.startEnqueue("images", "build", "app", "--tag", "app")
	building.await(&building.stderr, "step 2")
	worker.signal(syscall.SIGKILL).wait()
	s.worker()
	built := building.wait()
	require.Equal(t, 0, built.code, built.stderr)
	assert.Equal(t, []int{1, 2}, []int{strings.Count(built.stderr, "step 1"), strings.Count(built.stderr, "step 2")})
	assert.Equal(t, "step 1\nstep 2\n", s.enqueue("run", "--job-image", "app", "-l", "sh", "-c", "cat /log").stdout)
	assert.Equal(t, 0, s.enqueue("images", "delete", "app").code)
}

func TestTheOCIEngineBuildsADockerPath(t *testing.T) {
	testenv.OnOCI(t)
	testenv.Heavy(t, "a process for each command")
	t.Parallel()
	s := embedded(t).with("SANDQ_IMAGE=")
	s.write("base/Dockerfile", "FROM "+testenv.TaskImage(t, ""), "RUN --network=none echo "+s.instance+" >/base")
	s.write("app/Dockerfile", "# sandq:base BASE=../base", "ARG BASE", "FROM $BASE", "ARG A", "COPY --chmod=644 note /", "ENV SET=$A")
	s.write("app/note", "copied")
	s.write("sandq.yaml", "sandboxes: {default: {docker_path: app, build_args: {A: given}, spares: 0}}")
	for _, builds := range []int{2, 0} {
		ran := s.enqueue("run", "-l", "sh", "-c", "cat /base /note; echo $SET")
		assert.Equal(t, fmt.Sprintf("%s\ncopied\ngiven\n", s.instance), ran.stdout, ran.stderr)
		assert.Equal(t, builds, strings.Count(ran.stderr, "Building "))
	}
	assert.Regexp(t, `^default\tsandq-build:\w+\n$`, s.startWorker("build", "--rebuild").wait().stdout)
	s.write("app/Dockerfile", "FROM "+testenv.TaskImage(t, ""), "RUN --network=none exit 4")
	assert.Contains(t, s.startWorker("build").wait().stderr, "line 2: RUN --network=none exit 4: the command exited with code 4")
}
