//go:build long

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/testenv"
)

func TestTheRolloutsExampleKeepsEveryPatchThroughAKilledWorker(t *testing.T) {
	assert.Regexp(t, `^[1-9]\d* sessions were resumed.*\n30 of 30 patches are intact\n24 passed their tests, and 24 were right$`,
		testenv.Output(t, filepath.Join(testenv.Root(), "examples", "rollouts", "run.sh")))
}

func TestTheRolloutsExampleKeepsEveryPatchWhileItsEngineIsReplaced(t *testing.T) {
	testenv.OnOCI(t)
	assert.Regexp(t, `^[1-9]\d* sessions were resumed after the engine.*\n30 of 30 patches are intact\n24 passed their tests, and 24 were right$`,
		testenv.Output(t, filepath.Join(testenv.Root(), "examples", "rollouts", "run.sh"), "--replace-engine"))
}

func TestTmuxWorksInBothProfiles(t *testing.T) {
	s := embedded(t).with("SANDQ_IMAGE=" + testenv.Image(t, "repository"))
	for _, settings := range []string{"{}", "{profile: machine}"} {
		s.write("sandq.yaml", "sandboxes: {default: "+settings+"}")
		ran := s.enqueue("run", "--timeout", "60", "-l", "sh", "-c",
			`tmux new -d && tmux send-keys 'echo $((6 * 7)) > out' Enter && until [ -s out ]; do sleep 0.05; done; cat out`)
		assert.Equal(t, "42\n", ran.stdout, ran.stderr)
	}
}
