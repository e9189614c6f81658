package sandbox

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func revisionsOf(t *testing.T, d Definition) (whole, verdict string) {
	whole, verdict, err := d.revisions()
	require.NoError(t, err)
	return whole, verdict
}

// If this fails, users' results files would run again from the start. Tag the
// new field `json:",omitzero"`; do not change the values.
func TestRevisionsArePinned(t *testing.T) {
	whole, verdict := revisionsOf(t, Default("default"))
	assert.Equal(t, "5f44fcecfe6742bd", whole)
	assert.Equal(t, whole, verdict)
	named := Default("default")
	named.Engine, named.Cgroups = EngineDocker, "on"
	whole, _ = revisionsOf(t, named)
	assert.Equal(t, "5f44fcecfe6742bd", whole)
	whole, verdict = revisionsOf(t, everySetting())
	assert.Equal(t, "9871d7745488bfeb", whole)
	assert.Equal(t, "9eb9415ba3ba0b98", verdict)
}

func TestOnlyWhatCanChangeAVerdictChangesTheVerdictRevision(t *testing.T) {
	usualWhole, usualVerdict := revisionsOf(t, Default("default"))
	for name, test := range map[string]struct {
		counts bool
		change func(d *Definition)
	}{
		"spares":         {false, func(d *Definition) { d.Spares = new(3) }},
		"max_scopes":     {false, func(d *Definition) { d.MaxScopes = 99 }},
		"idle_seconds":   {false, func(d *Definition) { d.IdleSeconds = 5 }},
		"base_url":       {false, func(d *Definition) { d.BaseURL = "tcp://other:2376" }},
		"engine":         {false, func(d *Definition) { d.Engine = EngineOCI }},
		"cgroups":        {true, func(d *Definition) { d.Cgroups = "off" }},
		"allowed_images": {false, func(d *Definition) { d.AllowedImages = []string{"x/*"} }},
		"metadata":       {false, func(d *Definition) { d.Metadata = map[string]string{"team": "a"} }},
		"budget":         {true, func(d *Definition) { d.Budget.Memory *= 2 }},
		"timeout":        {true, func(d *Definition) { d.TimeoutSeconds = 5 }},
		"environment":    {true, func(d *Definition) { d.Environment = map[string]string{"A": "b"} }},
		"runtime":        {true, func(d *Definition) { d.Runtime = "runsc" }},
	} {
		d := Default("default")
		test.change(&d)
		whole, verdict := revisionsOf(t, d)
		assert.NotEqual(t, usualWhole, whole, name)
		assert.Equal(t, test.counts, verdict != usualVerdict, name)
	}
}

// everySetting sets each field that a definition had in format 1.
func everySetting() Definition {
	text, list, budget := map[string]string{"k": "v"}, []string{"x"}, limits.Budget{CPU: 2, Memory: 3, PIDs: 4, Scratch: 5}
	return Definition{
		Name: "all", Image: "i", DockerPath: "d", BuildArgs: text, AllowedImages: list, BaseURL: "b", Runtime: "r",
		Scope: jobs.ScopeSession, AllowedScopes: []jobs.Scope{jobs.ScopeSession}, MaxScopes: 1, IdleSeconds: 2, Spares: new(3),
		TimeoutSeconds: 4, MaxOutputBytes: 5, Budget: budget, CompileBudget: budget, HomeBytes: 6, ShmBytes: 7,
		Languages: map[string]Language{"l": {File: "f", Compile: list, Artifacts: list, Run: list}}, Preload: list,
		NetworkPolicy: jobs.NetworkAllowlist, AllowedHosts: list, Credentials: []Credential{{Env: "E", Host: "h"}},
		Proxy: Proxy{Image: "p", CAFile: "c"}, Network: Network{Internal: new(true), SubnetPool: "s", Name: "n"},
		Services: []Service{{
			Name: "s", Image: "i", DockerPath: "d", Command: list, Environment: text, Ports: []int{1}, Aliases: list,
			Budget: budget, User: "1", WritablePaths: list, Readiness: &Readiness{Command: list, Retries: new(1)},
		}},
		Workspace: &Workspace{Path: "w", ReadOnly: true, PerScope: true}, Environment: text, EnvAllowlist: list,
		Floor: "off", User: "2", WritableRoot: true, CapAdd: list, DockerOptions: map[string]any{"o": 1}, Metadata: text,
	}
}
