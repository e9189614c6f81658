package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestTheEngineIsFoundAsTheDockerCommandFindsIt(t *testing.T) {
	folder := testenv.OwnDockerConfig(t)
	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONTEXT", "")
	found := func(baseURL string) string {
		endpoint, err := findEndpoint(baseURL)
		require.NoError(t, err)
		return endpoint.Host
	}
	assert.Equal(t, "unix:///var/run/docker.sock", found(""))
	for _, name := range []string{"current", "named"} {
		testenv.Output(t, "docker", "--config", folder, "context", "create", name, "--docker", "host=unix:///"+name)
	}
	testenv.Output(t, "docker", "--config", folder, "context", "use", "current")
	assert.Equal(t, "unix:///current", found(""))
	t.Setenv("DOCKER_CONTEXT", "missing")
	_, err := findEndpoint("")
	assert.ErrorContains(t, err, `Docker context "missing"`)
	t.Setenv("DOCKER_CONTEXT", "named")
	assert.Equal(t, "unix:///named", found(""))
	t.Setenv("DOCKER_HOST", "unix:///variable")
	assert.Equal(t, "unix:///variable", found(""))
	assert.Equal(t, "unix:///own", found("unix:///own"))
}
