package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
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

func TestAStepThatWasRefusedAHostRunsAgainOnceThatIsAllowed(t *testing.T) {
	testenv.Heavy(t, "a process for each command")
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "echo installed") }))
	t.Cleanup(server.Close)
	host := strings.TrimPrefix(server.URL, "http://")
	s, base := embedded(t).withMachine()
	s.write("app/Dockerfile", "FROM "+base, "RUN touch /first", "RUN no_proxy= wget -qO- "+server.URL+" | sh")
	build := func(allowed string) outcome {
		s.write("sandq.yaml", "sandboxes: {default: {profile: machine, spares: 0, network_policy: allowlist, allowed_hosts: ['"+allowed+"']}}")
		built := s.enqueue("images", "build", "app", "--json")
		require.Zero(t, built.code, built.stderr)
		return built
	}
	assert.Contains(t, build("other.example").stderr, "could not reach "+host)
	again := build("other.example")
	assert.Equal(t, 2, strings.Count(again.stderr, "cached"))
	assert.Contains(t, again.stdout, "sandq.unreached")

	allowed := build(host)
	assert.Equal(t, 1, strings.Count(allowed.stderr, "cached"))
	assert.Contains(t, allowed.stderr, "installed\n")
	assert.NotContains(t, allowed.stdout, "sandq.unreached")
}

func TestABuiltImageIsUsableOnAnotherEngine(t *testing.T) {
	testenv.OnOCI(t)
	testenv.Heavy(t, "two engines, and a process for each command")
	t.Run("docker", func(t *testing.T) {
		t.Parallel()
		useOnAnotherEngine(queued(t), "SANDQ_ENGINE=docker", func(string) {})
	})
	t.Run("oci, which lacks the base", func(t *testing.T) {
		t.Parallel()
		s, engine := queued(t), "SANDQ_ENGINE_DIR="+testenv.OtherEngine(t)
		useOnAnotherEngine(s, engine, func(image string) {
			archive := filepath.Join(t.TempDir(), "image.tar")
			testenv.Output(t, "docker", "save", "--output", archive, image)
			imported := s.with(engine).enqueue("images", "import", archive)
			require.Zero(t, imported.code, imported.stderr)
		})
	})
}

// useOnAnotherEngine takes the variable that chooses that engine, and a way to give it an image.
func useOnAnotherEngine(s *site, engine string, give func(image string)) {
	t := s.t
	own, base := testenv.Image(t, "empty"), testenv.TaskImage(t, "")
	s = s.with("SANDQ_IMAGE=")
	s.write("sandq.yaml", "sandboxes:",
		fmt.Sprintf("  first: &both {profile: machine, spares: 0, image: %q, allowed_images: [%q]}", own, base), "  second: *both")
	give(own)
	first := s.worker("--sandbox", "first")
	s.with(engine).worker("--sandbox", "second")
	build := func(folder, sandbox string, more ...string) outcome {
		return s.enqueue(append([]string{"images", "build", folder, "--sandbox", sandbox, "--tag", folder}, more...)...)
	}
	look := func(image, sandbox string) outcome {
		const script = "echo $(cat /note /made* /data/seed) $(stat -c %a,%u /note) $(id -u) $KEPT"
		return s.enqueue("run", "--sandbox", sandbox, "--job-image", image, "-l", "sh", "-c", script)
	}
	s.write("app/note", "copied")
	s.write("app/Dockerfile", "FROM "+base, "COPY --chown=agent --chmod=640 note /", "RUN echo ran >/made; rm /data/seed", "ENV KEPT=yes", "USER agent")
	s.write("child/Dockerfile", "FROM app", "USER root", "RUN echo again >/made-later")
	for _, built := range []outcome{build("app", "first"), build("child", "second")} {
		require.Zero(t, built.code, built.stderr)
	}
	const app, child = "copied ran 640,1000 1000 yes\n", "copied ran again 640,1000 0 yes\n"
	for _, sandbox := range []string{"first", "second"} {
		for image, want := range map[string]string{"app": app, "child": child} {
			ran := look(image, sandbox)
			assert.Equal(t, want, ran.stdout, "%s in %s: %s", image, sandbox, ran.stderr)
		}
	}
	name := strings.TrimSpace(build("app", "first").stdout)
	s.write("theirs/Dockerfile", "FROM "+name)
	assert.Equal(t, 2, build("theirs", "second", "--tenant", "other").code)

	give(base)
	s.with(engine).worker("--sandbox", "first")
	require.Zero(t, first.signal(syscall.SIGTERM).wait().code)
	again := build("app", "first")
	assert.Equal(t, 2, strings.Count(again.stderr, "cached"), "its steps outlive the engine that ran them: %s", again.stderr)

	assert.Zero(t, s.enqueue("images", "delete", "app").code)
	assert.Contains(t, look(name, "second").stderr, "deleted")
	assert.Equal(t, child, look("child", "first").stdout)
	assert.Zero(t, s.enqueue("images", "delete", "child").code)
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
