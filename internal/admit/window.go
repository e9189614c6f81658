// Package admit holds jobs outside the queue until a slot is near, since a job's timeout runs from its submission,
// and decides when a job that met a fault of ours runs again.
//
// A [Window] is the mechanism. A batch has its own, a tenant's detached batches share one, and a [Backlog] keeps one
// for the callers of each tenant and sandbox.
package admit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
)

const (
	// unknownSessions stands for max_scopes while no worker has published it.
	unknownSessions = 1024
	// quickMS is the run time below which round trips matter, and so jobs are submitted ahead of a free slot.
	quickMS = 1000
	// After burstStreak jobs in a row of under burstMS, jobs are submitted burstSize at a time, so that they share
	// round trips.
	burstMS, burstStreak, burstSize = 250, 32, 16
)

// Limits bound the jobs that a window lets out for each sandbox.
type Limits struct {
	// Unserved is how many may wait in the queue for a first worker.
	Unserved int
	// MaxInFlight is the tenant's limit; zero is none.
	MaxInFlight int
}

// Window lets out about as many jobs as the fleet has slots, and divides them fairly between parties; see package
// turns. It caches the fleet's state, so that no job needs a round trip for it. It is safe for concurrent use.
type Window struct {
	fleet  Fleet
	limits Limits

	// mu guards what follows, and the fields of each sandbox and turn that say so.
	mu        sync.Mutex
	sandboxes []*Sandbox
	capacity  capacity
	changed   chan struct{}
	// maxSessions is set by [Window.LimitSessions].
	maxSessions int
}

// Sandbox is a window's view of one sandbox.
type Sandbox struct {
	Name string

	window *Window
	policy atomic.Pointer[jobs.Policy]
	slots  atomic.Int64
	// line has a place for each job in flight, and one more while there is room for another.
	line *turns.Slots
	// sessions has a place for each that the fleet can keep.
	sessions *turns.Slots

	// The window's mutex guards the rest. parties counts the turns of each, entered or not.
	inFlight int
	parties  map[string]int
	// quick is true if the last job to finish ran for under quickMS. streak counts the latest in a row of under
	// burstMS, and refilling is true while a burst is being submitted.
	quick, refilling bool
	streak           int
}

// NewWindow contacts nobody. Its user calls [Window.Refresh] from time to time.
func NewWindow(fleet Fleet, limits Limits) *Window {
	return &Window{fleet: fleet, limits: limits, changed: make(chan struct{})}
}

// Sandbox asks the fleet about a sandbox. The error for one that cannot exist is a [*jobs.FieldError].
func (w *Window) Sandbox(ctx context.Context, name string) (*Sandbox, error) {
	isIt := func(sb *Sandbox) bool { return sb.Name == name }
	w.mu.Lock()
	known := w.sandboxes
	w.mu.Unlock()
	if index := slices.IndexFunc(known, isIt); index >= 0 {
		return known[index], w.Refresh(ctx, known[index])
	}
	added := &Sandbox{Name: name, window: w, line: turns.New(0), sessions: turns.New(0), parties: map[string]int{}}
	if err := w.Refresh(ctx, added); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if index := slices.IndexFunc(w.sandboxes, isIt); index >= 0 {
		return w.sandboxes[index], nil
	}
	w.sandboxes = append(w.sandboxes, added)
	return added, nil
}

// Refresh reads the state of the fleet and of some sandboxes again. After an error, the last known state stands.
func (w *Window) Refresh(ctx context.Context, sandboxes ...*Sandbox) error {
	for _, sb := range sandboxes {
		// Slots first: a worker that is counted has published its policy.
		slots, err := w.fleet.Slots(ctx, sb.Name)
		if err != nil {
			return err
		}
		policy, err := w.fleet.Policy(ctx, sb.Name)
		if err != nil {
			return err
		}
		sb.policy.Store(&policy)
		sb.slots.Store(int64(slots))
	}
	capacities, err := w.fleet.Capacities(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.capacity = newCapacity(capacities)
	}
	for _, sb := range sandboxes {
		room := cmp.Or(w.capacity.sessions[sb.Name], unknownSessions)
		sb.sessions.Resize(min(room, cmp.Or(w.maxSessions, room)))
	}
	w.changeLocked()
	return err
}

// Changed returns a channel that is closed once a job that could not enter may be able to.
func (w *Window) Changed() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.changed
}

func (w *Window) changeLocked() {
	for _, sb := range w.sandboxes {
		if len(sb.parties) > 0 {
			sb.fitLocked()
		}
	}
	close(w.changed)
	w.changed = make(chan struct{})
}

// Policy is what the sandbox grants. With no slots, that is only what it last granted, or the default.
func (sb *Sandbox) Policy() *jobs.Policy { return sb.policy.Load() }

// Slots is zero while no worker serves the sandbox.
func (sb *Sandbox) Slots() int { return int(sb.slots.Load()) }

// Waiting counts the turns that have not come.
func (sb *Sandbox) Waiting() int {
	_, waiting := sb.line.Count()
	return waiting
}

func (sb *Sandbox) fitLocked() {
	if room, _ := sb.roomLocked(true); room {
		sb.line.Resize(sb.inFlight + 1)
	} else {
		sb.line.Resize(sb.inFlight)
	}
}

// roomLocked reports whether a job may be submitted now, and whether that is ahead of a free slot. Queueing more jobs
// than there are slots hides the round trips between quick ones.
func (sb *Sandbox) roomLocked(mayWait bool) (room, ahead bool) {
	slots, limits := sb.Slots(), sb.window.limits
	switch {
	case limits.MaxInFlight > 0 && sb.inFlight >= limits.MaxInFlight:
		return false, false
	case slots == 0:
		return sb.inFlight < limits.Unserved, true
	case sb.window.busyLocked(sb.Name) < slots:
		return true, false
	case !mayWait || !sb.quick:
		return false, false
	case len(sb.parties) > 1: // any deeper, and a slow party's half of the places would fill every slot
		return sb.inFlight < slots+(slots+1)/2, true
	}
	depth := 2*slots + 2
	if sb.streak < burstStreak {
		return sb.inFlight < depth, true
	}
	sb.refilling = sb.inFlight < depth || (sb.refilling && sb.inFlight < depth+burstSize)
	return sb.refilling, true
}

// Turn is a job's place in line, and then in the window.
type Turn struct {
	sandbox *Sandbox
	party   string
	place   *turns.Turn
	// Ahead is true if the job entered with no slot free for it.
	Ahead bool
	// The window's mutex guards these.
	entered, ended bool
}

// Ask takes a place in line, without waiting. The caller must end the turn, whether or not it came.
func (sb *Sandbox) Ask(party string) *Turn {
	sb.window.mu.Lock()
	defer sb.window.mu.Unlock()
	t := &Turn{sandbox: sb, party: party, place: sb.line.Ask(party, 0)}
	sb.parties[party]++
	sb.fitLocked()
	return t
}

// TryEnter reports whether the job may be submitted now. One that may not wait needs a free slot.
func (t *Turn) TryEnter(mayWait bool) bool {
	sb := t.sandbox
	sb.window.mu.Lock()
	defer sb.window.mu.Unlock()
	if !t.place.Granted() {
		return false
	}
	t.entered, t.Ahead = sb.roomLocked(mayWait)
	if t.entered {
		sb.inFlight++
		sb.window.changeLocked()
	}
	return t.entered
}

// Enter waits until [Turn.TryEnter] succeeds.
func (t *Turn) Enter(ctx context.Context, mayWait bool) error {
	if err := t.place.Wait(ctx); err != nil {
		return err
	}
	for {
		changed := t.sandbox.window.Changed()
		if t.TryEnter(mayWait) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Observe learns from a result how quick the sandbox's jobs are.
func (t *Turn) Observe(result *jobs.Result) {
	sb := t.sandbox
	sb.window.mu.Lock()
	defer sb.window.mu.Unlock()
	sb.quick = result.Status.IsVerdict() && result.Timing.RunMS < quickMS
	sb.streak++
	if !sb.quick || result.Timing.RunMS >= burstMS {
		sb.streak = 0
	}
}

// End gives up the place. It is safe to repeat.
func (t *Turn) End() {
	sb := t.sandbox
	sb.window.mu.Lock()
	defer sb.window.mu.Unlock()
	if t.ended {
		return
	}
	t.ended = true
	if t.entered {
		sb.inFlight--
	}
	sb.parties[t.party]--
	if sb.parties[t.party] == 0 {
		delete(sb.parties, t.party)
	}
	sb.line.Resize(0) // so that the place goes to nobody before the room is known
	t.place.End()
	sb.window.changeLocked()
}
