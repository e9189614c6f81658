package engine

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/docker/cli/cli/config"
	clicontext "github.com/docker/cli/cli/context"
	"github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/docker/docker/client"
)

// findEndpoint follows the docker command: an explicit address, DOCKER_HOST,
// DOCKER_CONTEXT, the current context, and last the default socket.
func findEndpoint(baseURL string) (endpoint docker.Endpoint, err error) {
	address := cmp.Or(baseURL, os.Getenv(client.EnvOverrideHost))
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.LoadDefaultConfigFile(io.Discard).CurrentContext, "default")
	if address == "" && name != "default" {
		if endpoint, err = contextEndpoint(name); err != nil {
			err = fmt.Errorf("cannot use the Docker context %q (see `docker context ls`): %w", name, err)
		}
		return endpoint, err
	}
	endpoint.Host = cmp.Or(address, client.DefaultDockerHost)
	if verify := os.Getenv(client.EnvTLSVerify) != ""; verify || os.Getenv("DOCKER_TLS") != "" {
		folder := cmp.Or(os.Getenv(client.EnvOverrideCertPath), config.Dir())
		optional := func(name string) []byte {
			data, _ := os.ReadFile(filepath.Join(folder, name))
			return data
		}
		endpoint.SkipTLSVerify = !verify
		endpoint.TLSData = &clicontext.TLSData{CA: optional("ca.pem"), Cert: optional("cert.pem"), Key: optional("key.pem")}
	}
	return endpoint, nil
}

func contextEndpoint(name string) (docker.Endpoint, error) {
	contexts := store.New(config.ContextStoreDir(), store.NewConfig(
		func() any { return &map[string]any{} },
		store.EndpointTypeGetter(docker.DockerEndpoint, func() any { return &docker.EndpointMeta{} }),
	))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return docker.Endpoint{}, err
	}
	meta, err := docker.EndpointFromContext(metadata)
	if err != nil {
		return docker.Endpoint{}, err
	}
	return docker.WithTLSData(contexts, name, meta)
}
