package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/limits"
)

// Containers lists the instance's containers, or all of the engine's, oldest first.
func (s *Sandbox) Containers(ctx context.Context, all bool) ([]engine.ContainerInfo, error) {
	options := container.ListOptions{All: true}
	if !all {
		options.Filters = filters.NewArgs(filters.Arg("label", labelInstance+"="+s.host.Instance))
	}
	listed, err := s.engine.ContainerList(ctx, options)
	if err != nil {
		return nil, s.engine.Failed("listing containers", err)
	}
	slices.Reverse(listed)
	infos := make([]engine.ContainerInfo, len(listed))
	var group errgroup.Group
	group.SetLimit(64)
	for i, c := range listed {
		infos[i] = describe(c.ID, listedName(&c), c.Image, c.State, c.Labels)
		infos[i].Created = time.Unix(c.Created, 0)
		if c.State == "running" {
			group.Go(func() error {
				measure(ctx, s.engine, &infos[i])
				return ctx.Err()
			})
		}
	}
	return infos, group.Wait()
}

// measure fills in CPU and memory use. It leaves zeroes if the container ends meanwhile.
func measure(ctx context.Context, e *daemon.Engine, info *engine.ContainerInfo) {
	reply, err := e.ContainerStats(ctx, info.ID, false)
	if err != nil {
		return
	}
	defer func() { _ = reply.Body.Close() }()
	var stats container.StatsResponse
	if json.NewDecoder(reply.Body).Decode(&stats) == nil {
		setUsage(info, &stats)
	}
}

func setUsage(info *engine.ContainerInfo, stats *container.StatsResponse) {
	before, after := stats.PreCPUStats.CPUUsage.TotalUsage, stats.CPUStats.CPUUsage.TotalUsage
	if elapsed := stats.Read.Sub(stats.PreRead); elapsed > 0 && after > before {
		info.CPU = float64(after-before) / float64(elapsed)
	}
	// As in `docker stats`, idle page cache does not count; cgroup v1 and v2 name it differently.
	memory := stats.MemoryStats
	cache := cmp.Or(memory.Stats["total_inactive_file"], memory.Stats["inactive_file"])
	info.Memory, info.MemoryLimit = limits.Bytes(memory.Usage-min(cache, memory.Usage)), limits.Bytes(memory.Limit)
}

// Logs writes the last lines of one of the instance's services.
func (s *Sandbox) Logs(ctx context.Context, name string, lines int, to io.Writer) error {
	found, err := s.find(ctx, name)
	if err != nil {
		return err
	}
	if role := found.Config.Labels[labelRole]; role != roleService {
		return engine.NoLog(name, role)
	}
	return s.engine.WriteLog(ctx, found.ID, lines, to)
}

// RemoveContainer removes one of the instance's containers. A sandbox's takes its services and networks with it.
func (s *Sandbox) RemoveContainer(ctx context.Context, name string) error {
	found, err := s.find(ctx, name)
	if err != nil {
		return err
	}
	labels := found.Config.Labels
	if labels[labelRole] != roleSandbox {
		return s.engine.RemoveContainer(ctx, found.ID)
	}
	t := &topology{Sandbox: s, id: labels[labelTopology]}
	if _, err := t.rediscover(ctx); err != nil {
		return err
	}
	return t.remove()
}

func (s *Sandbox) find(ctx context.Context, name string) (container.InspectResponse, error) {
	missing := fmt.Errorf("%w in instance %q: %.80q", engine.ErrNoContainer, s.host.Instance, name)
	if !containerName.MatchString(name) { // it becomes part of a URL's path
		return container.InspectResponse{}, missing
	}
	found, err := s.engine.ContainerInspect(ctx, name)
	if errdefs.IsNotFound(err) || (err == nil && found.Config.Labels[labelInstance] != s.host.Instance) {
		return found, missing
	}
	return found, s.engine.Failed("inspecting container "+name, err)
}

var containerName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

// DescribeContainer describes one container as [Sandbox.Containers] does, without measuring the others.
func (s *Sandbox) DescribeContainer(ctx context.Context, name string) (engine.ContainerInfo, error) {
	found, err := s.find(ctx, name)
	if err != nil {
		return engine.ContainerInfo{}, err
	}
	info := describe(found.ID, found.Name, found.Image, found.State.Status, found.Config.Labels)
	info.Created, _ = time.Parse(time.RFC3339Nano, found.Created)
	measure(ctx, s.engine, &info)
	return info, ctx.Err()
}

func describe(id, name, image, state string, labels map[string]string) engine.ContainerInfo {
	return engine.ContainerInfo{
		ID: id, Name: strings.TrimPrefix(name, "/"), Image: image, State: state, Role: labels[labelRole],
		Instance: labels[labelInstance], Worker: labels[labelWorker], Sandbox: labels[labelSandbox],
	}
}
