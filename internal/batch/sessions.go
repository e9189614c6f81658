package batch

import (
	"cmp"
	"context"
	"slices"

	"github.com/sandq/sandq/jobs"
)

const (
	// unknownScopes stands for max_scopes while no worker has published it.
	unknownScopes = 1024

	stateLost  = "the session lost its state before this step: a worker died, or its container was removed"
	stateAmiss = "not run, since an earlier step of the session has no verdict, or the session had to be closed to make room; " +
		"keep each session's steps together, or raise max_scopes"
)

// session is a session or invocation that the batch has open, or has jobs for. Its steps are
// submitted one at a time, so that a step's timeout does not run while it waits for the one before.
type session[T any] struct {
	key     string
	sandbox *sandboxState
	// steps wait behind the one that is ready or in flight.
	steps []*entry[T]
	// open means that it counts against max_scopes; began, that a step has run.
	open, busy, began bool
	// broken means that its state is lost or unreliable, so its remaining steps are not run.
	broken bool
}

// Marks remembers the sessions that are broken.
type Marks interface {
	MarkBroken(ctx context.Context, session string) error
	IsBroken(ctx context.Context, session string) (bool, error)
}

type localMarks struct{ table[digest] }

func (m *localMarks) MarkBroken(_ context.Context, session string) error {
	return m.put(digestOf(session), digest{})
}

func (m *localMarks) IsBroken(_ context.Context, session string) (bool, error) {
	_, found, err := m.get(digestOf(session))
	return found, err
}

// addStep puts a job behind the others of its session.
func (w *window[T]) addStep(ctx context.Context, e *entry[T]) {
	s := w.sessions[e.session]
	if s == nil {
		broken, err := w.marks.IsBroken(ctx, e.session)
		if err != nil {
			w.abort(err)
		} else if broken {
			w.complete(ctx, e, unrunStep(e))
			return
		}
		s = &session[T]{key: e.session, sandbox: e.sandbox}
		w.sessions[s.key], w.unopened = s, append(w.unopened, s)
	}
	if s.steps = append(s.steps, e); s.open && !s.busy {
		w.idle = slices.DeleteFunc(w.idle, func(other *session[T]) bool { return other == s })
		w.ready = append(w.ready, s.next())
	}
}

func (s *session[T]) next() *entry[T] {
	e := s.steps[0]
	s.steps[0], s.steps, s.busy = nil, s.steps[1:], true
	return e
}

// openSessions opens no more sessions than the fleet can keep, or they would evict one another.
// An idle one is closed to make room only if it is broken or the input has stalled, since more
// of its steps may be coming.
func (w *window[T]) openSessions(ctx context.Context, stalled bool) {
	for len(w.unopened) > 0 {
		s, victim := w.unopened[0], ""
		fits := cmp.Or(w.planner.fleet.capacity.Load().scopes[s.sandbox.name], unknownScopes)
		if s.sandbox.sessions >= fits && ctx.Err() == nil {
			oldest := slices.IndexFunc(w.idle, func(idle *session[T]) bool { return idle.sandbox == s.sandbox })
			if oldest < 0 || !stalled && !w.idle[oldest].broken {
				return
			}
			victim = w.closeIdle(ctx, oldest)
		}
		w.unopened[0], w.unopened = nil, w.unopened[1:]
		s.open = true
		s.sandbox.sessions++
		e := s.next()
		e.evictKey = victim
		w.ready = append(w.ready, e)
	}
}

func (w *window[T]) closeIdle(ctx context.Context, index int) (key string) {
	s := w.idle[index]
	w.idle = slices.Delete(w.idle, index, index+1)
	if s.began && !w.inputEnded {
		w.breakSession(ctx, s)
	}
	s.sandbox.sessions--
	delete(w.sessions, s.key)
	return s.key
}

func (w *window[T]) breakSession(ctx context.Context, s *session[T]) {
	if s.broken || ctx.Err() != nil {
		return
	}
	s.broken = true
	if err := w.marks.MarkBroken(ctx, s.key); err != nil {
		w.abort(err)
	}
}

// judgeStep marks a step as lost if it ran without its session's state. After any step with no
// verdict, other than a rejected one, it marks the session as broken.
func (w *window[T]) judgeStep(ctx context.Context, s *session[T], result *jobs.Result) {
	// State that was lost before the batch's first step does not count.
	lost := s.began && !result.Sandbox.Reused || result.StateLost && (s.began || w.batch.TakenOver)
	if lost && result.Status.IsVerdict() {
		result.Status, result.Error, result.StateLost, result.Passed, result.Tests = jobs.Lost, stateLost, true, nil, nil
	}
	s.began = s.began || result.Started
	if !result.Status.IsVerdict() && result.Status != jobs.Rejected {
		w.breakSession(ctx, s)
	}
}

func unrunStep[T any](e *entry[T]) *jobs.Result {
	result := jobs.Unrun(&e.job, jobs.Lost, stateAmiss)
	result.StateLost = true
	return &result
}

// passTurn readies the session's next step.
func (w *window[T]) passTurn(s *session[T]) {
	if s.busy = false; len(s.steps) == 0 {
		w.idle = append(w.idle, s)
		return
	}
	// Ahead of other work, so that the session is not evicted for being idle.
	w.ready = slices.Insert(w.ready, 0, s.next())
}
