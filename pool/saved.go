package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// A saved session has no container and takes no room. Its files are a snapshot of the kind
// [sandbox.KindSession], and the next job starts a container from them.

const (
	savedPrefix = "session-"
	// savedSlack spares most extensions a new lifetime for the saved files.
	savedSlack = time.Hour
	// longestFreeing bounds the deletion of saved files.
	longestFreeing = time.Minute
)

// savedID names the files of a container. A worker that dies between saving them and saying so
// leaves only the container's id in the record, and the next one finds them by that.
func savedID(container string) string { return savedPrefix + text.Digest(container) }

// Save replaces a leased session's container with its saved files, once its running job has ended. A
// paused session stays paused. After an error, the session goes on as it was.
func (p *Pool) Save(ctx context.Context, key string, epoch int64) error {
	return p.withSession(ctx, key, epoch, func(ctx context.Context, s *session, running bool) error {
		switch {
		case s.read().Lease == nil:
			return refuse("lease", "only a leased session can be saved")
		case !running:
			return nil
		}
		return s.save(ctx, func(*sessions.Record) {})
	})
}

// sessionWork is given a running session, whose container is held for it, or else one that was saved a moment
// ago. If it returns [warmpool.ErrGone], it is called again.
type sessionWork func(ctx context.Context, s *session, running bool) error

func (p *Pool) withSession(ctx context.Context, key string, epoch int64, work sessionWork) error {
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	for {
		s, record := p.sessions.find(key)
		switch {
		case !record.Held() || (epoch != AnyEpoch && record.Epoch > epoch):
			return ErrNoSession
		case record.State == sessions.Saved:
			err = work(ctx, s, false)
		default:
			err = s.holding(ctx, work)
		}
		if !errors.Is(err, warmpool.ErrGone) {
			return err
		}
		epoch = record.Epoch
	}
}

func (s *session) holding(ctx context.Context, work sessionWork) error {
	need := warmpool.Need[*pooledContainer]{Session: s, MustExist: true, Tenant: s.read().Tenant}
	hold, err := s.sandbox.containers.Acquire(ctx, need)
	if err != nil {
		return err
	}
	err = work(ctx, s, true)
	keep := s.container.Alive()
	s.change(func(*sessions.Record) { keep = keep && s.savedAs == "" })
	hold.Release(keep)
	return err
}

// save saves the files of a container that the caller holds, and applies a change to the record if that
// succeeds. The container stays frozen from before the save until [session.End], so nothing is written
// that the files lack.
func (s *session) save(ctx context.Context, saved func(*sessions.Record)) error {
	if err := s.freeze(ctx); err != nil {
		return err
	}
	record := s.read()
	wasPaused := record.Paused
	saved(&record)
	how := s.sandbox.saving(&record, savedID(record.Container))
	snapshot, err := s.container.Save(ctx, how)
	if err != nil {
		if !wasPaused {
			err = errors.Join(err, s.thaw(ctx))
		}
		return fmt.Errorf("saving the session's files: %w", err)
	}
	s.change(func(record *sessions.Record) {
		s.savedAs = how.ID
		saved(record)
	})
	s.sandbox.pool.loggerOf(&record).Info("saved a session's files", "bytes", int64(snapshot.Bytes))
	return nil
}

// saving says how to keep a session's files. They are deleted when it ends, so their own lifetime only
// clears up after a crash.
func (s *openSandbox) saving(record *sessions.Record, id string) sandbox.Saving {
	lifetime := time.Until(s.keptUntil(record)) + savedSlack
	return sandbox.Saving{ID: id, Kind: sandbox.KindSession, Tenant: record.Tenant, Lifetime: max(lifetime, savedSlack)}
}

// keptUntil is how long a session's saved files must last at least.
func (s *openSandbox) keptUntil(record *sessions.Record) time.Time {
	until := s.endOfLease(record)
	if record.GraceMS > 0 {
		// It may be extended while it is away, when nobody can tell the engine.
		until = until.Add(time.Duration(record.GraceMS)*time.Millisecond + limits.MaxLifetime.Duration())
	}
	return until
}

// keepFiles makes a saved session's files outlast its lease.
func (s *openSandbox) keepFiles(ctx context.Context, record *sessions.Record) error {
	snapshot, err := s.Snapshot(ctx, record.Tenant, record.Saved)
	if err != nil || snapshot.Expires.After(s.keptUntil(record)) {
		return err
	}
	from := sandbox.Request{Tenant: record.Tenant, Snapshot: record.Saved}
	_, err = s.CopySnapshot(ctx, from, s.saving(record, record.Saved))
	return err
}

// DiscardSaved deletes saved files that no session needs any more. Files that have gone are no error.
func (p *Pool) DiscardSaved(ctx context.Context, sandboxName, tenant, id string) error {
	opened, err := p.open(ctx, sandboxName)
	if err == nil {
		err = opened.DeleteSnapshot(ctx, tenant, id)
	}
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		return nil
	}
	return err
}

// free deletes saved files in the background, if there are any. It is called under the table's lock.
func (s *session) free(id string) {
	if id == "" {
		return
	}
	p, record := s.sandbox.pool, s.record
	s.table.freeing.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), longestFreeing)
		defer cancel()
		if err := p.DiscardSaved(ctx, record.Sandbox, record.Tenant, id); err != nil {
			p.loggerOf(&record).Warn("could not delete a session's saved files", "error", err)
		}
	})
}

// endIfSaved ends a session that has no container, and reports whether it was one.
func (s *session) endIfSaved(why sessions.Ending) (saved bool) {
	s.change(func(record *sessions.Record) {
		saved = record.State == sessions.Saved
		if saved {
			s.end(why)
		}
	})
	return saved
}

// leaveSaved lets go of the saved sessions as the pool closes. Those that cannot outlive it lose their files.
func (p *Pool) leaveSaved() {
	t := p.sessions
	for _, s := range t.all() {
		if s.endIfSaved(sessions.ByLeaving) && s.read().State != sessions.Away {
			s.change(func(record *sessions.Record) { s.free(record.Saved) })
		}
	}
	t.freeing.Wait()
}

// restoring is the need for a container that starts from a saved session's files, under the sandbox's present
// settings. If the files have gone, the session is lost, and the error is [warmpool.ErrGone].
func (s *session) restoring(
	ctx context.Context, record *sessions.Record,
) (need warmpool.Need[*pooledContainer], _ error) {
	snapshot, err := s.sandbox.Snapshot(ctx, record.Tenant, record.Saved)
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		s.endIfSaved(sessions.ByBreakage)
		return need, warmpool.ErrGone
	} else if err != nil {
		return need, err
	}
	source := &snapshot.Source
	request := sandbox.Request{
		Budget: source.Budget.Or(s.sandbox.definition.Budget), Image: source.Image, Environment: source.Environment,
		Tenant: record.Tenant, ScopeKey: record.Key, Snapshot: record.Saved, Pod: source.Pod,
		NoRoute: rulesOf(record) != nil && s.sandbox.policy.NetworkPolicy == jobs.NetworkUnrestricted,
	}
	return warmpool.Need[*pooledContainer]{Kind: s.sandbox.kind(request), Session: s, Tenant: record.Tenant}, nil
}

// restored makes a saved session run in a container that [session.restoring] asked for, and ends any pause.
// If the session has ended meanwhile, the error is [warmpool.ErrGone].
func (s *session) restored(ctx context.Context, container *pooledContainer) (err error) {
	record := s.change(func(record *sessions.Record) {
		err = warmpool.ErrGone
		if record.State != sessions.Saved {
			return
		}
		err = container.SetNetwork(rulesOf(record))
		if err != nil {
			return
		}
		s.adopt(container)
		if record.Paused {
			record.Resume(time.Now())
		}
		record.State, record.Container, record.Saved = sessions.Running, container.ID(), ""
		record.Version++
		record.EndMove()
		// With a grace, the queue has the files deleted once it knows of the container.
		if record.GraceMS == 0 {
			s.free(record.Origin)
			record.Origin = ""
		}
	})
	if err != nil {
		return err
	}
	container.NameAfter(record.Identity.Session)
	// The session runs now, so it must be kept even if its caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return s.keep(ctx)
}

// adopt gives the session its container. One that started from saved files shows the snapshot that the session
// was created from, in their place.
func (s *session) adopt(container *pooledContainer) {
	s.container = container
	if request := &container.request; strings.HasPrefix(request.Snapshot, savedPrefix) {
		s.record.Origin, request.Snapshot = request.Snapshot, s.record.Lease.Snapshot
	}
}

// restoreIfRoom starts a saved session without waiting for room.
func (s *session) restoreIfRoom(ctx context.Context) error {
	record := s.read()
	need, err := s.restoring(ctx, &record)
	if err != nil {
		return err
	}
	need.NoWait = true
	hold, err := s.sandbox.containers.Acquire(ctx, need)
	if err != nil {
		return err
	}
	err = s.restored(ctx, hold.Container)
	if err == nil {
		hold.Container.Measure()
	}
	hold.Release(s.container == hold.Container && s.container.Alive())
	return err
}

// restore starts the job's saved session, and leaves the job holding its container.
func (r *run) restore(ctx context.Context, s *session, record *sessions.Record, noWait bool) error {
	need, err := s.restoring(ctx, record)
	if err != nil {
		return err
	}
	need.NoWait = noWait
	err = r.acquire(ctx, need)
	if err != nil && s.read().State != sessions.Saved {
		return warmpool.ErrGone // it has ended meanwhile, and its files with it
	} else if err != nil {
		return err
	}
	r.reusable = false // unless the session takes it
	if err := s.restored(ctx, r.held.Container); err != nil {
		r.release()
		return err
	}
	r.reusable = true
	return nil
}
