package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

// engineMethods talk to the engine and to no other peer, so a cut connection in one of them is the engine's.
var engineMethods = []string{
	fleet.PauseSession.Name, methods.SaveSnapshot.Name, methods.Snapshots.Name, methods.DeleteSnapshot.Name,
	methods.SaveImage.Name, methods.DeleteImage.Name, methods.Containers.Name, methods.SessionContainers.Name,
	methods.DescribeContainer.Name, methods.Logs.Name, methods.RemoveContainer.Name,
}

// methods returns the pool's methods, with what Redis must learn of each.
func (w *Worker) methods() fleet.Table {
	table := maps.Clone(w.poolMethods)
	fleet.Images.Handle(table, w.publishImages)
	fleet.PullImages.Handle(table, w.pullImages)
	methods.SetNetwork.Handle(table, w.setNetwork)
	w.addSessionMethods(table)
	w.addDrainMethods(table)
	w.copies.Serve(table, w.poolMethods)
	for _, name := range engineMethods {
		if handler, found := table[name]; found {
			table[name] = w.blamingEngine(handler)
		}
	}
	return table
}

// blamingEngine has callers try again if the engine was out of reach, or has fenced this worker off.
func (w *Worker) blamingEngine(handler fleet.Handler) fleet.Handler {
	run := handler.Run
	handler.Run = func(ctx context.Context, request, reply any) error {
		err := run(ctx, request, reply)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if errors.Is(err, sandbox.ErrFencedOff) {
			return fmt.Errorf("%w: another worker has taken the session over", fleet.ErrLost)
		}
		if store.IsUnavailable(err) || errors.Is(err, sandbox.ErrDetached) || w.checkEngine(ctx) != nil {
			w.logger.Warn("a request failed, since the engine was out of reach", "error", err)
			return fmt.Errorf("%w: its worker could not reach its engine", fleet.ErrLost)
		}
		return err
	}
	return handler
}

// setNetwork succeeds only once Redis has the rules, or else the session's next owner would bring back the old ones.
func (w *Worker) setNetwork(ctx context.Context, request methods.SessionNetwork) (jobs.Network, error) {
	rules, err := methods.SetNetwork.Call(ctx, w.poolMethods, request)
	if err != nil {
		return rules, err
	}
	rulings, err := w.send(ctx, request.Key)
	if err != nil || rulings[0].Taken {
		return rules, errors.Join(fleet.ErrLost, err)
	}
	return rules, nil
}
