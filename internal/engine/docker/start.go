package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/supervisor"
)

// noSupervisorError is a failed start that a missing or empty supervisor volume may have caused.
// startFrom then checks the volume and retries once.
type noSupervisorError struct{ error }

func (e noSupervisorError) Unwrap() error { return e.error }

// Start implements [engine.Engine].
func (s *Sandbox) Start(ctx context.Context, r engine.Request) (*engine.Container, error) {
	c, err := s.startOnce(ctx, r)
	if errors.Is(err, errImageGone) {
		s.images.ForgetAll()
		s.bytecode.ForgetAll()
		c, err = s.startOnce(ctx, r)
	}
	return c, err
}

func (s *Sandbox) startOnce(ctx context.Context, r engine.Request) (*engine.Container, error) {
	if r.SnapshotID() != "" {
		return s.startSnapshot(ctx, r)
	}
	image, err := s.imageFor(ctx, r)
	if err != nil {
		return nil, err
	}
	return s.startFastest(ctx, r, image)
}

// startFastest starts a container from an image, or from one that was derived from it for speed.
func (s *Sandbox) startFastest(ctx context.Context, r engine.Request, image *images.Image) (*engine.Container, error) {
	if r.Layer != "" {
		return s.startLayered(ctx, r, image)
	}
	if s.spec.Machine {
		return s.startFrom(ctx, r, image, image.ID, layer{})
	}
	return s.bytecode.Start(ctx, r, s.bytecodeBase(image))
}

func (s *Sandbox) imageFor(ctx context.Context, r engine.Request) (*images.Image, error) {
	if r.Image == "" {
		return s.images.Get(ctx, s.spec.Image)
	}
	image, err := s.images.Get(ctx, engine.ImageSource{Image: r.Image})
	if err != nil {
		return nil, err
	}
	return image, s.refuseSnapshot(ctx, image)
}

// startFrom starts a container from the image with the given id: image itself, or one derived from it.
func (s *Sandbox) startFrom(
	ctx context.Context, r engine.Request, image *images.Image, id string, l layer,
) (*engine.Container, error) {
	for recheck := false; ; recheck = true {
		if err := s.provideSupervisor(ctx, image, recheck); err != nil {
			return nil, err
		}
		h := &handle{topology: s.newTopology(), runImage: id, layer: l}
		h.handover = handover{Settings: s.spec.Digest(), Request: r, Image: *image}
		h.Volume, h.Secret = s.volume.name(), rand.Text()
		c, err := h.startAll(ctx)
		if err == nil {
			return c, nil
		}
		remove := h.Remove
		if c != nil {
			remove = c.Remove
		}
		removal := remove()
		if removal != nil || h.topology.unanswered.Load() {
			h.topology.removeLater()
		}
		err = errors.Join(err, removal)
		if _, suspectVolume := errors.AsType[noSupervisorError](err); recheck || !suspectVolume || ctx.Err() != nil {
			return nil, err
		}
	}
}

// startAll returns the job's container if that has started, even if another part has failed.
func (h *handle) startAll(ctx context.Context) (c *engine.Container, err error) {
	if h.Request.Compiler {
		return h.startJob(ctx, nil)
	}
	t := h.topology
	var outer *bridge
	h.private, outer, err = t.createBridges(ctx, t.spec.NetworkOf(h.Request))
	if err != nil {
		return nil, err
	}
	failures := make([]error, len(t.spec.Services))
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		c, err = h.startJob(starting, outer)
		return err
	})
	for i := range t.spec.Services {
		group.Go(func() error {
			failures[i] = engine.Within("service "+t.spec.Services[i].Name, t.startService(starting, i, h.private))
			return failures[i]
		})
	}
	err = group.Wait()
	// On a timeout, prefer a service's error: it says more than the others' "deadline exceeded".
	if failure := cmp.Or(failures...); failure != nil && ctx.Err() != nil {
		return c, failure
	}
	return c, err
}

// startJob starts the container in which steps run.
func (h *handle) startJob(ctx context.Context, outer *bridge) (_ *engine.Container, err error) {
	t, role := h.topology, roleSandbox
	if h.Request.Compiler {
		role = roleCompiler
	} else if t.spec.Machine {
		h.machine, err = h.readImage(ctx)
		if err != nil {
			return nil, err
		}
	}
	b, folder, err := h.blueprint(outer)
	if err != nil {
		return nil, err
	}
	t.supervise(b, h.runImage)
	t.skipNetwork(b, h.machine != nil)
	h.Supervisor = h.supervisorConfig(b)
	encoded, err := json.Marshal(&h.handover)
	if err != nil {
		return nil, err
	}
	b.labels = map[string]string{labelHandover: string(encoded)}
	h.id, err = t.create(ctx, role, role, b)
	if err != nil && strings.Contains(err.Error(), t.volume.name()) {
		return nil, noSupervisorError{err}
	} else if err != nil {
		return nil, err
	}
	if h.private != nil && outer != nil {
		if err := t.connect(ctx, h.id, h.private, h.private.fixedAt(jobHost)); err != nil {
			return nil, err
		}
	}
	stream, err := t.startAttached(ctx, h.id)
	if err != nil {
		return nil, noSupervisorError{err}
	}
	// Some runtimes report a start even if the program is missing.
	if err := h.setUp(ctx, b, folder); err != nil {
		return nil, noSupervisorError{stream.Explain(err)}
	}
	if err := t.checkEmulator(ctx, h.id, &h.handover.Image); err != nil {
		return nil, err
	}
	c, err := engine.Connect(ctx, h.parts(nil), stream)
	if err != nil {
		return nil, noSupervisorError{err}
	}
	return c, nil
}

// supervise makes the supervisor the container's PID 1.
func (t *topology) supervise(b *blueprint, imageID string) {
	b.config.Image = imageID
	b.runAttached([]string{supervisor.Program})
	b.host.Mounts = append(b.host.Mounts, mountSupervisor(t.volume.name(), true))
	if limit := b.host.PidsLimit; limit != nil && *limit > 0 {
		b.host.PidsLimit = new(*limit + supervisor.ExtraPIDs)
	}
}

// setUp does what needs a running container, before its supervisor is greeted.
func (h *handle) setUp(ctx context.Context, b *blueprint, folder string) error {
	t := h.topology
	h.openVolumes(ctx, h.Supervisor.Mounts)
	if folder != "" && folder != "." {
		if err := t.confirmWorkspace(ctx, h.id, folder); err != nil {
			return engine.Within("workspace", err)
		}
	}
	return h.installTrust(ctx, h.id, b.host.Tmpfs)
}

func (h *handle) supervisorConfig(b *blueprint) supervisor.Config {
	t, r := h.topology, h.Request
	hasLimit := func(name string) bool {
		return slices.ContainsFunc(b.host.Ulimits, func(limit *container.Ulimit) bool { return limit.Name == name })
	}
	image := cmp.Or(h.machine, &imageSettings{})
	config := t.spec.SupervisorConfig(r, t.engine.System.NCPU, image.user, image.folder, b.config.Env)
	config.Mounts = writableMounts(b)
	config.OwnStack, config.OwnOpenFiles = config.OwnStack || hasLimit("stack"), hasLimit("nofile")
	config.OwnSeccomp = b.host.Privileged || slices.ContainsFunc(b.host.SecurityOpt, func(option string) bool {
		return strings.HasPrefix(option, "seccomp") && option != "seccomp=builtin"
	})
	return config
}

// openVolumes makes the tmpfs over an image's volumes writable: older versions
// of runc give it the mode of the folder beneath, whatever was asked.
func (h *handle) openVolumes(ctx context.Context, mounts []string) {
	volumes := slices.DeleteFunc(slices.Clone(mounts), func(mount string) bool {
		return !slices.Contains(h.handover.Image.Volumes, mount)
	})
	if len(volumes) > 0 {
		share := tool(h.id, append([]string{"share"}, volumes...)...)
		share.User = "0"
		_, _ = h.topology.engine.Execute(ctx, share, 0)
	}
}
