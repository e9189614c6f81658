package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

func load(t *testing.T, text, image string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile(defaultPath, []byte(text), 0o600))
	return Load("", image)
}

func TestWithNothingSetThereIsOneDefaultSandbox(t *testing.T) {
	want := []sandbox.Definition{sandbox.Default("default")}
	t.Chdir(t.TempDir())
	config, err := Load("", "")
	require.NoError(t, err)
	withCeilings := want[0]
	withCeilings.MemoryCeiling, withCeilings.OutputCeiling = 4*limits.GiB, 16*limits.MiB
	assert.Equal(t, []sandbox.Definition{withCeilings}, config.Sandboxes)
	for _, text := range []string{"", "# nothing\n", "---\n", "sandboxes:\n", "sandboxes:\n  default:\n    budget:\n---\n"} {
		config, err := load(t, text, "")
		require.NoError(t, err)
		assert.Equal(t, want, config.Sandboxes, text)
	}
}

func TestANamedFileMustExist(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "absent.yaml"), "")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestSettingsOverlayTheDefaultsHoweverTheFileIsSaved(t *testing.T) {
	const text = `x-small: &small {timeout_seconds: "2.5", max_scopes: 1, budget: {memory_bytes: 64 mib}}
x-other: &other {max_scopes: 2, scope: Session}
sandboxes:
  a:
    <<: [*small, *other]
    timeout_seconds: 9
    user: 1000
    floor: off
    engine: oci
    cgroups: off
    spares: 0
    metadata: {version: 1.10}
  b: *small
`
	a, b := sandbox.Default("a"), sandbox.Default("b")
	a.TimeoutSeconds, a.MaxScopes, a.Budget.Memory, a.Scope = 9, 1, 64*limits.MiB, jobs.ScopeSession
	a.User, a.Floor, a.Spares, a.Metadata = "1000", "off", new(0), map[string]string{"version": "1.10"}
	a.Engine, a.Cgroups = sandbox.EngineOCI, "off"
	b.TimeoutSeconds, b.MaxScopes, b.Budget.Memory = 2.5, 1, 64*limits.MiB
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, saved := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), wide} {
		config, err := load(t, saved, "")
		require.NoError(t, err)
		assert.Equal(t, []sandbox.Definition{a, b}, config.Sandboxes)
	}
}

func TestPathsAreRelativeToTheFileAndABuildReplacesTheImage(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "other.yaml")
	require.NoError(t, os.WriteFile(path, []byte("sandboxes: {default: {docker_path: ./image, workspace: {path: work}}}"), 0o600))
	config, err := Load(path, "")
	require.NoError(t, err)
	built := config.Sandboxes[0]
	assert.Equal(t, []string{"", filepath.Join(folder, "image"), filepath.Join(folder, "work")},
		[]string{built.Image, built.DockerPath, built.Workspace.Path})

	config, err = Load(path, "mine:1")
	require.NoError(t, err)
	assert.Equal(t, []string{"mine:1", ""}, []string{config.Sandboxes[0].Image, config.Sandboxes[0].DockerPath})
}

func TestTheImageFlagTouchesOnlyTheDefaultSandbox(t *testing.T) {
	config, err := load(t, "sandboxes: {app: {image: app:1}}", "mine:1")
	require.NoError(t, err)
	chosen, err := config.Select("default")
	require.NoError(t, err)
	require.Len(t, chosen, 1)
	assert.Equal(t, "mine:1", chosen[0].Image)
	assert.Equal(t, "app:1", config.Sandboxes[0].Image)
	_, err = config.Select("ap")
	require.EqualError(t, err, `sandq.yaml has no sandbox "ap"; did you mean "app"?`)
}

func TestAMistakeIsRefusedWithItsLineAndAHint(t *testing.T) {
	const head = "sandboxes:\n  app:\n"
	for text, want := range map[string]string{
		"sandboxs: {}":                                               `:1: unknown key "sandboxs"; did you mean "sandboxes"?`,
		"\nimage: x":                                                 ":2: image: belongs to a sandbox",
		"sandboxes: [app]":                                           ":1: sandboxes: must be a mapping",
		"sandboxes: {}\n---\nsandboxes: {}":                          ":2: a second document",
		"sandboxes:\n\tapp: {}":                                      ":2: found character that cannot start any token; YAML is indented with spaces",
		"sandboxes:\n  not a name: {}":                               ":2: sandboxes.not a name",
		head + "    timeout: 5":                                      `:3: sandboxes.app: unknown key "timeout"; did you mean "timeout_seconds"?`,
		head + "    timeout_seconds: 5s":                             `:3: sandboxes.app.timeout_seconds: must be a plain number, not "5s"`,
		head + "    timeout_seconds: ''":                             `:3: sandboxes.app.timeout_seconds: must be a plain number`,
		head + "    timeout_seconds: -1":                             ":3: sandboxes.app.timeout_seconds: ",
		head + "    max_scopes: 1.5":                                 ":3: sandboxes.app.max_scopes: must be a whole number",
		head + "    scope: sesion":                                   `did you mean "session"?`,
		head + "    image: [a]":                                      ":3: sandboxes.app.image: must be a single value",
		head + "    preload: numpy":                                  ":3: sandboxes.app.preload: must be a list",
		head + "    writable_root: maybe":                            ":3: sandboxes.app.writable_root: must be true or false",
		head + "    image: a\n    image: b":                          ":4: sandboxes.app.image: is already set on line 3",
		head + "    image: a\n    docker_path: b":                    "docker_path",
		head + "    budget:\n      memory_bytes: lots":               `:4: sandboxes.app.budget.memory_bytes: "lots" is not a size`,
		head + "    budget:\n      cpu: 1\n      pids: 1":            ":5: sandboxes.app.budget.pids: 1 is out of range",
		head + "    services:\n    - name: db\n      x: 1":           `:5: sandboxes.app.services[0]: unknown key "x"`,
		head + "    scope: session\n    services:\n    - {name: db}": ":5: sandboxes.app.services[0]",
	} {
		_, err := load(t, text, "")
		require.ErrorContains(t, err, want, text)
		require.ErrorContains(t, err, "sandq.yaml:", text)
	}
}

func TestSizeAndAliasExpansionAreBounded(t *testing.T) {
	merges, lists := "x-0: &a0 {image: a}\n", "x-0: &a0 [a]\n"
	for i := 1; i < 20; i++ {
		aliases := strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9)
		merges += fmt.Sprintf("x-%d: &a%d {<<: [%s]}\n", i, i, aliases)
		lists += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, aliases)
	}
	for text, want := range map[string]string{
		merges + "sandboxes: {a: *a19}":                       "more than 100000 values",
		lists + "sandboxes: {a: {docker_options: {x: *a19}}}": "excessive aliasing",
		"sandboxes: {a: &a {<<: *a}}":                         "merges itself",
		"#" + strings.Repeat("x", 1<<20):                      "larger than the limit of 1MiB",
	} {
		_, err := load(t, text, "")
		require.ErrorContains(t, err, want)
	}
}

func TestTheExampleLoads(t *testing.T) {
	config, err := Load(filepath.Join(testenv.Root(), "examples", defaultPath), "")
	require.NoError(t, err)
	assert.Greater(t, len(config.Sandboxes), 1)
}

func FuzzParse(f *testing.F) {
	f.Add("x-a: &a {budget: {cpu: 1}}\nsandboxes: {a: {<<: *a, services: [{name: b, image: c, ports: [1]}]}}")
	f.Fuzz(func(t *testing.T, text string) {
		definitions, err := parse("f.yaml", []byte(text))
		if err != nil {
			require.ErrorContains(t, err, "f.yaml:")
		}
		for _, definition := range definitions {
			require.NoError(t, definition.Validate())
		}
	})
}

func TestNoEscapeSequenceInAFileReachesTheTerminal(t *testing.T) {
	const name = `"\e[2J\u009b"`
	inSandbox := func(keys string) string { return "sandboxes: {default: {" + keys + "}}" }
	for _, text := range []string{
		"NAME: 1", "sandboxes: {NAME: {}}", "sandboxes: {NAME: {imag: x}}", "sandboxes: {NAME: [], NAME: []}",
		inSandbox("NAME: 1"), inSandbox("budget: {NAME: 1}"), inSandbox("budget: {memory_bytes: NAME}"),
		inSandbox("environment: {NAME: []}"), inSandbox("languages: {NAME: {}}"), inSandbox("languages: {NAME: {fil: x}}"),
		inSandbox("floor: off, docker_options: {NAME: 1}"), inSandbox("floor: off, docker_options: {Dns: !!int NAME}"),
		inSandbox("floor: off, docker_options: {Sysctls: {NAME: 1}}"), inSandbox("network_policy: allowlist, allowed_hosts: [NAME]"),
		inSandbox("image: NAME"), inSandbox("docker_path: NAME"), inSandbox("workspace: {path: NAME}"), inSandbox("runtime: NAME"),
	} {
		_, err := Load(testenv.File(t, "sandq.yaml", strings.ReplaceAll(text, "NAME", name)), "")
		if assert.Error(t, err, text) {
			assert.NotRegexp(t, `\pC`, err.Error(), text)
		}
	}
	_, err := Load(testenv.File(t, "sandq.yaml", inSandbox("environment: {"+name+": []}")), "")
	assert.ErrorContains(t, err, `"sandboxes.default.environment.\x1b[2J\u009b": must be`)
}

func TestAFileSetsItsOwnCeilings(t *testing.T) {
	written, err := Load(testenv.File(t, "sandq.yaml", "sandboxes: {default: {output_ceiling_bytes: 2MiB}}"), "")
	require.NoError(t, err)
	assert.Zero(t, written.Sandboxes[0].MemoryCeiling)
	assert.Equal(t, 2*limits.MiB, written.Sandboxes[0].OutputCeiling)
	_, err = Load(testenv.File(t, "sandq.yaml", "sandboxes: {default: {memory_ceiling_bytes: 100MiB}}"), "")
	assert.ErrorContains(t, err, "memory_ceiling_bytes: must be at least budget.memory_bytes")
}
