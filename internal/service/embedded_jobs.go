package service

import (
	"cmp"
	"context"
	"math"
	"sync"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

// Run implements [Jobs].
func (e *Embedded) Run(ctx context.Context, request Request) (result jobs.Result, _ error) {
	defer audit.NoteResult(ctx, &result)
	request.Job.Tenant = request.Caller.Tenant
	audit.NotePlace(ctx, &request.Job)
	switch {
	case request.Live:
		return jobs.Result{}, errLiveOutput
	case request.Job.ID != "":
		return e.runOnce(ctx, &request)
	}
	pending, err := e.start(ctx, &request)
	if err != nil {
		return jobs.Result{}, err
	}
	return awaitOwn(ctx, pending, false, &e.background)
}

// runOnce runs a job that has an id. It outlasts its caller, who may ask again.
func (e *Embedded) runOnce(ctx context.Context, request *Request) (jobs.Result, error) {
	wanted, cancel := context.WithCancel(context.Background())
	entered, first, err := e.ledger.enter(&request.Job, cancel)
	if !first {
		cancel()
		if err != nil {
			return jobs.Result{}, err
		}
		return e.ledger.wait(ctx, entered)
	}
	pending, err := e.start(ctx, request)
	if err != nil {
		cancel()
		e.ledger.settle(entered, nil, err)
		return jobs.Result{}, err
	}
	release := func() {}
	if request.Hold != nil {
		release = request.Hold()
	}
	e.background.Go(func() {
		defer release()
		defer cancel()
		result, err := admit.Await(wanted, pending)
		e.ledger.settle(entered, &result, err)
	})
	return pending.Wait(ctx)
}

// CancelJob implements [Jobs]. It always waits, which is brief.
func (e *Embedded) CancelJob(ctx context.Context, caller Caller, id string, _ bool) (JobState, error) {
	result, err := e.ledger.cancel(ctx, fleet.JobRef(caller.Tenant, id))
	return done(&result), err
}

// start submits a job that counts against its tenant's limits, and adds to its usage.
func (e *Embedded) start(ctx context.Context, request *Request) (admit.Pending, error) {
	caller, job := request.Caller, request.Job
	if job.Scope == "" {
		policy, _ := e.Policy(ctx, job.Sandbox) // the job's result says what is wrong with its sandbox
		job.Scope = policy.Scope
	}
	leaveJobs := e.inFlight.TryEnter(caller.Tenant, cmp.Or(caller.MaxInFlight, math.MaxInt))
	if leaveJobs == nil {
		return nil, fleet.TooManyJobs(caller.MaxInFlight)
	}
	leaveSession, err := e.starting.enter(e.Pool, caller, job)
	if err != nil {
		leaveJobs()
		return nil, err
	}
	pending, err := e.submit(ctx, request.Job, pool.Options{OnOutput: request.OnOutput, LeaveRoom: leavesRoom(caller)})
	if err != nil {
		leaveSession()
		leaveJobs()
		return nil, err
	}
	e.beginMetering()
	counted := &countedJob{pending, make(chan struct{})}
	tenant, scope, startOnly := caller.Tenant, job.Scope, job.StartOnly
	e.background.Go(func() {
		result, _ := pending.Wait(context.Background())
		e.spending.add(fleet.Spending{tenant: fleet.SpentBy(&result, scope, startOnly)})
		leaveSession()
		leaveJobs()
		close(counted.left)
	})
	return counted, nil
}

// startingSessions has the unfinished jobs that may start a session, which the pool does not list until it runs.
type startingSessions struct {
	mu   sync.Mutex
	jobs map[*fleet.SessionRef]bool
}

// enter refuses a job that could start a session past its tenant's max_sessions.
func (s *startingSessions) enter(p *pool.Pool, caller Caller, job jobs.Job) (leave func(), _ error) {
	if !job.Scope.KeepsState() || job.RequireState {
		return func() {}, nil
	}
	job.Sandbox = cmp.Or(job.Sandbox, jobs.DefaultSandbox)
	own := &fleet.SessionRef{Tenant: caller.Tenant, Key: job.ScopeKey()}
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := caller.Quota.MaxSessions; limit > 0 {
		if held := s.held(p, caller.Tenant); len(held) >= limit && !held[own.Key] {
			return nil, fleet.TooManySessions(limit)
		}
	}
	if s.jobs == nil {
		s.jobs = map[*fleet.SessionRef]bool{}
	}
	s.jobs[own] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.jobs, own)
	}, nil
}

// held has the keys of a tenant's sessions, started or not. It is called under the lock.
func (s *startingSessions) held(p *pool.Pool, tenant string) map[string]bool {
	keys := map[string]bool{}
	for session := range s.jobs {
		if session.Tenant == tenant {
			keys[session.Key] = true
		}
	}
	for _, key := range p.Keys(false) {
		if p.Record(key).Tenant == tenant {
			keys[key] = true
		}
	}
	return keys
}

// countedJob gives its result only once it has left its tenant's counts, so that
// the caller's next job finds room.
type countedJob struct {
	admit.Pending
	left chan struct{}
}

func (c *countedJob) Wait(ctx context.Context) (jobs.Result, error) {
	result, err := c.Pending.Wait(ctx)
	if err == nil {
		<-c.left
	}
	return result, err
}
