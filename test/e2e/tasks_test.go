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

func TestATaskRunThroughRedisResumesAfterACrash(t *testing.T) {
	testenv.Heavy(t, "a worker, and several runs")
	t.Parallel()
	s, image := queued(t), testenv.TaskImage(t, "")
	s.write("sandq.yaml", fmt.Sprintf("sandboxes: {tasks: {profile: machine, image: %q, spares: 0}}", image))
	s.with("SANDQ_IMAGE=").worker("--session-grace-seconds", "0")
	for _, name := range []string{"a", "b"} {
		s.write(name+"/task.toml", `environment.env = {WAIT = "${WAIT_TOKEN}", NAME = "`+name+`"}`)
		s.write(name+"/environment/Dockerfile", "FROM "+image, "RUN echo 1 >/built")
		s.write(name+"/environment/docker-compose.yaml", "services: {web: {build: ., command: httpd -f -h /, healthcheck: {test: wget -qO- web/built}}}")
		s.write(name+"/solution/solve.sh", `[ $NAME = b ] || sleep $WAIT`, "wget -qO answer web/built")
		s.write(name+"/tests/test.sh", "cat answer >/logs/verifier/reward.txt")
	}
	command := []string{"task", "run", ".", "-s", "tasks", "--agent", "oracle", "-o", "out.jsonl"}
	rewards := func() (all []string) {
		for line := range strings.Lines(s.read("out.jsonl")) {
			result := decode[map[string]any](t, line)
			all = append(all, fmt.Sprint(result["task"], " ", result["reward"], " ", result["outcome"]))
		}
		return all
	}

	killed := s.with("WAIT_TOKEN=600").startEnqueue(command...)
	s.eventually("the second task's reward, while the first still runs", func() bool { return strings.Contains(s.read("out.jsonl.resume"), "}\n") })
	killed.signal(syscall.SIGKILL).wait()

	resumed := s.with("WAIT_TOKEN=0").enqueue(command...)
	require.Zero(t, resumed.code, resumed.stderr)
	assert.Contains(t, resumed.stderr, "kept 1 reward from an earlier run")
	assert.Equal(t, []string{"a 1 scored", "b 1 scored"}, rewards())

	s.write("b/tests/test.sh", "true")
	changed := s.with("WAIT_TOKEN=0").enqueue(command...)
	assert.Equal(t, 1, changed.code, changed.stderr)
	assert.Contains(t, changed.stdout, "mean reward         1.000")
	assert.Equal(t, []string{"a 1 scored", "b <nil> no_reward"}, rewards())
}
