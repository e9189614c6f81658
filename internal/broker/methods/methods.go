// Package methods is the table of what a worker can be asked, beside running jobs. The embedded mode calls it
// directly, and a worker serves it through Redis; see [fleet.Method].
package methods

import (
	"context"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/pool"
)

// host has the handlers.
type host struct {
	pool *pool.Pool
	// worker is the id with which the pool labels its containers.
	worker string
}

// Over returns a new table of the pool's methods.
func Over(p *pool.Pool, worker string) fleet.Table {
	h, table := host{p, worker}, fleet.Table{}
	h.addSessions(table)
	h.addNetwork(table)
	h.addContainers(table)
	h.addBuilds(table)
	fleet.Images.Handle(table, h.images)
	fleet.PullImages.Handle(table, h.pullImages)
	Stored.HandleRepeatable(table, p.Stored)
	return table
}

func (h host) images(ctx context.Context, request fleet.ImagesRequest) ([]imageinfo.ImageStatus, error) {
	opened, err := h.pool.Open(ctx, request.Sandbox)
	if err != nil {
		return nil, err
	}
	return opened.ImagesFor(ctx, request.Tenant, request.Pull...)
}

func (h host) pullImages(ctx context.Context, request fleet.ImagesRequest) (none fleet.None, _ error) {
	opened, err := h.pool.Open(ctx, request.Sandbox)
	if err != nil {
		return none, err
	}
	policy := opened.Policy()
	if err := policy.CheckImages(request.Pull); err != nil {
		return none, err
	}
	for _, image := range request.Pull {
		release, err := opened.UseImage(ctx, image, func() func() { return func() {} })
		if err != nil {
			return none, err
		}
		release()
	}
	return none, nil
}
