package docker

import (
	"bytes"
	"encoding/json"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
)

// relax applies the operator's exceptions that only Docker has: a named network, and its options.
func relax(s *engine.Spec, b *blueprint) error {
	if s.Network.Name != "" {
		b.host.NetworkMode = container.NetworkMode(s.Network.Name)
	}
	err := overlay(&b.host, s.DockerOptions)
	// A shared network namespace is not ours to configure.
	if mode := b.host.NetworkMode; mode.IsHost() || mode.IsContainer() {
		delete(b.host.Sysctls, "net.ipv4.tcp_max_tw_buckets")
		b.config.Hostname, b.host.ExtraHosts = "", nil
	}
	return err
}

// overlay sets fields of one of the Engine API's structs by their names in JSON.
func overlay(target any, fields map[string]any) error {
	text, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(target)
}

// CheckOptions refuses options that are not fields of the Engine API's HostConfig.
func CheckOptions(options map[string]any) error {
	return engine.Within("must be fields of the Engine API's HostConfig", overlay(&container.HostConfig{}, options))
}
