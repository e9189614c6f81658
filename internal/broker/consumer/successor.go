package consumer

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
)

// An orchestrator may stop a worker before its replacement is ready, and may end its engine along with it.
// This file has what a worker does to lose nothing then.

// drainWithSuccessor begins the drain once stop has ended and the worker need wait for no successor.
func (w *Worker) drainWithSuccessor(stop, serving context.Context) {
	select {
	case <-stop.Done():
	case <-serving.Done():
		return
	}
	deadline := time.Now().Add(w.config.SuccessorTime)
	w.successorDeadline.Store(&deadline)
	waiting, cancel := context.WithDeadline(serving, deadline)
	defer cancel()
	if w.needsSuccessor(waiting) {
		w.logger.Info("told to stop; serving on until another worker is ready", "at_most", w.config.SuccessorTime)
		for fleet.Sleep(waiting, store.Interval/2) && w.needsSuccessor(waiting) {
		}
	}
	w.beginDrain(context.Cause(stop))
}

// needsSuccessor reports whether some sandbox of this worker has no other that is ready. Without Redis,
// only its sessions are worth waiting for.
func (w *Worker) needsSuccessor(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, w.patience())
	defer cancel()
	workers, err := w.store.Workers(ctx)
	if err != nil {
		return len(w.pool.Keys(false)) > 0
	}
	for _, name := range w.description.Sandboxes {
		succeeds := func(other fleet.Worker) bool {
			return other.ID != w.config.ID && other.State == fleet.Ready && slices.Contains(other.Sandboxes, name)
		}
		if !slices.ContainsFunc(workers, succeeds) {
			return true
		}
	}
	return false
}

// successorTimeLeft is how much longer a drain waits for an heir that it lacks. Workers that are
// stopped together have each taken the other for a successor.
func (w *Worker) successorTimeLeft() time.Duration {
	deadline := w.successorDeadline.Load()
	if deadline == nil {
		return 0
	}
	return max(0, time.Until(*deadline))
}

// saveLeftSessions keeps the files of the leased sessions that still have a container here. The next worker on
// the engine finds them even if Redis hears nothing. It is called once no job can start a session again.
func (w *Worker) saveLeftSessions() {
	var saving errgroup.Group
	saving.SetLimit(movesAtOnce)
	for _, key := range w.pool.Keys(false) {
		record := w.pool.Record(key)
		if record.GraceMS == 0 || record.State != sessions.Running {
			continue
		}
		saving.Go(func() error {
			if err := w.pool.Save(w.aborted, key, record.Epoch); err != nil {
				w.loggerOf(&record).Error("could not save a session's files before its engine ends", "error", err)
			}
			return nil
		})
	}
	_ = saving.Wait()
}
