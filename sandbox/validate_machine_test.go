package sandbox

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/limits"
)

func TestAMachineIsAboveTheFloorButItsWritableWorkspaceIsNot(t *testing.T) {
	machine := DefaultMachine("tasks")
	machine.User, machine.Workspace = "root", &Workspace{Path: "data", ReadOnly: true}
	require.NoError(t, machine.Validate())
	for key, change := range map[string]func(*Definition){
		"workspace":                 func(d *Definition) { d.Workspace = &Workspace{Path: "data"} },
		"cap_add":                   func(d *Definition) { d.CapAdd = []string{"SYS_ADMIN"} },
		"profile":                   func(d *Definition) { d.Profile = "vm" },
		"preload":                   func(d *Definition) { d.Preload = []string{"numpy"} },
		"home_bytes":                func(d *Definition) { d.HomeBytes = limits.GiB },
		"budget.disk_bytes":         func(d *Definition) { d.Profile = "" },
		"compile_budget.disk_bytes": func(d *Definition) { d.CompileBudget.Disk = limits.GiB },
	} {
		changed := machine
		change(&changed)
		var refusal *DefinitionError
		require.ErrorAs(t, changed.Validate(), &refusal, key)
		assert.Equal(t, key, refusal.Key)
	}
}
