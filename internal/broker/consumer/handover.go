package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/broker/copies"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/pool"
)

// A session is moved in steps, after each of which Redis has it whole on one engine: its files are saved, it is
// handed to an heir, and the heir fetches the files and reports it. Only then are they deleted here.

const (
	movesAtOnce = 4
	// maxFailures is how often a session or snapshot is offered before it is left where it is.
	maxFailures = 3
)

var (
	errNoHeir   = errors.New("no other worker takes its sandbox's sessions")
	errNoRoom   = errors.New("no other worker has room for it")
	errNotTaken = errors.New("the other worker did not take it; its log has the cause")
	errTimeUp   = errors.New("the drain ended first; see --move-seconds")
)

// prospect says what a drain can expect from going on.
type prospect int

const (
	nothingLeft prospect = iota
	// stalled means that something waits for room, for Redis or for another try.
	stalled
	underWay
)

// handover gives a draining worker's sessions and snapshots to other workers.
type handover struct {
	*Worker
	tasks     sync.WaitGroup
	snapshots snapshotHandover
	// cutOff is set by [handover.awaitHeirs].
	cutOff atomic.Bool

	// guard is for what follows, and for each departure.
	guard      sync.Mutex
	departures map[string]*departure
	// moving counts the moves that are under way, by heir.
	moving map[string]int
}

// departure is a leased session that the worker has held during its drain.
type departure struct {
	record sessions.Record
	// busy is true during a try. astray is true if the last one left the session with no worker.
	busy, astray bool
	// recall ends a try that waits for the workers on this engine. It is nil for a move.
	recall context.CancelFunc
	// failed has the heir of each try that failed, and retry is the earliest time for the next.
	failed []string
	retry  time.Time
	// why it has not gone.
	why error
	// arrived is the session as another worker has it.
	arrived *fleet.Session
}

func newHandover(w *Worker) *handover {
	h := &handover{Worker: w, departures: map[string]*departure{}, moving: map[string]int{}}
	h.snapshots.copied, h.snapshots.given = map[copies.Ref]bool{}, map[string]int{}
	return h
}

// includeOrdinary gives a lease for the move to each ordinary session that another worker may get. These come last,
// since a batch's session that is served to its end here loses nothing. With nobody to take it, one ends with its
// worker: its next job would otherwise wait for a worker on this engine.
func (h *handover) includeOrdinary(ctx context.Context) {
	var ordinary []sessions.Record
	for _, key := range h.pool.Keys(false) {
		if record := h.pool.Record(key); record.Lease == nil {
			ordinary = append(ordinary, record)
		}
	}
	if len(ordinary) == 0 {
		return
	}
	all, err := h.findHeirs(ctx)
	ctx, cancel := context.WithTimeout(ctx, h.patience())
	defer cancel()
	for _, record := range ordinary {
		hasHeir := err == nil && all[record.Sandbox].any()
		if !hasHeir && !h.config.TransientEngine {
			continue
		}
		failure := h.pool.LeaseForMove(ctx, record.Key)
		if failure == nil {
			failure = h.reportPatiently(ctx, record.Key)
		}
		if failure != nil && !errors.Is(failure, pool.ErrNoSession) {
			h.loggerOf(&record).Warn("could not prepare a session for its move", "error", failure)
		}
	}
}

// advance starts whatever can be started now.
func (h *handover) advance(ctx context.Context) (best prospect) {
	h.noteSessions()
	var all map[string]*heirs
	var err error
	if len(h.departures) > 0 {
		all, err = h.findHeirs(ctx)
	}
	local, remote := false, false
	for _, some := range all {
		local, remote = local || len(some.local) > 0, remote || len(some.remote) > 0
	}
	if err == nil {
		h.lastOnEngine.Store(remote && !local)
	}
	if remote {
		h.beginSnapshots(ctx)
	}
	working := h.sessionsAtWork()

	h.guard.Lock()
	defer h.guard.Unlock()
	for key, d := range h.departures {
		switch {
		case d.busy:
			best = underWay
			if d.recall != nil && err == nil && len(all[d.record.Sandbox].local) == 0 {
				d.recall()
			}
		case !h.stays(d) || len(d.failed) >= maxFailures:
		case err != nil:
			d.why, best = err, max(best, stalled)
		default:
			best = max(best, h.begin(ctx, d, all[d.record.Sandbox], working[key]))
		}
	}
	return best
}

func (h *handover) noteSessions() {
	h.guard.Lock()
	defer h.guard.Unlock()
	for _, key := range h.pool.Keys(false) {
		record, d := h.pool.Record(key), h.departures[key]
		switch {
		case record.GraceMS == 0 || !record.Held(): // it ends with its worker
		case d == nil:
			h.departures[key] = &departure{record: record, why: errTimeUp}
		case !d.busy:
			d.record, d.astray, d.arrived = record, false, nil
		}
	}
}

// stays reports whether the session would be left on the engine with no worker.
func (h *handover) stays(d *departure) bool {
	record := h.pool.Record(d.record.Key)
	return d.astray || record.Held()
}

func (w *Worker) sessionsAtWork() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	keys := map[string]bool{}
	for _, a := range w.attempts {
		if a.claim.Placement != nil {
			keys[a.claim.Placement.Record.Key] = true
		}
	}
	return keys
}

// begin starts a try, if it can. It is called under the guard.
func (h *handover) begin(ctx context.Context, d *departure, to *heirs, atWork bool) prospect {
	record := d.record
	switch {
	case !to.any():
		d.why = errNoHeir
		if h.successorTimeLeft() > 0 {
			return stalled
		}
		return nothingLeft
	case d.astray || time.Now().Before(d.retry):
		return stalled
	case len(to.local) > 0:
		waiting, recall := context.WithCancel(ctx)
		d.recall = recall
		h.try(d, "", func() (*fleet.Session, error) {
			defer recall()
			return h.letGo(waiting, &record, to.local)
		})
		return underWay
	}
	heir := to.pick(record.State == sessions.Running, h.moving, d.failed)
	if heir == "" && (h.config.TransientEngine || record.Ordinary()) {
		heir = to.pick(false, h.moving, d.failed)
	}
	if heir == "" {
		d.why = errNoRoom
		return stalled
	}
	d.why = errTimeUp
	moves := 0
	for _, count := range h.moving {
		moves += count
	}
	if !atWork && moves < movesAtOnce {
		h.moving[heir]++
		h.try(d, heir, func() (*fleet.Session, error) { return h.move(ctx, &record, heir) })
	}
	return underWay
}

// try runs a try in the background. A session that has ended meanwhile gives neither a result nor an error.
func (h *handover) try(d *departure, heir string, depart func() (*fleet.Session, error)) {
	d.busy = true
	logger := h.loggerOf(&d.record)
	h.tasks.Go(func() {
		defer signal(h.drainNow)
		arrived, err := depart()
		h.guard.Lock()
		defer h.guard.Unlock()
		if heir != "" {
			h.moving[heir]--
		}
		d.busy, d.recall = false, nil
		d.arrived, d.astray, d.why = arrived, err != nil, cmp.Or(err, errTimeUp)
		switch {
		case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
			d.why, d.failed = errTimeUp, append(d.failed, heir)
		case err != nil:
			d.failed, d.retry = append(d.failed, heir), time.Now().Add(store.Interval)
			logger.Warn("could not hand a session on", "error", err)
		case arrived != nil && h.hasMoved(arrived):
			logger.Info("moved a session to another engine", "to", arrived.Worker)
		case arrived != nil:
			logger.Info("handed a session over", "to", arrived.Worker)
		}
	})
}

func (w *Worker) loggerOf(record *sessions.Record) *slog.Logger {
	return w.logger.With("sandbox", record.Sandbox, "tenant", record.Tenant, "session", record.Identity.Session)
}

func (w *Worker) hasMoved(session *fleet.Session) bool {
	offer := w.offer(session.Sandbox)
	return session.Engine != offer.Engine && session.Engine != offer.FormerEngine
}

// letGo leaves a session to the workers on its engine, once its running job has ended.
func (w *Worker) letGo(ctx context.Context, record *sessions.Record, heirs []string) (*fleet.Session, error) {
	if err := w.pool.LetGo(ctx, record.Key, record.Epoch); err != nil {
		return nil, err
	}
	if err := w.reportPatiently(ctx, record.Key); err != nil {
		return nil, err
	}
	w.nudge(ctx, heirs[int(record.Epoch)%len(heirs)])
	return w.awaitArrival(ctx, record, w.patience())
}

// move gives a session to a worker on another engine.
func (w *Worker) move(ctx context.Context, record *sessions.Record, heir string) (*fleet.Session, error) {
	err := w.pool.Save(ctx, record.Key, record.Epoch)
	if err != nil && !errors.Is(err, pool.ErrNoSession) { // Redis may have handed it to a worker with room
		return nil, err
	}
	if err := w.reportPatiently(ctx, record.Key); err != nil {
		return nil, err
	}
	if err := w.offerTo(ctx, record, heir); err != nil {
		return nil, err
	}
	w.nudge(ctx, heir)
	return w.awaitArrival(ctx, record, 0)
}

func (w *Worker) reportPatiently(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, w.patience())
	defer cancel()
	if err := w.store.Retry(ctx, func() error { return w.report(ctx, key) }); err != nil {
		return errors.New("cannot tell Redis of it: " + err.Error()) // which must not pass for the drain's own deadline
	}
	return nil
}

// offerTo returns once the worker no longer holds the saved session.
func (w *Worker) offerTo(ctx context.Context, record *sessions.Record, heir string) error {
	for began, pause := time.Now(), fleet.NewBackoff(); w.pool.Record(record.Key).State == sessions.Saved; {
		handed, err := w.member.HandOver(ctx, *record, heir)
		switch {
		case handed:
			return w.pool.LetGo(ctx, record.Key, record.Epoch)
		case time.Since(began) > w.patience()/2:
			return errors.Join(fmt.Errorf("worker %s takes no session now", heir), err)
		case !fleet.Sleep(ctx, pause.NextBackOff()):
			return ctx.Err()
		}
	}
	return nil
}

func (w *Worker) nudge(ctx context.Context, worker string) {
	ctx, cancel := context.WithTimeout(ctx, store.Interval)
	defer cancel()
	_, _ = nudge.Call(ctx, w.store.Callee(worker, 0), fleet.None{}) // or else it looks at its next heartbeat
}

// awaitArrival waits until another worker holds the session. It gives up once that has had no worker for as long as
// patience, or has come back.
func (w *Worker) awaitArrival(
	ctx context.Context, record *sessions.Record, patience time.Duration,
) (*fleet.Session, error) {
	began, wanted, heard := time.Now(), time.Now(), time.Now()
	for fleet.Sleep(ctx, min(store.Interval/100+time.Since(began)/20, store.Interval/4)) {
		session, err := w.store.Session(ctx, record.Key)
		var owner string
		if err == nil {
			owner, err = w.store.SessionOwner(ctx, record.Key)
		}
		switch {
		case errors.Is(err, fleet.ErrNotFound), err == nil && session.Epoch != record.Epoch:
			return nil, nil
		case err != nil && time.Since(heard) > w.patience():
			return nil, err
		case err != nil:
			continue
		case w.hasMoved(&session), session.State != fleet.SessionAway && session.Worker != w.config.ID:
			return &session, nil
		case owner == w.config.ID, owner == "" && time.Since(wanted) > patience:
			return nil, errNotTaken
		case owner != "":
			wanted = time.Now()
		}
		heard = time.Now()
	}
	return nil, ctx.Err()
}

// close waits for the tries, whose context must have ended, and logs what stays behind.
func (h *handover) close() fleet.Drained {
	h.tasks.Wait()
	h.noteSessions()
	outcome := fleet.Drained{SnapshotsMoved: len(h.snapshots.copied), SnapshotsLeft: h.snapshots.left}
	looking, cancel := context.WithTimeout(h.aborted, store.Interval)
	defer cancel()
	for key, d := range h.departures {
		if d.astray { // another worker may have come to it after all
			session, err := h.store.Session(looking, key)
			if err == nil && session.State != fleet.SessionAway && session.Worker != h.config.ID {
				d.astray, d.arrived = false, &session
			}
		}
		switch {
		case h.stays(d):
			outcome.SessionsLeft++
			logger := h.loggerOf(&d.record)
			if ends := d.record.Ends(); !ends.IsZero() {
				logger = logger.With("until", ends)
			}
			logger.Warn("a session was not moved; its files stay on this engine for the next worker here, "+
				"for as long as its lease lasts", "reason", d.why)
		case d.arrived == nil:
		case h.hasMoved(d.arrived):
			outcome.SessionsMoved++
		default:
			outcome.SessionsHandedOver++
		}
	}
	return outcome
}
