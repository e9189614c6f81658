package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

// stored asks the workers what is stored. It leaves out those that do not answer in time, and says so.
func stored(ctx context.Context, r router, caller Caller, query pool.StoredQuery) (all pool.Stored, complete bool) {
	ctx, stop := context.WithTimeout(ctx, patience(caller))
	defer stop()
	workers, err := r.engineWorkers(ctx, query.Engine)
	answers, failures := make([]pool.Stored, len(workers)), make([]error, len(workers))
	var asking sync.WaitGroup
	for i, worker := range workers {
		asking.Go(func() { answers[i], failures[i] = methods.Stored.Call(ctx, worker, query) })
	}
	asking.Wait()
	all.Free = map[string]limits.Bytes{}
	for _, answer := range answers {
		for id, layer := range answer.Layers {
			all.Add(id, layer)
		}
		maps.Copy(all.Free, answer.Free)
	}
	return all, err == nil && errors.Join(failures...) == nil
}

// snapshotQuota holds a tenant to its max_snapshot_bytes or, with none, to its share of each engine's disk.
type snapshotQuota struct {
	router router
	locks  Notes
	caller Caller
	// replaced is the id of a snapshot that goes if the new one stays.
	replaced string
}

// refusal says why the tenant has too much, if it has. engine is where it adds to that, if it is known.
func (q snapshotQuota) refusal(ctx context.Context, engine string) error {
	const limitName, advice = "max_snapshot_bytes", "delete some first"
	query, limit := pool.StoredQuery{Tenant: &q.caller.Tenant, Without: q.replaced}, q.caller.Quota.MaxSnapshotBytes
	if limit == 0 {
		if !q.caller.Shares || engine == "" {
			return nil
		}
		query.Engine = engine
	}
	found, _ := stored(ctx, q.router, q.caller, query)
	held := found.Total(pool.ForSnapshot)
	free, bounded := found.Free[engine]
	switch {
	case limit > 0 && held > limit:
		return &fleet.QuotaError{Limit: limitName, Reason: fmt.Sprintf(
			"the tenant's snapshots and tagged images would take %v, and its limit is %v; %s", held, limit, advice)}
	case limit == 0 && bounded && held > limits.ShareOfFree*free:
		return &fleet.QuotaError{Limit: limitName, Reason: fmt.Sprintf(
			"the tenant has none, and its snapshots and tagged images would take %v, more than its share of a worker's "+
				"--image-disk; %s", held, advice)}
	}
	return nil
}

// admit judges a snapshot that has just been saved, since its size was not known before, and calls undo if it is too
// much. Those that are judged together take turns to be refused, so that as many stay as fit.
func (q snapshotQuota) admit(ctx context.Context, id string, undo func(context.Context) error) error {
	// A caller that hangs up must not get to keep it.
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 6*patience(q.caller))
	defer stop()
	engine := jobs.SnapshotEngine(id)
	refusal := q.refusal(ctx, engine)
	if refusal == nil {
		return nil
	}
	waiting, stopWaiting := context.WithTimeout(ctx, 3*patience(q.caller))
	defer stopWaiting()
	if unlock, err := awaitLock(waiting, q.locks, q.caller, "snapshot quota", func() {}); err == nil {
		defer unlock()
		refusal = q.refusal(ctx, engine)
	}
	if refusal != nil {
		_ = undo(ctx) // or else it counts against the tenant until it is deleted
	}
	return refusal
}
