package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
)

// unpublished stands for the state of a worker that must join again.
const unpublished fleet.WorkerState = ""

// heartbeat is the state of the heartbeat's goroutine.
type heartbeat struct {
	*Worker
	// lastHealthy is when the engine last answered, or when the worker last released
	// its sessions for want of it.
	lastHealthy time.Time
	// unsent is what sessions have used and Redis may not have yet, and sent counts the sendings before it.
	unsent fleet.Spending
	sent   int
}

func (w *Worker) keepBeating(ctx context.Context) {
	h := heartbeat{Worker: w, lastHealthy: time.Now()}
	ticker := time.NewTicker(w.config.Interval)
	defer ticker.Stop()
	for {
		busy, err := h.beat(ctx)
		if ctx.Err() != nil {
			return
		}
		w.store.Observe(err)
		if err != nil {
			err = fmt.Errorf("no heartbeat reaches Redis: %w", err)
		}
		if w.setFault(&w.redisFault, err) && err != nil && !store.IsUnavailable(err) {
			w.logger.Error("heartbeat failed", "error", err)
		}
		w.idle.Store(!busy && w.idleInDrain())
		signal(w.drainNow)
		w.gate.invalidate()
		if err == nil {
			h.sendSpent(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-w.beatNow:
		}
	}
}

// beat returns whether the worker holds a job or has been routed one.
func (h *heartbeat) beat(ctx context.Context) (busy bool, err error) {
	began, record := time.Now(), h.record()
	if record.State != fleet.Unready {
		h.lastHealthy = began
		h.engineGivenUp.Store(false)
	}
	holdings := h.holdings(record.State)
	if len(holdings.Claims) == 0 && began.Sub(h.lastHealthy) > missedBeats*h.config.Interval {
		// The engine has been down for a while. Leave and rejoin, so that other workers may resume
		// or replace this one's sessions.
		h.engineGivenUp.Store(true)
		if err := h.member.Leave(ctx, "its worker's engine failed"); err != nil {
			return false, err
		}
		h.lastHealthy = began
		return false, h.publish(ctx, record)
	}
	reply, err := h.member.Beat(ctx, record, holdings)
	if err != nil {
		return false, err
	}
	for _, token := range reply.Stop {
		h.stop(token)
	}
	if reply.Batches {
		signal(h.driveNow)
	}
	if reply.Member {
		h.followUp(reply, holdings.Told, began)
		if reply.LeftBehind != "" && h.resumes(record.State) {
			offerLatest(h.leftBehind, reply.LeftBehind)
		}
	} else {
		h.logger.Warn("the fleet took this worker for dead, or Redis lost its data; dropping jobs, and joining again")
		h.published.Store(unpublished)
		h.stopAll(errAbandoned)
	}
	if record.State != h.published.Load() {
		err = h.publish(ctx, record)
	}
	return reply.Busy, err
}

// sendSpent adds what sessions have used to their tenants' usage. Other jobs' goes with their results.
func (h *heartbeat) sendSpent(ctx context.Context) {
	if len(h.unsent) == 0 {
		h.unsent = h.pool.TakeSpent()
	}
	if len(h.unsent) > 0 && h.member.Spend(ctx, h.sent, h.unsent) == nil {
		h.unsent = nil
		h.sent++
	}
}

// resumes reports whether a worker in that state takes over what others have left on its engines.
func (w *Worker) resumes(state fleet.WorkerState) bool {
	return state == fleet.Ready || state == fleet.Cordoned || (state == fleet.Draining && w.lastOnEngine.Load())
}

// followUp acts on what a heartbeat that began at the given time has found of the worker's sessions.
func (h *heartbeat) followUp(reply store.BeatReply, told string, began time.Time) {
	h.pool.ExpectJobs(reply.Awaited)
	if len(reply.Differ) > 0 || reply.Generation != told {
		offerLatest(h.reporter.wanted, reply)
	}
	// Redis extends no lease that has ended, so those that had by then are truly over.
	if !reply.Extended && !h.engineGivenUp.Load() {
		h.pool.ExpireUpTo(began)
	}
}

func (h *heartbeat) publish(ctx context.Context, record *fleet.Worker) error {
	h.published.Store(unpublished)
	err := h.member.Join(ctx, record, h.toldGeneration())
	if err == nil {
		h.published.Store(record.State)
		signal(h.joined)
		signal(h.beatNow) // to compare sessions
	}
	return err
}

func (w *Worker) record() *fleet.Worker {
	record, stats := w.description, w.pool.Stats()
	record.Busy, record.Finished = stats.Busy, w.finished.Load()
	record.MemoryAllowance, record.MemoryPromised = stats.MemoryAllowance, stats.MemoryPromised
	record.SessionLoad = stats.SessionLoad()
	w.mu.Lock()
	defer w.mu.Unlock()
	record.State, record.Room = w.stateLocked(), map[string]int{}
	for name, sandbox := range stats.Sandboxes {
		record.Scopes += sandbox.Sessions
		if record.State == fleet.Ready {
			record.Room[name] = sandbox.Room
		}
	}
	if w.engineFault != nil {
		record.Problem = w.engineFault.Error()
	}
	return &record
}

func (w *Worker) stateLocked() fleet.WorkerState {
	switch {
	case w.engineFault != nil:
		return fleet.Unready
	case w.draining:
		return fleet.Draining
	case w.cordoned:
		return fleet.Cordoned
	default:
		return fleet.Ready
	}
}

func (w *Worker) holdings(state fleet.WorkerState) store.Holdings {
	w.mu.Lock()
	holdings := store.Holdings{
		Settled: w.settled, Claims: map[int64]fleet.Ref{}, Told: w.told, Draining: state == fleet.Draining,
	}
	for token, a := range w.attempts {
		holdings.Claims[token] = a.claim.Ref
	}
	w.mu.Unlock()
	w.sessionHoldings(&holdings, state == fleet.Ready)
	return holdings
}

func (w *Worker) idleInDrain() bool {
	running := len(w.pool.Keys(false))
	w.mu.Lock()
	defer w.mu.Unlock()
	sessionsIdle := running == 0 || time.Since(w.lastSessionJob) >= w.config.DrainIdle
	return w.draining && !w.claiming && len(w.attempts) == 0 && sessionsIdle
}

// setFault stores err, and reports whether that changed the state between healthy and failed.
func (w *Worker) setFault(fault *error, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed := (*fault == nil) != (err == nil)
	*fault = err
	return changed
}
