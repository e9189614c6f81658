package methods

import (
	"context"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/fleet"
)

// Samples gives what a session's container has lately used.
var Samples = fleet.Method[fleet.SessionRef, []engine.Sample]{Name: "samples"}

func (h host) samples(ctx context.Context, session fleet.SessionRef) ([]engine.Sample, error) {
	container, err := h.visit(session)
	if err != nil {
		return nil, err
	}
	return container.Samples(ctx), nil
}
