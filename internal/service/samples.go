package service

import (
	"context"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/fleet"
)

// Sample is what a session used at one time.
type Sample = engine.Sample

// Samples gives about the last hour's of a session's container, oldest first.
func (r requests) Samples(ctx context.Context, caller Caller, scopeKey string) (samples []Sample, _ error) {
	err := r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) (err error) {
		samples, err = methods.Samples.Call(ctx, worker, session)
		return err
	})
	return samples, missing(err, ErrNoSession)
}
