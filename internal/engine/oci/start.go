//go:build linux

package oci

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// Start implements [engine.Engine].
func (s *Sandbox) Start(ctx context.Context, r engine.Request) (*engine.Container, error) {
	return s.startContainer(ctx, r)
}

// startFrom starts a container from exactly this image, with its services.
func (s *Sandbox) startFrom(ctx context.Context, r engine.Request, image *layers.Image) (*engine.Container, error) {
	services := s.spec.Services
	if r.Compiler {
		services = nil
	}
	c, _, err := s.startWith(ctx, r, image, services)
	return c, err
}

func (s *Sandbox) startWith(
	ctx context.Context, r engine.Request, image *layers.Image, services []engine.Service,
) (*engine.Container, *handle, error) {
	f := folder(filepath.Join(containersIn(s.host.EngineDir), newID()))
	record, err := s.newRecord(ctx, f, r)
	if err != nil {
		return nil, nil, err
	}
	for i := range services {
		record.Services = append(record.Services, services[i].Name)
	}
	record.Settings, record.Secret = s.spec.Digest(), rand.Text()
	record.Env = s.environment(f, r, image)
	config := &image.Config
	record.Supervisor = s.spec.SupervisorConfig(r, goruntime.NumCPU(), config.User, config.WorkingDir, record.Env)
	h := s.newHandle(f, record, image)
	c, err := h.startJob(ctx)
	if err != nil {
		return nil, nil, errors.Join(err, h.Remove())
	}
	err = checkEmulator(ctx, c, image)
	if err == nil {
		err = h.startServices(ctx, services)
	}
	if err != nil {
		return nil, nil, errors.Join(err, c.Remove())
	}
	return c, h, nil
}

func (s *Sandbox) newRecord(ctx context.Context, f folder, r engine.Request) (*record, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	files, err := provideSupervisor(s.host.EngineDir)
	if err != nil {
		return nil, fmt.Errorf("unpacking the supervisor: %w", err)
	}
	record := &record{
		Instance: s.host.Instance, Deployment: s.host.Deployment, Worker: s.host.Worker, Sandbox: s.spec.Name,
		Role: roleSandbox, Created: time.Now(), PIDs: ownPIDs(), Runtime: s.runtime, Request: r, Files: files,
	}
	if r.Compiler {
		record.Role = roleCompiler
	}
	if !s.spec.CgroupsOff {
		parent, err := parentCgroup(ctx)
		if err != nil {
			return nil, err
		}
		record.Cgroup = cgroup(path.Join(string(parent), f.id()))
	}
	return record, nil
}

// environment is that of a container that runs steps.
func (s *Sandbox) environment(f folder, r engine.Request, image *layers.Image) []string {
	own := image.Config.Env
	var imagePath string
	for _, variable := range own {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			imagePath = value
		}
	}
	env := slices.Concat([]string{defaultPath, "HOSTNAME=" + supervisor.Hostname}, own,
		s.spec.JobEnv(r, goruntime.NumCPU(), own, imagePath))
	if !r.Compiler {
		env = slices.Concat(env, s.hostVariables, s.spec.ProxyEnv(r, s.egress))
		if s.workspace != nil {
			subfolder, _ := s.workspace.Subfolder(r, f.id())
			env = append(env, s.workspace.Variable(subfolder))
		}
		env = append(env, r.Variables()...)
	}
	return engine.LastWins(env)
}

func volumesOf(image *layers.Image) []string { return slices.Sorted(maps.Keys(image.Config.Volumes)) }

// startJob starts the container in which steps run.
func (h *handle) startJob(ctx context.Context) (_ *engine.Container, err error) {
	s, r := h.sandbox, h.Request
	lockdown := s.spec.JobLockdown(r, volumesOf(h.base), s.workspace.JobsUser())
	if onlyRoot() {
		lockdown.User = engine.Account{}
	}
	h.Supervisor.Mounts = append(engine.WritableScratch(lockdown.Scratch), "/dev/shm", "/dev/mqueue")
	h.Supervisor.WatchMemory = s.spec.CgroupsOff
	h.lock, err = h.create(h.record)
	if err != nil {
		return nil, err
	}
	order := &launching{Folder: h.folder, Files: s.hostFiles(r, supervisor.Hostname)}
	binds, err := h.addJobFiles(order, lockdown)
	if err != nil {
		return nil, err
	}
	network, err := h.sharedNetwork()
	if err != nil {
		return nil, err
	}
	order.Bundle, err = s.bundle(lockdown, h.record, nil, binds, network)
	if err != nil {
		return nil, err
	}
	stream, theirs, err := h.newStream()
	if err != nil {
		return nil, err
	}
	h.stderr, err = s.run(ctx, order, h.base, theirs...)
	if err != nil {
		return nil, err
	}
	h.pid = h.init().pid()
	if err := h.installTrust(); err != nil {
		return nil, err
	}
	if err := h.startRouter(ctx); err != nil {
		return nil, engine.Within("network", err)
	}
	return engine.Connect(ctx, h.parts(nil), stream)
}

// addJobFiles completes the order, and returns all that the container has of the host.
func (h *handle) addJobFiles(order *launching, lockdown *engine.Lockdown) ([]specs.Mount, error) {
	s := h.sandbox
	binds := commonBinds(h.folder, h.record, h.Supervisor.Machine != nil)
	if h.Supervisor.Machine != nil {
		order.Volumes = volumesOf(h.base)
	}
	if h.policy() == jobs.NetworkAllowlist { // the worker that resumes it may have credentials, even if this has none
		order.CopyRoots, order.Files[trustFile] = true, ""
		binds = append(binds, bind(h.path(trustFile), engine.TrustBundle, false))
	}
	w := s.workspace
	if w == nil || h.Request.Compiler {
		return binds, nil
	}
	order.Workspace, order.ReadOnlyWorkspace = w.Path, w.ReadOnly
	order.Subfolder, _ = w.Subfolder(h.Request, h.id())
	binds = append(binds, bind(h.path("workspace"), supervisor.Workspace, !w.ReadOnly))
	return binds, engine.Within("workspace", w.Provide(order.Subfolder, lockdown.Scratch))
}

func commonBinds(f folder, r *record, machine bool) []specs.Mount {
	binds := []specs.Mount{bind(r.Files, supervisor.Volume, false)}
	for _, name := range hostFileNames {
		binds = append(binds, bind(f.path(name), "/etc/"+name, machine))
	}
	return binds
}

// run carries an order out. Files are the first process's descriptors but stderr, which it returns; it
// closes them.
func (s *Sandbox) run(
	ctx context.Context, order *launching, image *layers.Image, files ...*os.File,
) (ours lastWords, err error) {
	defer closeAll(files...)
	order.Command, order.Env = s.runtime.command(order.Folder, !s.spec.CgroupsOff), s.runtime.env()
	order.Lower, err = s.store.Hold(image, string(order.Folder))
	if err != nil {
		return ours, err
	}
	stderr, ours, err := order.Folder.init().makeStderr()
	if err != nil {
		return ours, err
	}
	defer stderr.Close()
	_, err = launch(ctx, *order, slices.Insert(slices.Clone(files), 2, stderr)...)
	if err != nil {
		return ours, explain(fmt.Errorf("starting a container with %s: %w", s.runtime.Name, err), ours.take())
	}
	return ours, nil
}
