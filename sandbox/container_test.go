package sandbox

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestContainerRunsSteps(t *testing.T) {
	c := start(t, open(t, local(t, "python")), Request{})
	assert.Equal(t, "42", succeed(t, c, python("print(6 * 7)")))
	assert.Equal(t, "ok", succeed(t, c, shell(`touch "$HOME/x" && echo ok`)))
}
