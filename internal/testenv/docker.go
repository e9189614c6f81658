package testenv

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/docker/cli/cli/config"
	"github.com/stretchr/testify/require"
)

// startingEnvironment is safe from a test that hides Docker from the code that it tests.
var startingEnvironment = os.Environ()

// dockerAddress is that of the engine that the docker command uses, or empty if it does not answer.
var dockerAddress = sync.OnceValue(func() string {
	command := exec.Command("sh", "-c",
		`docker version >/dev/null && docker context inspect --format '{{.Endpoints.docker.Host}}'`)
	command.Env = startingEnvironment
	address, _ := command.Output()
	return strings.TrimSpace(string(address))
})

func requireDocker(t testing.TB) (address string) {
	t.Helper()
	require.NotEmpty(t, dockerAddress(), "Docker does not answer")
	return dockerAddress()
}

// dockerObjects lists containers, then networks. Tests on oci can do without Docker.
func dockerObjects(t testing.TB, instance string) (objects []Object) {
	t.Helper()
	if Engine() == "oci" && dockerAddress() == "" {
		return nil
	}
	query := url.Values{"all": {"1"}, "filters": {`{"label": ["sandq.instance=` + instance + `"]}`}}
	for _, path := range []string{"/containers/json", "/networks"} {
		var listed []struct {
			ID     string
			Labels map[string]string
		}
		askDocker(t, path+"?"+query.Encode(), &listed)
		for _, item := range listed {
			objects = append(objects, Object{item.ID, item.Labels["sandq.worker"], path == "/networks"})
		}
	}
	return objects
}

// askDocker spares each of several hundred tests the docker command's start.
func askDocker(t testing.TB, path string, answer any) {
	t.Helper()
	network, address, _ := strings.Cut(requireDocker(t), "://")
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get("http://docker" + path)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	require.Equal(t, http.StatusOK, response.StatusCode, path)
	require.NoError(t, json.NewDecoder(response.Body).Decode(answer))
}

// OwnDockerConfig gives the test an empty ~/.docker.
func OwnDockerConfig(t *testing.T) string {
	usual, folder := config.Dir(), t.TempDir()
	config.SetDir(folder)
	t.Cleanup(func() { config.SetDir(usual) })
	return folder
}
