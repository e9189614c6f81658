package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// router finds the workers that a request is for. It is all that differs between the two modes' requests.
type router interface {
	FindSession(ctx context.Context, scopeKey string) (fleet.Session, error)
	// askOwner calls ask with the worker that holds the caller's session, or fails with [fleet.ErrNotFound].
	askOwner(ctx context.Context, caller Caller, scopeKey string, ask func(fleet.Callee, fleet.SessionRef) error) error
	// machineWorkers serve a sandbox of profile machine.
	machineWorkers(ctx context.Context) ([]fleet.Callee, error)
	// engineWorkers use the engine of that key. With none, they are all workers.
	engineWorkers(ctx context.Context, engine string) ([]fleet.Callee, error)
	// sandboxWorkers take the sandbox's jobs. They are keyed by id.
	sandboxWorkers(ctx context.Context, sandbox string) (map[string]fleet.Callee, error)
}

// requests is the part of a service that calls its workers' methods.
type requests struct {
	router router
	locks  Notes
}

// Session implements [Leases].
func (r requests) Session(ctx context.Context, caller Caller, scopeKey string) (fleet.Session, error) {
	session, err := r.router.FindSession(ctx, scopeKey)
	if err == nil && session.Tenant != caller.Tenant {
		return fleet.Session{}, ErrNoSession
	}
	return session, err
}

// Inside reaches the processes and files of the caller's session or invocation.
func (r requests) Inside(caller Caller, scopeKey string) *inside.Session {
	return r.InsideService(caller, scopeKey, "")
}

// InsideService is Inside for the machine of one of the session's services, if it names one.
func (r requests) InsideService(caller Caller, scopeKey, service string) *inside.Session {
	return inside.Over(func(ctx context.Context, request wire.Request, input []byte) ([]byte, error) {
		noteCall(ctx, &request)
		call := methods.InsideRequest{
			Request: wire.Encode(&request), Input: input, Transfer: request.Op == wire.OpTransfer, Service: service,
		}
		var frames methods.Frames
		err := r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, ref fleet.SessionRef) (err error) {
			call.SessionRef = ref
			frames, err = methods.Inside.Call(ctx, worker, call)
			return err
		})
		switch {
		case errors.Is(err, fleet.ErrNotFound):
			return nil, inside.ErrNoSession
		case errors.Is(err, fleet.ErrLost), errors.Is(err, fleet.ErrNoWorker):
			return nil, fmt.Errorf("%w: %w", inside.ErrUnreachable, err)
		}
		return frames.Data, err
	})
}

// noteCall tells the audit log of the file or the process that a call is about.
func noteCall(ctx context.Context, request *wire.Request) {
	switch request.Op {
	case wire.OpStart, wire.OpWrite, wire.OpSignal, wire.OpKill:
		audit.Note(ctx, "process", request.Process)
	case wire.OpTransfer:
		if len(request.Argv) == 0 { // it goes on with a transfer
			return
		}
		audit.Add(ctx, "paths", request.Argv[1])
		if request.Argv[0] == wire.ToolMove {
			audit.Add(ctx, "paths", request.Argv[2])
		}
	}
}

// CreateSnapshot waits for the session's running job. A zero lifetime means a day.
func (r requests) CreateSnapshot(
	ctx context.Context, caller Caller, scopeKey string, lifetime limits.Seconds,
) (snapshot Snapshot, err error) {
	quota := snapshotQuota{router: r.router, locks: r.locks, caller: caller}
	if err := quota.refusal(ctx, ""); err != nil {
		return snapshot, err
	}
	const attempts = 3 // its worker may restart, and the token keeps that from making two
	request := fleet.SessionLifetime{Lifetime: lifetime, Token: rand.Text()}
	for range attempts {
		err = r.router.askOwner(ctx, caller, scopeKey, func(worker fleet.Callee, session fleet.SessionRef) (err error) {
			request.SessionRef = session
			snapshot, err = methods.SaveSnapshot.Call(ctx, worker, request)
			return err
		})
		if !errors.Is(err, fleet.ErrLost) {
			break
		}
	}
	if err != nil {
		return snapshot, missing(err, ErrNoSession)
	}
	err = quota.admit(ctx, snapshot.ID, func(ctx context.Context) error { return r.DeleteSnapshot(ctx, caller, snapshot.ID) })
	if err != nil {
		return Snapshot{}, err
	}
	audit.Note(ctx, "snapshot", snapshot.ID)
	return snapshot, nil
}

// Snapshots lists the caller's, the newest first. Those that only engines with no worker have are left out.
func (r requests) Snapshots(ctx context.Context, caller Caller) (all []Snapshot, _ error) {
	workers, err := r.router.machineWorkers(ctx)
	listed := map[string]bool{}
	for _, worker := range workers {
		some, err := methods.Snapshots.Call(ctx, worker, methods.SnapshotRef{Tenant: caller.Tenant})
		if err != nil && !errors.Is(err, fleet.ErrNoWorker) {
			return nil, err
		}
		for _, snapshot := range some {
			if !listed[snapshot.ID] {
				listed[snapshot.ID] = true
				all = append(all, snapshot)
			}
		}
	}
	slices.SortFunc(all, func(a, b Snapshot) int { return b.Created.Compare(a.Created) })
	return all, err
}

// DeleteSnapshot deletes every engine's copy. It fails with [ErrNoSnapshot] if the caller has none of that id.
func (r requests) DeleteSnapshot(ctx context.Context, caller Caller, id string) error {
	workers, err := r.router.machineWorkers(ctx)
	if err != nil {
		return err
	}
	outcomes := make([]error, len(workers))
	var asking sync.WaitGroup
	for i, worker := range workers {
		asking.Go(func() {
			_, outcomes[i] = methods.DeleteSnapshot.Call(ctx, worker, methods.SnapshotRef{Tenant: caller.Tenant, ID: id})
		})
	}
	asking.Wait()
	if slices.Contains(outcomes, nil) { // which Redis remembers, for the workers that did not hear
		return nil
	}
	for _, err := range outcomes {
		if !errors.Is(err, fleet.ErrNotFound) && !errors.Is(err, fleet.ErrNoWorker) {
			return err
		}
	}
	return ErrNoSnapshot
}

// Images has every worker of the sandbox start to pull those that are named. It returns at once with the allowed
// images that each has, is getting or failed to get. Images belong to a sandbox, and so to all tenants that may use it.
func (r requests) Images(
	ctx context.Context, caller Caller, sandbox string, pull []string,
) (all []imageinfo.ImageStatus, err error) {
	request := fleet.ImagesRequest{Sandbox: cmp.Or(sandbox, jobs.DefaultSandbox), Pull: pull, Tenant: caller.Tenant}
	workers, err := r.router.sandboxWorkers(ctx, request.Sandbox)
	var mu sync.Mutex
	var asking sync.WaitGroup
	for id, worker := range workers {
		asking.Go(func() {
			statuses, failure := fleet.Images.Call(ctx, worker, request)
			mu.Lock()
			defer mu.Unlock()
			if _, refused := errors.AsType[*jobs.FieldError](failure); refused || (failure != nil && id == "") {
				err = failure
			} else if failure != nil {
				statuses = failedPulls(pull, failure) // the other workers' answers still stand
			}
			for _, status := range statuses {
				status.Worker = id
				all = append(all, status)
			}
		})
	}
	asking.Wait()
	slices.SortFunc(all, func(a, b imageinfo.ImageStatus) int {
		return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.Worker, b.Worker))
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return all, err
}

func failedPulls(pull []string, err error) (failures []imageinfo.ImageStatus) {
	for _, image := range pull {
		failures = append(failures, imageinfo.ImageStatus{
			Image: imageinfo.Canonical(image), State: imageinfo.Failed, Error: err.Error(),
		})
	}
	return failures
}

func (e *Embedded) askOwner(
	ctx context.Context, caller Caller, scopeKey string, ask func(fleet.Callee, fleet.SessionRef) error,
) error {
	session, err := e.Session(ctx, caller, scopeKey)
	if err != nil {
		return err
	}
	return ask(e.methods, session.Ref())
}

func (e *Embedded) machineWorkers(context.Context) ([]fleet.Callee, error) {
	return []fleet.Callee{e.methods}, nil
}

func (e *Embedded) engineWorkers(context.Context, string) ([]fleet.Callee, error) {
	return []fleet.Callee{e.methods}, nil
}

func (e *Embedded) sandboxWorkers(context.Context, string) (map[string]fleet.Callee, error) {
	return map[string]fleet.Callee{"": e.methods}, nil
}

func (q *Queue) askOwner(
	ctx context.Context, caller Caller, scopeKey string, ask func(fleet.Callee, fleet.SessionRef) error,
) error {
	return q.Store.AskOwner(ctx, caller.Tenant, scopeKey, caller.Patience, ask)
}

func (q *Queue) machineWorkers(ctx context.Context) ([]fleet.Callee, error) {
	return q.workersWith(ctx, func(capacity fleet.Capacity) bool { return capacity.Machine })
}

func (q *Queue) engineWorkers(ctx context.Context, engine string) ([]fleet.Callee, error) {
	return q.workersWith(ctx, func(capacity fleet.Capacity) bool { return engine == "" || capacity.Engine == engine })
}

func (q *Queue) workersWith(ctx context.Context, wanted func(fleet.Capacity) bool) (workers []fleet.Callee, _ error) {
	capacities, err := q.Store.Capacities(ctx)
	listed := map[string]bool{}
	for _, byWorker := range capacities {
		for id, capacity := range byWorker {
			if wanted(capacity) && !listed[id] {
				listed[id] = true
				workers = append(workers, q.Store.Callee(id, 0))
			}
		}
	}
	return workers, err
}

func (q *Queue) sandboxWorkers(ctx context.Context, sandbox string) (map[string]fleet.Callee, error) {
	ids, err := q.WorkersOf(ctx, sandbox)
	workers := map[string]fleet.Callee{}
	for _, id := range ids {
		workers[id] = q.Store.Callee(id, 0)
	}
	return workers, err
}
