package fleetcmd

import (
	"bytes"
	"compress/gzip"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/testenv"
)

func TestWhatDockerSavedIsImportedOnEitherEngine(t *testing.T) {
	t.Parallel()
	registry := testenv.StartRegistry(t, nil)
	name, folder := registry.Address+"/saved:latest", t.TempDir()
	id := func() string { return testenv.Output(t, "docker", "image", "inspect", "--format", "{{.Id}}", name) }
	testenv.Output(t, "docker", "pull", name)
	want := id()
	saved, err := exec.Command("docker", "save", name).Output()
	require.NoError(t, err)
	testenv.Output(t, "docker", "image", "rm", name)
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, _ = compressor.Write(saved)
	require.NoError(t, compressor.Close())

	run := func(engine, file string) (code int, said string) {
		var out strings.Builder
		var commands struct {
			Images Images `cmd:""`
		}
		app := &cli.App{Stdin: bytes.NewReader(packed.Bytes()), Stdout: &out, Stderr: &out}
		args := []string{"images", "import", file, "--engine", engine, "--engine-dir", folder}
		return app.Run(t.Context(), &commands, args), out.String()
	}
	engines := []string{"docker"}
	if runtime.GOOS == "linux" {
		engines = append(engines, "oci")
	}
	for _, engine := range engines {
		code, said := run(engine, testenv.File(t, "cut.tar", string(saved[:len(saved)/2])))
		assert.NotZero(t, code)
		assert.Contains(t, said, "cut.tar: it is cut short")
		for _, file := range []string{"-", testenv.File(t, "whole.tar", string(saved))} {
			code, said = run(engine, file)
			assert.Zero(t, code)
			assert.Equal(t, name+"\n", said)
		}
	}
	assert.Equal(t, want, id())
	if runtime.GOOS == "linux" {
		store, err := layers.Open(layers.Options{Dir: folder})
		require.NoError(t, err)
		image, err := store.Find(name)
		require.NoError(t, err)
		assert.Len(t, image.Layers, 2)
	}
}
