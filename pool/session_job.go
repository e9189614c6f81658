package pool

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// errMisplaced means that the queue sent a job for a container that this pool no longer has.
var errMisplaced = errors.New("the session is not on this worker")

// stay is what a job knows of its session.
type stay struct {
	session *session
	// entered is set once the job has been let into the session's container.
	entered bool
	// lostBefore means that the job found state gone, and lostDuring that some went while it ran.
	lostBefore, lostDuring bool
	awaitingRoom           bool
}

// useSessionsImage makes a job that names no image compile in the image that its session runs.
func (r *run) useSessionsImage() {
	if r.job.Image != "" || !r.judge.Compiles() || !r.job.Scope.KeepsState() {
		return
	}
	if found, err := r.sandbox.pool.Session(r.scopeKey); err == nil {
		r.job.Image = found.Image
	}
}

// acquireSession gets the container of the job's session, or starts one if the job may.
func (r *run) acquireSession(ctx context.Context, noWait bool) error {
	if asked := r.askedNetwork(); asked != nil {
		if err := r.sandbox.CheckNetwork(asked); err != nil {
			return jobs.InLease(err)
		}
	}
	for {
		s, err := r.findSession(ctx)
		if err != nil {
			return err
		}
		r.stay.session = s
		err = r.acquireFor(ctx, s, noWait)
		if !errors.Is(err, warmpool.ErrGone) {
			return err
		}
		if r.stay.entered {
			return errors.New("the session lost its container")
		}
	}
}

// acquireFor gets the session's container, or starts one: from its saved files if it has any.
func (r *run) acquireFor(ctx context.Context, s *session, noWait bool) (err error) {
	record := s.read()
	if err := r.refusePaused(&record); err != nil {
		return err
	}
	need := warmpool.Need[*pooledContainer]{Session: s, MustExist: s.container != nil, NoWait: noWait}
	switch {
	case record.State == sessions.Saved:
		return r.restore(ctx, s, &record, noWait)
	case need.MustExist:
		need.Kind = r.sandbox.kind(s.container.request)
	case record.State != sessions.Starting:
		return warmpool.ErrGone
	default:
		need.LeaveRoom = r.options.LeaveRoom
		need.Kind, err = r.sessionKind(ctx)
	}
	if err == nil {
		err = r.acquire(ctx, need)
	}
	if err == nil && !need.MustExist {
		s.change(func(*sessions.Record) { s.container = r.held.Container })
	}
	return err
}

// findSession returns the live session of the job's key. If there is none, it begins the next epoch.
func (r *run) findSession(ctx context.Context) (*session, error) {
	if r.stay.entered {
		return r.stay.session, nil
	}
	p, placement, now := r.sandbox.pool, r.options.Placement, time.Now().UnixMilli()
	s, former := p.sessions.find(r.scopeKey)
	if s != nil && placement != nil && placement.Record.Supersedes(&former) {
		if err := p.endSession(ctx, r.scopeKey, former.Epoch, sessions.ByClose); err != nil {
			return nil, err
		}
		s = nil
	}
	if s != nil {
		return s, nil
	}
	if placement != nil {
		if placement.Record.Held() {
			return nil, errMisplaced
		}
		former, now = placement.Record, placement.Now
	}

	t := p.sessions
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := former.Refusal(&r.job); err != nil {
		if former.Untold && placement == nil {
			former.Tell()
			t.ended.Add(r.scopeKey, former)
		}
		return nil, err
	}
	s = newSession(r.sandbox, former.Next(&r.job, now))
	s.former = former
	rules := r.firstRules(&former)
	if r.job.Lease != nil || r.sandbox.policy.Profile == jobs.ProfileMachine || rules != nil {
		s.record.Lease = &jobs.LeaseInfo{Created: time.Now().UTC(), Network: rules}
	}
	t.live[r.scopeKey] = s
	return s, nil
}

// sessionKind is the kind of container for a session that the job starts.
func (r *run) sessionKind(ctx context.Context) (kind warmpool.Kind[*pooledContainer], _ error) {
	request, record := r.programRequest(), r.stay.session.read()
	request.NoRoute = rulesOf(&record) != nil && r.sandbox.policy.NetworkPolicy == jobs.NetworkUnrestricted
	if r.job.Lease != nil {
		request.Environment, request.Pod = sandbox.JoinEnvironment(r.job.Lease.Environment), podOf(r.job.Lease.Services)
		if err := r.startFromSnapshot(ctx, &request); err != nil {
			return kind, err
		}
	}
	return r.programKind(request), nil
}

// enterSession lets the job into the container that it holds, and starts or renews its lease.
func (r *run) enterSession(ctx context.Context) (err error) {
	s, job, container := r.stay.session, &r.job, r.held.Container
	if err := fitsSession(job, &container.request); err != nil {
		return err
	}
	if err := r.wake(ctx); err != nil {
		return err
	}
	record := s.change(func(record *sessions.Record) {
		r.result.Sandbox.Reused, r.result.Sandbox.Restored = record.State == sessions.Running, record.Restored
		if record.State == sessions.Starting {
			err = container.SetNetwork(rulesOf(record))
			if err != nil {
				return
			}
			s.begin()
			r.stay.lostBefore = s.former.State == sessions.Lost
		}
		err = record.Refusal(job)
		if err != nil {
			record.Tell()
		} else if asked := r.askedNetwork(); asked != nil {
			err = jobs.InLease(s.setNetwork(asked))
		}
	})
	if err != nil {
		return err
	}
	r.stay.entered = true
	if record.Untold || (r.options.Placement != nil && r.options.Placement.Forgot) {
		r.stay.lostBefore = true
	}
	if !r.result.Sandbox.Reused {
		container.NameAfter(record.Identity.Session)
	}
	switch {
	case job.Lease != nil && job.Lease.LifetimeSeconds == 0 && job.StartOnly && job.RequireState:
		return nil // it only resumes the session
	case job.Lease != nil:
		asked := *job.Lease
		asked.LifetimeSeconds = cmp.Or(asked.LifetimeSeconds, r.sandbox.definition.IdleSeconds)
		return s.renew(ctx, time.Now().Add(asked.LifetimeSeconds.Duration()), &asked)
	case record.Lease != nil && !r.result.Sandbox.Reused:
		return s.keep(ctx)
	}
	return nil
}

// fitsSession rejects a job whose budget, image, snapshot or environment differs from what the
// session's first job set.
func fitsSession(job *jobs.Job, fixed *sandbox.Request) error {
	lease := cmp.Or(job.Lease, &jobs.Lease{})
	switch {
	case job.Budget.Or(fixed.Budget) != fixed.Budget:
		disk := ""
		if fixed.Budget.Disk > 0 {
			disk = ", with disk_bytes " + fixed.Budget.Disk.String()
		}
		return refuse("budget", "the %s's first job fixed it at cpu %v, memory_bytes %v, pids %v and scratch_bytes %v%s",
			job.Scope, fixed.Budget.CPU, fixed.Budget.Memory, fixed.Budget.PIDs, fixed.Budget.Scratch, disk)
	case job.Image != "" && job.Image != fixed.Image:
		return refuse("image", "the %s's first job chose another", job.Scope)
	case lease.Snapshot != "" && lease.Snapshot != fixed.Snapshot:
		return refuse("lease.snapshot", "the %s exists, and did not start from it", job.Scope)
	case !hasEnvironment(fixed, sandbox.JoinEnvironment(lease.Environment)):
		return refuse("lease.environment", "the %s exists, and has another", job.Scope)
	case len(lease.Services) > 0 && podOf(lease.Services) != fixed.Pod:
		return refuse("lease.services", "the %s exists, and has others", job.Scope)
	}
	return nil
}

// hasEnvironment reports whether the container was given exactly these variables, if any are named.
// Those that it inherited from a snapshot come before its own.
func hasEnvironment(fixed *sandbox.Request, joined string) bool {
	if joined == "" || joined == fixed.Environment {
		return true
	}
	return fixed.Snapshot != "" && strings.HasSuffix(fixed.Environment, "\x00"+joined)
}

// leaveSession settles what the job's result says of its session. It is the one place that sets
// StateLost.
func (r *run) leaveSession() {
	s := r.stay.session
	if s == nil {
		return
	}
	if s.read().State == sessions.Starting {
		r.release()
		_ = s.sandbox.engine.End(context.Background(), s, sessions.ByClose) // only its context can fail it
		s.End(sessions.ByClose)
		return
	}
	// A batch sends a session's next job only after this result, and other batches may want its room meanwhile.
	if r.job.Batch != "" && r.options.Placement != nil {
		s.expectJob()
	}
	gone := r.stay.entered && !s.container.Alive() && !s.takenOver()
	r.result.StateLost = r.stay.lostBefore || r.stay.lostDuring || gone
	// An upload's result is not shown to its caller, and a job with no verdict may be run again.
	if r.stay.entered && !r.job.StartOnly && r.result.Status.IsVerdict() {
		s.change((*sessions.Record).Tell)
	}
}

// mustWaitForRoom reports whether the job should wait for room, and then try again. A queue that
// has placed the job takes it back instead.
func (r *run) mustWaitForRoom(err error) bool {
	noRoom := errors.Is(err, warmpool.ErrNoRoom)
	if r.options.OnReturn == nil {
		return noRoom
	}
	if noRoom || errors.Is(err, errMisplaced) {
		r.options.OnReturn(noRoom)
	}
	return false
}

// awaitRoom waits until there is room for the job's session, and starts its container. The job
// holds no slot meanwhile: the sessions that it waits for need slots to finish.
func (r *run) awaitRoom(ctx context.Context) error {
	r.stay.awaitingRoom = true
	startup := r.result.Timing.StartupMS
	err := r.acquireSession(ctx, false)
	r.result.Timing.StartupMS, r.result.Timing.QueueMS = startup, milliseconds(time.Since(r.enqueued))
	if err != nil {
		return err
	}
	r.stay.awaitingRoom = false
	r.release()
	return nil
}
