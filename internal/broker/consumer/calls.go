package consumer

import (
	"context"
	"errors"
	"maps"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// methods returns the pool's methods, with what Redis must learn of each.
func (w *Worker) methods() fleet.Table {
	table := maps.Clone(w.poolMethods)
	fleet.Images.Handle(table, w.publishImages)
	fleet.PullImages.Handle(table, w.pullImages)
	methods.SetNetwork.Handle(table, w.setNetwork)
	w.addSessionMethods(table)
	w.addDrainMethods(table)
	w.copies.Serve(table, w.poolMethods)
	return table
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
