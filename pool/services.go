package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// A session's services are machines in its container's network. The pooledContainer holds them, and passes on to
// them whatever is done to the container as a whole.

// podOf is what a session's request keeps of its services.
func podOf(services []jobs.Service) sandbox.Pod {
	if len(services) == 0 {
		return sandbox.Pod{}
	}
	var hosts []string
	for i := range services {
		hosts = slices.Concat(hosts, []string{services[i].Name}, services[i].Aliases)
	}
	encoded, _ := json.Marshal(services)
	return sandbox.Pod{Hosts: strings.Join(hosts, " "), Services: string(encoded)}
}

func servicesOf(request *sandbox.Request) (services []jobs.Service) {
	if request.Pod.Services != "" {
		_ = json.Unmarshal([]byte(request.Pod.Services), &services) // podOf wrote it
	}
	return services
}

// serviceRequest asks for a service's machine, beside the container with the given id.
func (s *openSandbox) serviceRequest(session *sandbox.Request, service *jobs.Service, beside string) sandbox.Request {
	request := sandbox.Request{
		Budget: service.Budget.Or(s.definition.Budget), Tenant: session.Tenant, ScopeKey: session.ScopeKey,
		Environment: sandbox.JoinEnvironment(service.Environment), NoRoute: session.NoRoute,
		Snapshot: imageinfo.SnapshotOf(service.Image),
		Pod:      sandbox.Pod{Hosts: session.Pod.Hosts, Beside: beside, Service: service.Name},
	}
	if request.Snapshot == "" {
		request.Image = service.Image
	}
	return request
}

// servicesFootprint is the memory that the machines of a request's services may use.
func (s *openSandbox) servicesFootprint(request *sandbox.Request) (total limits.Bytes) {
	for _, service := range servicesOf(request) {
		if !service.Main {
			total += s.Footprint(s.serviceRequest(request, &service, ""))
		}
	}
	return total
}

// startServices returns once all are ready. If it fails, it removes the container.
func (s *openSandbox) startServices(ctx context.Context, c *pooledContainer) error {
	services := servicesOf(&c.request)
	// A saved session's sandbox may have stopped allowing them, and its files matter more.
	if len(services) == 0 || !s.policy.AllowsServices(services) {
		return nil
	}
	c.services, c.servicesMemory = map[string]*sandbox.Container{}, s.servicesFootprint(&c.request)
	if err := nameHosts(ctx, c.Container, c.request.Pod.Hosts); err != nil {
		return errors.Join(err, c.Remove())
	}
	ready := map[string]chan struct{}{}
	for i := range services {
		ready[services[i].Name] = make(chan struct{})
	}
	var mu sync.Mutex // guards c.services
	group, starting := errgroup.WithContext(ctx)
	for i := range services {
		service := &services[i]
		group.Go(func() (err error) {
			machine, request := c.Container, c.request
			if !service.Main {
				request = s.serviceRequest(&c.request, service, c.ID())
				machine, err = s.startMachine(starting, request)
			}
			if machine != nil && !service.Main {
				mu.Lock()
				c.services[service.Name] = machine
				mu.Unlock()
			}
			if err == nil {
				err = s.runService(starting, machine, request, service, ready)
			}
			if err != nil {
				return fmt.Errorf("service %s: %w", service.Name, err)
			}
			close(ready[service.Name])
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return errors.Join(err, c.Remove())
	}
	return nil
}

// startMachine may return a container together with an error.
func (s *openSandbox) startMachine(ctx context.Context, request sandbox.Request) (*sandbox.Container, error) {
	if request.Image != "" {
		release, err := s.UseImage(ctx, request.Image, func() func() { return func() {} })
		if err != nil {
			return nil, err
		}
		defer release()
	}
	if request.Snapshot != "" {
		if err := s.pool.Fetch(ctx, s.definition.Name, request.Tenant, request.Snapshot); err != nil {
			return nil, err
		}
	}
	machine, err := s.Start(ctx, request)
	if err != nil {
		return nil, err
	}
	return machine, nameHosts(ctx, machine, request.Pod.Hosts)
}

// runService starts a service's program after those that it waits for, and returns once it is ready.
func (s *openSandbox) runService(
	ctx context.Context, machine *sandbox.Container, request sandbox.Request, service *jobs.Service,
	ready map[string]chan struct{},
) error {
	image, err := s.ImageConfig(ctx, request)
	if err != nil {
		return err
	}
	for _, name := range service.After {
		select {
		case <-ready[name]:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return startProgram(ctx, machine, service, &image.Config)
}

// resumeServices takes over the machines of a resumed container's services. One that has gone stays gone.
func (s *openSandbox) resumeServices(ctx context.Context, c *pooledContainer, term int64) error {
	if c.request.Pod.Services == "" {
		return nil
	}
	c.services, c.servicesMemory = map[string]*sandbox.Container{}, s.servicesFootprint(&c.request)
	ids, err := s.Beside(ctx, c.ID())
	for _, id := range ids {
		machine, request, err := s.Resume(ctx, id, term)
		if errors.Is(err, sandbox.ErrNotResumable) {
			continue
		} else if err != nil {
			return err
		}
		c.services[request.Pod.Service] = machine
	}
	return err
}

// machine is that of the named service or, with no name, the container itself.
func (c *pooledContainer) machine(name string) (*sandbox.Container, error) {
	if name == "" {
		return c.Container, nil
	}
	if machine := c.services[name]; machine != nil && machine.Alive() {
		return machine, nil
	}
	for _, service := range servicesOf(&c.request) {
		if service.Name == name && service.Main {
			return c.Container, nil
		} else if service.Name == name {
			return nil, refuse("service", "the machine of %q has gone", name)
		}
	}
	return nil, refuse("service", "the session has none named %.64q", name)
}

// eachService acts on the services' machines at once. Those that have gone are no error.
func (c *pooledContainer) eachService(act func(*sandbox.Container) error) error {
	var group errgroup.Group
	for machine := range maps.Values(c.services) {
		group.Go(func() error {
			if err := act(machine); machine.Alive() {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}

// removeServices comes before the removal of the container whose network they are in.
func (c *pooledContainer) removeServices() error {
	var group errgroup.Group
	for machine := range maps.Values(c.services) {
		group.Go(machine.Remove)
	}
	return group.Wait()
}

// Keep is [sandbox.Container.Keep], for the services too.
func (c *pooledContainer) Keep(ctx context.Context, until time.Time, grace time.Duration) error {
	keep := func(machine *sandbox.Container) error { return machine.Keep(ctx, until, grace) }
	if err := c.eachService(keep); err != nil {
		return err
	}
	return keep(c.Container)
}

// LetGo is [sandbox.Container.LetGo], for the services too.
func (c *pooledContainer) LetGo() {
	for _, machine := range c.services {
		machine.LetGo()
	}
	c.Container.LetGo()
}

// Freeze is [sandbox.Container.Freeze], for the services too.
func (c *pooledContainer) Freeze(ctx context.Context) error {
	if err := c.Container.Freeze(ctx); err != nil {
		return err
	}
	if err := c.eachService(func(machine *sandbox.Container) error { return machine.Freeze(ctx) }); err != nil {
		return errors.Join(err, c.Thaw(context.WithoutCancel(ctx)))
	}
	return nil
}

// Thaw undoes Freeze.
func (c *pooledContainer) Thaw(ctx context.Context) error {
	return errors.Join(
		c.eachService(func(machine *sandbox.Container) error { return machine.Thaw(ctx) }), c.Container.Thaw(ctx),
	)
}

// IdleMemory counts services for their budgets.
func (c *pooledContainer) IdleMemory() limits.Bytes {
	own := c.Container.IdleMemory()
	if own == 0 {
		return 0
	}
	return own + c.servicesMemory
}
