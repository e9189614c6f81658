package producer

import (
	"cmp"
	"context"
	"slices"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

// AwaitImage has one of the sandbox's workers pull an image. Its jobs are then sent there.
func (p *Producer) AwaitImage(ctx context.Context, sandbox, image string) error {
	return p.AwaitImageFor(ctx, "", sandbox, image)
}

// AwaitImageFor is [Producer.AwaitImage] for a tenant, whose tags are in no registry.
func (p *Producer) AwaitImageFor(ctx context.Context, tenant, sandbox, image string) error {
	if meant, err := p.store.Tagged(ctx, tenant, image); err != nil || imageinfo.SnapshotOf(meant) != "" {
		return err
	}
	name := imageinfo.Canonical(image)
	workers, err := p.WorkersOf(ctx, sandbox)
	if err != nil {
		return err
	}
	states, err := p.store.ImageStates(ctx, sandbox, name, workers)
	if err != nil || slices.Contains(states, imageinfo.Ready) {
		return err
	}
	// Rendezvous hashing, so that independent producers choose the same worker.
	chosen := slices.MaxFunc(workers, func(a, b string) int {
		return cmp.Compare(text.Digest(a, name), text.Digest(b, name))
	})
	if pulling := slices.IndexFunc(states, func(state imageinfo.State) bool { return state != "" }); pulling >= 0 {
		chosen = workers[pulling]
	}
	request := fleet.ImagesRequest{Sandbox: sandbox, Pull: []string{image}}
	_, err = fleet.PullImages.Call(ctx, p.store.Callee(chosen, 0), request)
	return err
}

// WorkersOf lists those that take the sandbox's jobs, and fails if there is none.
func (p *Producer) WorkersOf(ctx context.Context, sandbox string) (workers []string, _ error) {
	all, err := p.store.Capacities(ctx)
	for worker, capacity := range all[sandbox] {
		if capacity.Slots > 0 {
			workers = append(workers, worker)
		}
	}
	if err == nil && len(workers) == 0 {
		err = &jobs.FieldError{Field: "sandbox", Reason: "no worker serves it, so there is nowhere to keep its images"}
	}
	slices.Sort(workers)
	return workers, err
}
