package sandbox

import (
	"context"

	"github.com/sandq/sandq/internal/engine"
)

// Pod places a machine in a group that shares one network; see [Request].
type Pod = engine.Pod

// usualMaxServices is a machine sandbox's max_services, unless it has services of its own.
const usualMaxServices = 8

// Beside lists the ids of the containers that were started in the network of another.
func (s *Sandbox) Beside(ctx context.Context, containerID string) ([]string, error) {
	finder, err := part[engine.PodFinder](s)
	if err != nil {
		return nil, err
	}
	return finder.Beside(ctx, containerID)
}

// hasRoomForPods is false where a session's network is not its own to share.
func (d *Definition) hasRoomForPods() bool {
	return d.isMachine() && len(d.Services) == 0 && d.Network.Name == "" && d.networkMode() == ""
}

func (d *Definition) maxServices() int {
	if !d.hasRoomForPods() {
		return 0
	}
	return valueOr(d.MaxServices, usualMaxServices)
}
