package docker

import (
	"context"
	"encoding/json"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
)

// Beside implements [engine.PodFinder].
func (s *Sandbox) Beside(ctx context.Context, id string) (ids []string, _ error) {
	ours := filters.NewArgs(filters.Arg("label", labelInstance+"="+s.host.Instance))
	listed, err := s.engine.ContainerList(ctx, container.ListOptions{All: true, Filters: ours})
	for i := range listed {
		var found handover
		if json.Unmarshal([]byte(listed[i].Labels[labelHandover]), &found) == nil && found.Request.Pod.Beside == id {
			ids = append(ids, listed[i].ID)
		}
	}
	return ids, s.engine.Failed("listing containers", err)
}
