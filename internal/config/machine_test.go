package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func TestAProfileBringsItsDefaultsWhereverItIsWritten(t *testing.T) {
	loaded, err := Load(testenv.File(t, "sandq.yaml", `
x-machine: &machine {profile: machine}
sandboxes:
  last: {budget: {pids: 99}, profile: machine}
  merged: {<<: *machine, budget: {pids: 99}}`), "")
	require.NoError(t, err)
	want := limits.DefaultMachineBudget()
	want.PIDs = 99
	require.Len(t, loaded.Sandboxes, 2)
	for _, definition := range loaded.Sandboxes {
		assert.Equal(t, []any{want, 128}, []any{definition.Budget, definition.MaxScopes}, definition.Name)
	}
}
