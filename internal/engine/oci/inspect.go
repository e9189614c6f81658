//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/limits"
)

// Containers lists the instance's containers, or all of the engine's, oldest first.
func (s *Sandbox) Containers(ctx context.Context, all bool) ([]engine.ContainerInfo, error) {
	folders, err := listFolders(s.host.EngineDir)
	if err != nil {
		return nil, err
	}
	records := map[folder]*record{}
	for _, f := range folders {
		// As on Docker, one that runs steps is not shown once it has ended.
		r, err := f.record()
		if err == nil && (all || r.Instance == s.host.Instance) && f.job().init().running() {
			records[f] = r
		}
	}
	infos := describe(ctx, records)
	slices.SortFunc(infos, func(a, b engine.ContainerInfo) int { return a.Created.Compare(b.Created) })
	return infos, ctx.Err()
}

// describe takes a moment, over which it measures CPU use.
func describe(ctx context.Context, records map[folder]*record) []engine.ContainerInfo {
	const moment = 250 * time.Millisecond
	before, infos := map[folder]usage{}, []engine.ContainerInfo{}
	for f, r := range records {
		before[f] = f.usage(r)
	}
	if len(records) > 0 {
		select {
		case <-time.After(moment):
		case <-ctx.Done():
		}
	}
	for f, r := range records {
		info := engine.ContainerInfo{
			ID: f.id(), Name: f.name(r), State: "exited", Role: r.Role, Instance: r.Instance, Worker: r.Worker,
			Sandbox: r.Sandbox, Created: r.Created, MemoryLimit: r.Request.Budget.Memory,
		}
		if image, err := layers.Held(string(f)); err == nil {
			info.Image = image.Name
		}
		if f.init().running() {
			now := f.usage(r)
			info.State, info.Memory = "running", now.memory
			info.CPU = float64(max(0, now.cpu-before[f].cpu)) / float64(now.at.Sub(before[f].at))
		}
		infos = append(infos, info)
	}
	return infos
}

type usage struct {
	at     time.Time
	cpu    time.Duration
	memory limits.Bytes
}

func (f folder) usage(r *record) usage {
	u := usage{time.Now(), r.Cgroup.cpuUsed(), r.Cgroup.memoryUsed()}
	if pid := f.init().pid(); r.Cgroup == "" && pid > 0 {
		tree, _ := shim.Tree(pid)
		for _, pid := range tree {
			process, _ := procfs.NewProc(pid)
			if stat, err := process.Stat(); err == nil {
				u.cpu += time.Duration(stat.CPUTime() * float64(time.Second))
				u.memory += limits.Bytes(stat.ResidentMemory())
			}
		}
	}
	return u
}

func (f folder) name(r *record) string {
	if name, _ := os.ReadFile(f.path("name")); len(name) > 0 {
		return string(name)
	}
	id, service, _ := strings.Cut(f.id(), "-")
	return strings.TrimSuffix(fmt.Sprintf("sandq-%.20s-%s-%s", id, r.Role, service), "-")
}

var containerName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

// find takes the name or the id of one of the instance's containers, or the start of only one id.
func (s *Sandbox) find(name string) (folder, *record, error) {
	missing := fmt.Errorf("%w in instance %q: %.80q", engine.ErrNoContainer, s.host.Instance, name)
	if !containerName.MatchString(name) || len(name) > 200 { // it becomes part of a path
		return "", nil, missing
	}
	folders := []folder{folder(filepath.Join(containersIn(s.host.EngineDir), name))}
	if !exists(string(folders[0])) {
		var err error
		if folders, err = listFolders(s.host.EngineDir); err != nil {
			return "", nil, err
		}
	}
	var found []folder
	for _, f := range folders {
		r, err := f.record()
		if errors.Is(err, os.ErrPermission) {
			return "", nil, err
		}
		begins := f.job() == f && strings.HasPrefix(f.id(), name)
		if err == nil && r.Instance == s.host.Instance && (f.id() == name || f.name(r) == name || begins) {
			found = append(found, f)
		}
	}
	if len(found) == 1 {
		if r, err := found[0].record(); err == nil {
			return found[0], r, nil
		}
	}
	return "", nil, missing
}

// DescribeContainer describes one container as [Sandbox.Containers] does, without measuring the others.
func (s *Sandbox) DescribeContainer(ctx context.Context, name string) (engine.ContainerInfo, error) {
	f, r, err := s.find(name)
	if err != nil {
		return engine.ContainerInfo{}, err
	}
	return describe(ctx, map[folder]*record{f: r})[0], ctx.Err()
}

// Logs writes the last lines of one of the instance's services.
func (s *Sandbox) Logs(ctx context.Context, name string, lines int, to io.Writer) error {
	f, r, err := s.find(name)
	if err != nil {
		return err
	}
	if r.Role != roleService {
		return engine.NoLog(name, r.Role)
	}
	return f.WriteLog(ctx, lines, to)
}

// RemoveContainer removes one of the instance's containers. A sandbox's takes its services with it.
func (s *Sandbox) RemoveContainer(_ context.Context, name string) error {
	f, _, err := s.find(name)
	if err == nil {
		err = f.passToken(func(string) (string, error) { return condemned, nil })
	}
	if err != nil {
		return err
	}
	return f.remove()
}
