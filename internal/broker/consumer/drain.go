package consumer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
)

// nudge has a worker look at once for the sessions that were left to it.
var nudge = fleet.Method[fleet.None, fleet.None]{Name: "nudge"}

// drainState is what a worker needs to drain.
type drainState struct {
	// beginDrain is set by Run, before any request is served.
	beginDrain context.CancelCauseFunc
	aborted    context.Context
	abort      context.CancelFunc
	// drainNow makes a drain look again at what is left.
	drainNow chan struct{}
	// idle is true if the latest heartbeat found a draining worker with no job to wait for.
	idle atomic.Bool
	// lastOnEngine is true if sessions can go only to other engines, so that nobody else will resume those that are
	// away on this worker's.
	lastOnEngine atomic.Bool
	// successorDeadline is nil unless the worker was told to stop, and has a [Config.SuccessorTime].
	successorDeadline atomic.Pointer[time.Time]
	// left is closed once the worker has left the fleet, and outcome is final.
	left    chan struct{}
	outcome fleet.Drained
}

func (d *drainState) prepare() {
	d.aborted, d.abort = context.WithCancel(context.Background())
	d.drainNow, d.left = make(chan struct{}, 1), make(chan struct{})
}

func (w *Worker) addDrainMethods(table fleet.Table) {
	fleet.Cordon.Handle(table, func(ctx context.Context, cordoned bool) (fleet.None, error) {
		return fleet.None{}, w.cordon(ctx, cordoned)
	})
	fleet.Drain.Handle(table, func(ctx context.Context, wait bool) (fleet.Drained, error) {
		w.beginDrain(errors.New("an operator asked"))
		if !wait {
			return fleet.Drained{}, nil
		}
		select {
		case <-w.left:
		case <-ctx.Done():
		}
		select {
		case <-w.left: // which comes just before the end of the context
			return w.outcome, nil
		default:
			return fleet.Drained{}, ctx.Err()
		}
	})
	nudge.HandleRepeatable(table, func(context.Context, fleet.None) (fleet.None, error) {
		signal(w.beatNow)
		return fleet.None{}, nil
	})
}

// cordon returns once Redis has the worker's new state.
func (w *Worker) cordon(ctx context.Context, cordoned bool) error {
	w.mu.Lock()
	draining, changed := w.draining, w.cordoned != cordoned
	w.cordoned = cordoned
	w.mu.Unlock()
	switch {
	case draining && !cordoned:
		return fleet.Conflict("the worker is draining, which cannot be undone")
	case changed && cordoned:
		w.logger.Info("cordoned; taking no new job or session")
	case changed:
		w.logger.Info("no longer cordoned")
	}
	signal(w.beatNow)
	for w.published.Load() != w.state() {
		if !fleet.Sleep(ctx, store.Interval/100) {
			return ctx.Err()
		}
	}
	w.gate.invalidate()
	return nil
}

func (w *Worker) state() fleet.WorkerState {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stateLocked()
}

// drain waits for the context's end, and returns when the worker should stop.
func (w *Worker) drain(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-w.aborted.Done():
		return
	}
	w.mu.Lock()
	// While older jobs keep the worker here, its sessions need not wait. A job that began late would be cut short,
	// though, and is better left to the session's next worker.
	w.member.ServeWhile(w.settled)
	w.draining = true
	running := len(w.attempts)
	w.mu.Unlock()
	w.logger.Info("draining", "jobs", running, "drain_time", w.config.DrainTime, "cause", context.Cause(ctx))
	signal(w.beatNow)

	moving, stop := context.WithTimeout(w.aborted, w.config.DrainTime+w.config.MoveTime+w.successorTimeLeft())
	defer stop()
	h := newHandover(w)
	w.awaitHandover(moving, h)
	h.finishSnapshots(moving)
	stop()
	w.outcome = h.close()
}

// awaitHandover returns when the worker has no job to wait for, and no session that it can still hand on.
func (w *Worker) awaitHandover(ctx context.Context, h *handover) {
	began, active := time.Now(), time.Now()
	stopJobs := sync.OnceFunc(func() {
		w.member.ServeWhile(-1)
		w.stopAll(errAbandoned)
	})
	warn := sync.OnceFunc(func() { w.logger.Warn("the drain time has ended; handing on what is left") })
	for {
		idle, elapsed := w.idle.Load(), time.Since(began)
		timeUp := elapsed >= w.config.DrainTime
		if !timeUp && elapsed >= w.config.DrainTime/2 {
			w.member.ServeWhile(0)
		}
		if timeUp && !idle {
			warn()
		}
		if idle || timeUp {
			h.includeOrdinary(ctx)
		}
		prospect := h.advance(ctx)
		if prospect == underWay || (!idle && !timeUp) {
			active = time.Now()
		} else if prospect == nothingLeft || (time.Since(active) > w.patience() && w.successorTimeLeft() == 0) {
			return
		}
		if timeUp {
			stopJobs()
		}
		select {
		case <-ctx.Done():
			return
		case <-w.drainNow:
		case <-time.After(store.Interval / 5):
		}
	}
}

// patience is how long a drain waits for Redis, for room, or for another worker to act.
func (w *Worker) patience() time.Duration {
	return 2 * missedBeats * min(w.config.Interval, store.Interval)
}

// discardMoved deletes the files of the sessions that have moved, since no other worker may ever come to the engine.
func (w *Worker) discardMoved(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, w.patience())
	defer cancel()
	if left, err := w.member.Take(ctx, nil); err == nil {
		_, _ = w.member.Take(ctx, w.discard(ctx, &left)) // or else the next worker here finds them gone
	}
}
