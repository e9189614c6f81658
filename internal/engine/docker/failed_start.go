package docker

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/engine/strays"
)

// lateCreation is how long after its connection was cut the engine may still create a container.
const lateCreation = 4 * time.Second

// removeLater goes on removing what a failed start made, which nobody else has a handle to.
func (t *topology) removeLater() {
	t.removals.Go(func() {
		if err := strays.Remove(t.life, lateCreation, t.findAndRemove); err != nil {
			t.host.Logger.Warn("what a failed start made was left behind", "error", err)
		}
	})
}

func (t *topology) findAndRemove() error {
	ctx, cancel := uninterrupted(context.Background())
	defer cancel()
	if _, err := t.rediscover(ctx); err != nil {
		return err
	}
	return t.remove()
}
