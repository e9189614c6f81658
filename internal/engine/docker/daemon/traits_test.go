package daemon

import (
	"encoding/json"
	"testing"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnEngineIsKnownByWhatItSaysOfItself(t *testing.T) {
	const podman = `"Components": [{"Name": "Podman Engine"}]`
	for name, test := range map[string]struct {
		info, version string
		want          Traits
	}{
		"Docker 20.10": {`"SecurityOptions": ["name=seccomp,profile=default"]`, `"ApiVersion": "1.41"`, Traits{}},
		"Docker Desktop 4.26 to 4.41": {
			`"OperatingSystem": "Docker Desktop", "SecurityOptions": ["name=seccomp,profile=unconfined", "name=cgroupns"]`, `"ApiVersion": "1.43"`,
			Traits{Seccomp: SeccompOnRequest},
		},
		"unconfined before Docker 23": {`"SecurityOptions": ["name=seccomp,profile=unconfined"]`, `"ApiVersion": "1.41"`, Traits{Seccomp: SeccompUnavailable}},
		"built without seccomp":       {`"SecurityOptions": ["name=apparmor"]`, `"ApiVersion": "1.51"`, Traits{Seccomp: SeccompUnavailable}},
		"the snap": {
			`"DockerRootDir": "/var/snap/docker/common/var-lib-docker", "SecurityOptions": ["name=apparmor", "name=seccomp,profile=builtin"]`, ``,
			Traits{Snap: true},
		},
		"its own profile":   {`"SecurityOptions": ["name=seccomp,profile=/etc/docker/strict.json"]`, ``, Traits{OwnSeccomp: true}},
		"SELinux":           {`"SecurityOptions": ["name=seccomp,profile=builtin", "name=selinux"]`, ``, Traits{SELinux: true}},
		"rootless":          {`"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]`, ``, Traits{Rootless: true, Remapped: true}},
		"userns-remap":      {`"SecurityOptions": ["name=seccomp,profile=builtin", "name=userns"]`, ``, Traits{Remapped: true}},
		"Podman":            {`"SecurityOptions": ["name=seccomp,profile=default"]`, podman, Traits{Podman: true}},
		"unconfined Podman": {`"SecurityOptions": ["name=seccomp,profile=unconfined"]`, podman + `, "ApiVersion": "1.44"`, Traits{Podman: true, Seccomp: SeccompUnavailable}},
	} {
		var info system.Info
		var version types.Version
		require.NoError(t, json.Unmarshal([]byte("{"+test.info+"}"), &info), name)
		require.NoError(t, json.Unmarshal([]byte("{"+test.version+"}"), &version), name)
		assert.Equal(t, test.want, traitsOf(&info, &version), name)
	}
}

func TestGVisorIsKnownUnderAnyName(t *testing.T) {
	var e Engine
	require.NoError(t, json.Unmarshal([]byte(`{"DefaultRuntime": "safe", "Runtimes": {
		"runc": {"path": "runc"}, "safe": {"path": "/usr/bin/runsc"}, "shim": {"runtimeType": "io.containerd.runsc.v1"}}}`), &e.System))
	for runtime, want := range map[string]bool{"": true, "safe": true, "shim": true, "io.containerd.runsc.v1": true, "runc": false} {
		assert.Equal(t, want, e.GVisor(runtime), runtime)
	}
}

func TestOnlyDockersRuncIsPlain(t *testing.T) {
	e := Engine{System: system.Info{DefaultRuntime: "runc", OperatingSystem: "Debian GNU/Linux 12"}}
	assert.True(t, e.Plain("") && e.BindsOwnFiles())
	assert.False(t, e.Plain("runsc") || e.Plain("io.containerd.kata.v2"))
	for _, e.Traits = range []Traits{{Podman: true}, {SELinux: true}} {
		assert.False(t, e.Plain(""), "%+v", e.Traits)
	}
	e.System.OperatingSystem = "Docker Desktop"
	assert.False(t, e.BindsOwnFiles())
}
