package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/testenv"
)

func TestTheInboxExampleRuns(t *testing.T) {
	testenv.Heavy(t, "a build of the example")
	t.Parallel()
	s := queued(t)
	program := filepath.Join(s.folder, "inbox")
	testenv.Output(t, "go", "build", "-C", testenv.Root(), "-o", program, "./examples/inbox")
	s.worker()
	got := s.start(program, nil).wait()
	assert.Regexp(t, `^succeeded: "42\\n"\nsucceeded: "two seconds later\\n"\nrejected: ".*cod.*"\n$`, got.stdout, got.stderr)
}
