package sandbox

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJobsRunOnAnEngineBehindSSH(t *testing.T) {
	// This ssh connects to nothing: it runs the remote end's command here.
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "ssh"), []byte("#!/bin/sh\nexec docker system dial-stdio\n"), 0o755))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	def := onDocker(t, "python")
	def.BaseURL = "ssh://engine.invalid"
	assert.Equal(t, "42", succeed(t, start(t, open(t, def), Request{}), python("print(6 * 7)")))
}

func TestAnEngineThatIsDownSaysWhatToDo(t *testing.T) {
	def := Default("test")
	def.Engine, def.BaseURL = EngineDocker, "unix://"+filepath.Join(t.TempDir(), "s")
	_, err := Open(t.Context(), def, Host{})
	assert.ErrorContains(t, err, "cannot reach Docker at "+def.BaseURL+"; start Docker")
}

func TestASandboxTakesFromItsHostOnlyWhatItLeavesOpen(t *testing.T) {
	t.Setenv("SANDQ_ENGINE", "")
	t.Setenv("SANDQ_RUNTIME", "from-variable")
	host := Host{Engine: EngineOCI, Cgroups: "off"}
	inherited := func(def Definition, host Host) []string {
		def.inherit(host)
		return []string{def.Engine, def.Runtime, def.Cgroups}
	}
	assert.Equal(t, []string{"docker", "", ""}, inherited(Definition{}, Host{}))
	assert.Equal(t, []string{"oci", "from-variable", "off"}, inherited(Definition{}, host))
	assert.Equal(t, []string{"oci", "crun", "on"}, inherited(Definition{Runtime: "crun", Cgroups: "on"}, host))
	assert.Equal(t, []string{"docker", "", ""}, inherited(Definition{Engine: EngineDocker}, host))

	def := Default("test")
	def.BaseURL = "unix://" + filepath.Join(t.TempDir(), "s")
	_, err := Dial(t.Context(), def, host)
	assert.ErrorContains(t, err, "base_url: is a setting of Docker's")
}
