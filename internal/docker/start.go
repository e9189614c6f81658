package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/docker/engine"
	"github.com/sandq/sandq/internal/docker/images"
	"github.com/sandq/sandq/internal/supervisor"
)

var errNoPython = errors.New("the image has no python3 that the supervisor can use")

// Start returns a container that is ready to run steps, its services ready
// too. If it fails, or ctx ends first, nothing is left.
func (s *Sandbox) Start(ctx context.Context, r Request) (*Container, error) {
	c, err := s.startOnce(ctx, r)
	if errors.Is(err, errImageGone) {
		s.images.ForgetAll()
		c, err = s.startOnce(ctx, r)
	}
	if errors.Is(err, errNoPython) {
		c, err = s.startOnce(ctx, r)
	}
	return c, err
}

func (s *Sandbox) startOnce(ctx context.Context, r Request) (*Container, error) {
	from := s.spec.Image
	if r.Image != "" {
		from = images.Source{Image: r.Image}
	}
	image, err := s.images.Get(ctx, from)
	if err != nil {
		return nil, err
	}
	c := &Container{topology: s.newTopology(), image: image}
	c.life, c.die = context.WithCancel(context.Background())
	if r.Compiler {
		err = c.startJob(ctx, r, nil, nil)
	} else {
		err = c.startAll(ctx, r)
	}
	if err != nil {
		return nil, errors.Join(err, c.Remove())
	}
	c.background.Go(c.watch)
	return c, nil
}

func (c *Container) startAll(ctx context.Context, r Request) error {
	t := c.topology
	private, outer, err := t.createBridges(ctx)
	if err != nil {
		return err
	}
	// A service that runs out of time explains more than the others' bare deadline.
	failures := make([]error, len(t.spec.Services))
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startJob(starting, r, private, outer) })
	for i := range t.spec.Services {
		service := &t.spec.Services[i]
		group.Go(func() error {
			failures[i] = within("service "+service.Name, t.startService(starting, service, private))
			return failures[i]
		})
	}
	if t.egress != nil {
		group.Go(func() (err error) {
			c.proxy, err = t.startProxy(starting, private)
			return within("egress proxy", err)
		})
	}
	if err = group.Wait(); err != nil && ctx.Err() != nil {
		return cmp.Or(cmp.Or(failures...), err)
	}
	return err
}

// startJob starts the container in which steps run.
func (c *Container) startJob(ctx context.Context, r Request, private, outer *bridge) (err error) {
	t, role, plain := c.topology, roleCompiler, c.image.Plain.Load()
	b := t.spec.jobBlueprint(r, c.image, &t.engine.System)
	folder := ""
	if !r.Compiler {
		role = roleSandbox
		if folder, err = t.furnish(b, r, private, outer); err != nil {
			return err
		}
	}
	user := b.config.User
	if b.tether(supervisor.Command()); plain {
		b.idle()
	}
	if c.id, err = t.create(ctx, role, role, b); err != nil {
		return err
	}
	if private != nil && outer != nil {
		if err := t.connect(ctx, c.id, private, private.fixedAt(jobHost)); err != nil {
			return err
		}
	}
	if c.stream, err = t.startAttached(ctx, c.id); err != nil {
		return c.diagnose(err, plain)
	}
	mounts := writableMounts(b)
	c.openVolumes(ctx, mounts)
	if folder != "" && folder != "." {
		if err := t.confirmWorkspace(ctx, c.id, folder); err != nil {
			return within("workspace", err)
		}
	}
	if t.egress != nil && !r.Compiler {
		if err := t.installTrust(ctx, c.id); err != nil {
			return err
		}
	}
	if plain {
		c.runner = &execRunner{engine: t.engine, container: c.id, user: user, workspace: folder != "", discard: c.discard, draining: &c.background, life: c.life}
		return nil
	}
	c.reusable = r.Compiler || t.spec.scrubbable()
	c.runner, err = supervisor.Start(ctx, c.stream, c.stream, c.stream.Abort, supervisor.Config{
		Mounts: mounts, Workspace: folder != "", Preload: t.spec.Preload,
		CPUs: min(r.Budget.CPU, float64(t.engine.System.NCPU)), Memory: r.Budget.Memory,
	})
	return c.diagnose(c.stream.Explain(err), plain)
}

// openVolumes makes the tmpfs over an image's volumes writable: older versions
// of runc give it the mode of the folder beneath, whatever was asked. If this
// fails where it was needed, the supervisor says so.
func (c *Container) openVolumes(ctx context.Context, mounts []string) {
	volumes := slices.DeleteFunc(slices.Clone(mounts), func(mount string) bool { return !slices.Contains(c.image.Volumes, mount) })
	if len(volumes) > 0 {
		_, _ = c.topology.engine.Execute(ctx, engine.Command{Container: c.id, User: "0", Argv: append([]string{"chmod", "1777"}, volumes...)}, 0)
	}
}

// diagnose turns a failure to start the supervisor into errNoPython if that is why.
func (c *Container) diagnose(err error, plain bool) error {
	if plain || !lacksPython(err) {
		return err
	}
	if !c.image.Plain.Swap(true) {
		c.topology.host.Logger.Info("the image has no python3 of version 3.8 or later, so its jobs go through Docker exec", "image", c.image.ID)
	}
	return errNoPython
}

// lacksPython knows the words of runc, crun, gVisor and an old interpreter.
func lacksPython(err error) bool {
	return err != nil && slices.ContainsFunc([]string{
		`"python3": executable file not found`, "executable file `python3` not found", `error finding executable "python3"`,
		"python3 is too old",
	}, func(words string) bool { return strings.Contains(err.Error(), words) })
}

// within says which part of a sandbox an error is about.
func within(part string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", part, err)
}
