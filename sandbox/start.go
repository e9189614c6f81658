package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/docker/docker/api/types/system"

	"github.com/sandq/sandq/internal/supervisor"
)

// Start returns a container that is ready to run steps. If it fails, or ctx
// ends first, nothing is left.
func (s *Sandbox) Start(ctx context.Context, r Request) (*Container, error) {
	if err := completeBudget("budget", r.Budget); err != nil {
		return nil, err
	}
	image, err := s.images.get(ctx, cmp.Or(r.Image, s.imageName))
	if err != nil {
		return nil, err
	}
	c := &Container{topology: s.newTopology(), image: image}
	if err := c.start(ctx, r); err != nil {
		return nil, errors.Join(err, c.topology.remove())
	}
	c.life, c.die = context.WithCancel(context.WithoutCancel(ctx))
	c.watched = make(chan struct{})
	go c.watch()
	return c, nil
}

func (c *Container) start(ctx context.Context, r Request) (err error) {
	t, role := c.topology, roleSandbox
	if r.Compiler {
		role = roleCompiler
	}
	b := t.def.jobBlueprint(r, c.image, nobody, &t.engine.info)
	b.tether(supervisor.Command())
	if c.id, err = t.create(ctx, role, role, b); err != nil {
		return err
	}
	if c.stream, err = t.startAttached(ctx, c.id); err != nil {
		return err
	}
	c.openMounts(ctx)
	c.runner, err = supervisor.Start(ctx, c.stream, c.stream, c.stream.abort, supervisor.Config{
		Mounts: append(slices.Sorted(maps.Keys(b.host.Tmpfs)), "/dev/shm", "/dev/mqueue"), CPUs: r.Budget.CPU, Preload: t.def.Preload,
	})
	if err != nil {
		return c.explain(err)
	}
	return nil
}

// jobBlueprint is the container in which jobs run, before it is given a
// network or a workspace.
func (d *Definition) jobBlueprint(r Request, image *image, user account, info *system.Info) *blueprint {
	b := lockdown(image, user, r.Budget, info)
	b.scratch(cmp.Or(d.HomeBytes, r.Budget.Scratch), account{}, path.Dir(supervisor.HomeFolder))
	b.host.ShmSize = int64(cmp.Or(d.ShmBytes, r.Budget.Scratch))
	b.host.Runtime = d.Runtime
	b.config.Hostname = sandboxHostname
	b.host.ExtraHosts = []string{sandboxHostname + ":127.0.0.1"}
	// A port in TIME_WAIT would fail the next job's bind.
	b.host.Sysctls = map[string]string{"net.ipv4.tcp_max_tw_buckets": "0"}
	b.config.Env = supervisor.Env(min(r.Budget.CPU, float64(info.NCPU)))
	return b
}

// openMounts makes the tmpfs over an image's own folders writable. Older
// versions of runc give it the mode of the folder beneath, whatever was asked.
// An image without chmod goes without.
func (c *Container) openMounts(ctx context.Context) {
	folders := slices.Clone(c.image.volumes)
	if home := path.Dir(supervisor.HomeFolder); home == "/home" {
		folders = append(folders, home)
	}
	if len(folders) > 0 {
		_, _ = c.topology.engine.execute(ctx, command{container: c.id, user: "0", argv: append([]string{"chmod", "1777"}, folders...)}, 0)
	}
}
