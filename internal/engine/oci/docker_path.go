//go:build linux

package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	goruntime "runtime"
	"time"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// dockerPath names the sandbox and the deployment of a docker_path's steps, so that no tenant can see them.
	dockerPath = "docker_path"
	// stepLifetime is how long a step stays cached. Its layer stays for as long as an image has it.
	stepLifetime = 7 * 24 * time.Hour
)

// buildFolder builds a docker_path, and its bases, unless the store has it. It returns the image's name.
func (s *imageStore) buildFolder(ctx context.Context, from engine.ImageSource, rebuild bool) (string, error) {
	recipe, err := pulls.ReadRecipe(from)
	if err != nil {
		return "", err
	}
	return recipe.Tag, s.buildRecipe(ctx, recipe, rebuild)
}

func (s *imageStore) buildRecipe(ctx context.Context, recipe *pulls.Recipe, rebuild bool) error {
	defer recipe.Lock(ctx)()
	if _, err := s.store.Find(recipe.Tag); err == nil && !rebuild {
		return nil
	}
	for _, base := range recipe.Bases {
		if err := s.buildRecipe(ctx, base, rebuild); err != nil {
			return err
		}
	}
	source, err := build.Folder(recipe.Folder)
	if err != nil {
		return err
	}
	defer source.Close()
	host, err := s.dialBuilder(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = host.Close() }()

	progress := cmp.Or(s.host.Progress, io.Discard)
	_, _ = fmt.Fprintf(progress, "Building %s\n", recipe.Folder)
	log := func(text string) { _, _ = io.WriteString(progress, text) }
	built, err := build.Run(ctx, host, source, build.Options{Args: recipe.Args, NoCache: rebuild, Log: log}, "")
	if failure, ok := errors.AsType[*build.Error](err); ok && failure.Kind == build.Failed {
		if host.spec.Network.Policy == jobs.NetworkNone {
			err = fmt.Errorf("%w (it had no network, which needs slirp4netns or pasta)", err)
		}
		if s.host.Progress == nil {
			err = fmt.Errorf("%w: %q", err, failure.Output)
		}
	}
	if err != nil {
		return fmt.Errorf("building %s: %w", recipe.Folder, err)
	}
	image, _, err := host.findSnapshot("", imageinfo.SnapshotOf(built.Name))
	if err != nil {
		return err
	}
	return s.store.Name(image, recipe.Tag)
}

// dialBuilder opens the same engine for machines. A docker_path is the operator's own so, as under Docker, its
// steps have the host's memory and network whatever its sandbox has.
func (s *imageStore) dialBuilder(ctx context.Context) (*folderHost, error) {
	spec := engine.Spec{Name: dockerPath, Runtime: s.spec.Runtime, Machine: true, CgroupsOff: s.spec.CgroupsOff}
	host := s.host
	host.Deployment, host.ImageDisk = dockerPath, 0
	spec.Network.Policy = jobs.NetworkNone
	offline, err := Dial(ctx, spec, host)
	if err != nil {
		return nil, err
	}
	if findProgram("slirp4netns", "pasta") != "" && writable("/dev/net/tun") == nil {
		spec.Network.Policy = jobs.NetworkUnrestricted
	}
	usual, err := Dial(ctx, spec, host)
	if err != nil {
		return nil, errors.Join(err, offline.Close())
	}
	builder := &folderHost{usual.(*Sandbox), offline}
	if err := builder.Enforceable(); err != nil {
		return nil, errors.Join(err, builder.Close())
	}
	return builder, nil
}

// folderHost is a [build.Host] on this engine alone.
type folderHost struct {
	*Sandbox
	// offline starts the steps that are to have no network.
	offline engine.Engine
}

func (h *folderHost) Close() error { return errors.Join(h.Sandbox.Close(), h.offline.Close()) }

func requestFor(image string) engine.Request {
	if id := imageinfo.SnapshotOf(image); id != "" {
		return engine.Request{Snapshot: id}
	}
	return engine.Request{Image: image}
}

func asStep(config *imageinfo.Config) engine.Saving {
	return engine.Saving{Kind: engine.KindImage, Lifetime: stepLifetime, Config: config}
}

func (h *folderHost) Find(ctx context.Context, name string) (image build.Image, err error) {
	if name == "" { // only its platform is wanted
		image.Architecture = goruntime.GOARCH
		return image, nil
	}
	origin, err := h.Origin(ctx, requestFor(name))
	image.Name, image.ID = name, origin.Chain()
	image.Architecture, image.Config = origin.Base.Architecture, origin.Config
	return image, err
}

func (h *folderHost) Reconfigure(
	ctx context.Context, from build.Image, config imageinfo.Config, _ bool,
) (string, error) {
	saved, err := h.CopySnapshot(ctx, requestFor(from.Name), asStep(&config))
	return imageinfo.Built(saved.ID), err
}

// Once keeps a step's name in the note of a copy, whose id is the key. The recipe's lock keeps builders apart.
func (h *folderHost) Once(
	ctx context.Context, key string, fresh bool, _ func(), create func() (string, error),
) (string, error) {
	if kept, err := h.Manifest(ctx, "", key); err == nil && !fresh {
		return kept.Note, nil
	}
	name, err := create()
	if err != nil {
		return "", err
	}
	how := asStep(nil)
	how.ID, how.Note, how.Lifetime = key, name, stepLifetime-24*time.Hour
	_, err = h.CopySnapshot(ctx, requestFor(name), how)
	return name, err
}

func (h *folderHost) Start(ctx context.Context, from build.Image, offline bool) (build.Machine, error) {
	request := requestFor(from.Name)
	request.Budget = limits.Budget{Memory: h.Info().Memory, PIDs: 4096, Scratch: 64 * limits.MiB, Disk: 256 * limits.GiB}
	start := h.Sandbox.Start
	if offline {
		start = h.offline.Start
	}
	container, err := start(ctx, request)
	if err != nil {
		return nil, err
	}
	return folderMachine{container}, nil
}

// folderMachine is a [build.Machine].
type folderMachine struct{ container *engine.Container }

func (m folderMachine) Run(ctx context.Context, job jobs.Job, output func([]byte)) (result jobs.Result, _ error) {
	kept := limits.NewOutput(16*limits.KiB, true)
	exit, err := m.container.Run(ctx, supervisor.Step{
		Args: job.Command[1:], Argv: job.Command[:1], Env: engine.Assignments(job.Env), User: job.User, Folder: job.Cwd,
		MergeOutput: true, Live: true, Retain: true,
		Output: func(stream limits.Stream, data []byte) bool {
			output(data)
			kept.Write(stream, data)
			return true
		},
	})
	result.SetOutput(kept.Text())
	result.Status, result.Error = jobs.Failed, exit.Detail
	switch {
	case err != nil || ctx.Err() != nil:
		return result, cmp.Or(err, ctx.Err())
	case exit.Cause != supervisor.Exited:
	case exit.OutOfMemory:
		result.Status = jobs.OutOfMemory
	case exit.Signal != 0:
		result.Signal = wire.SignalName(exit.Signal)
	case exit.Code != 0:
		result.ExitCode = &exit.Code
	default:
		result.Status = jobs.Succeeded
	}
	return result, nil
}

func (m folderMachine) Files() inside.Files { return inside.Over(m.container.Call).Files("0") }

func (m folderMachine) Save(ctx context.Context, config imageinfo.Config, _ bool) (string, error) {
	saved, err := m.container.Save(ctx, asStep(&config))
	return imageinfo.Built(saved.ID), err
}

func (m folderMachine) Close() { _ = m.container.Remove() } // or else it ends with this process
