package docker

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandq/sandq/internal/text"
)

// Cloned hosts report one id, and Podman a new one each time. So an engine's identity is a random key in the
// label of a volume. The volume's name has the host's, in case the clones were made after it.
const labelEngine = "sandq.engine"

func (s *Sandbox) identityVolume() string {
	return "sandq-engine-" + text.Digest(s.engine.System.Name)[:12]
}

// EngineKey implements [engine.SnapshotStore]. It is the former key until some process has prepared the engine.
func (s *Sandbox) EngineKey() string {
	if key, ours := strings.CutPrefix(s.identity, s.identityVolume()+":"); ours {
		return key
	}
	return s.FormerEngineKey()
}

// FormerEngineKey is what earlier releases took for the key.
func (s *Sandbox) FormerEngineKey() string { return text.Digest(s.engine.System.ID)[:8] }

func (s *Sandbox) readIdentity(ctx context.Context) error {
	found, err := s.engine.VolumeInspect(ctx, s.identityVolume())
	if errdefs.IsNotFound(err) {
		return nil
	}
	s.identity = found.Labels[labelEngine]
	return s.engine.Failed("reading the engine's identity", err)
}

func (s *Sandbox) provideIdentity(ctx context.Context) error {
	if s.identity != "" {
		return nil
	}
	name := s.identityVolume()
	identity := name + ":" + text.Digest(rand.Text())[:8]
	// If the volume was pruned, the sessions that run here still know what it said.
	listed, err := s.engine.ContainerList(ctx, container.ListOptions{
		Filters: filters.NewArgs(filters.Arg("label", labelEngine)),
	})
	for i := range listed {
		if known := listed[i].Labels[labelEngine]; strings.HasPrefix(known, name+":") {
			identity = known
		}
	}
	if err == nil {
		labels := map[string]string{labelManaged: "true", labelRole: "identity", labelEngine: identity}
		_, err = s.engine.VolumeCreate(ctx, volume.CreateOptions{Name: name, Labels: labels})
	}
	if failure := s.readIdentity(ctx); failure != nil || s.identity != "" { // another process may have been first
		return failure
	}
	return s.engine.Failed("giving the engine an identity", err)
}
