package service

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
)

const (
	// lineInterval is how often a line looks at the fleet, and reports to it.
	lineInterval = time.Second
	lookTime     = 5 * time.Second
	// reportedIdle is how long an idle line is kept once it has been reported as a batch, so that
	// each burst of work is not listed as a new batch.
	reportedIdle = time.Minute
)

type lineKey struct {
	caller  Caller
	sandbox string
}

// line is one tenant's backlog for one sandbox. Fairness between tenants is left to the queue.
type line struct {
	lineKey
	// slots has none while no worker serves the sandbox, whose policy is then not known.
	slots *turns.Slots
	known atomic.Pointer[sandboxState]

	// These are guarded by the backlog's mutex.
	users    int
	lastUsed time.Time
}

type sandboxState struct {
	policy jobs.Policy
	// refusal is set for a sandbox that cannot exist.
	refusal error
}

// policy may be called only while holding a turn, which ensures that known is set.
func (l *line) policy() (*jobs.Policy, error) {
	known := l.known.Load()
	return &known.policy, known.refusal
}

func (b *Backlog) join(key lineKey) *line {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.lines[key]
	if l == nil {
		l = &line{lineKey: key, slots: turns.New(0)}
		b.lines[key] = l
		b.tasks.Go(func() { b.trackFleet(l) })
	}
	l.users++
	return l
}

func (b *Backlog) leave(l *line) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.users, l.lastUsed = l.users-1, time.Now()
}

// retire drops the line if it has been unused for so long.
func (b *Backlog) retire(l *line, idle time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.users > 0 || time.Since(l.lastUsed) < idle {
		return false
	}
	delete(b.lines, l.lineKey)
	return true
}

// trackFleet keeps resizing the line to the fleet's slots. It reports the backlog as a batch's, so
// that autoscaling counts it.
func (b *Backlog) trackFleet(l *line) {
	progress, reported := Progress{Batch: "run_code-" + uuid.NewString()[:8], Sandbox: l.sandbox}, false
	report := func() {
		ctx, stop := context.WithTimeout(context.Background(), lineInterval)
		defer stop()
		_, _ = b.service.ReportBatch(ctx, progress) // the next one makes up for it, or the batch expires
	}
	for idle := lineInterval; ; {
		b.refresh(b.life, l)
		if !store.Sleep(b.life, lineInterval) || b.retire(l, idle) {
			break
		}
		if _, progress.Unadmitted = l.slots.Count(); reported || progress.Unadmitted > 0 {
			reported, idle = true, reportedIdle
			report()
		}
	}
	if reported {
		progress.Unadmitted, progress.Ended = 0, true
		report()
	}
}

func (b *Backlog) refresh(ctx context.Context, l *line) {
	looking, stop := context.WithTimeout(ctx, lookTime)
	defer stop()
	var policy jobs.Policy
	// In this order, a worker that is counted has published its policy.
	slots, err := b.service.Slots(looking, l.sandbox)
	if err == nil {
		policy, err = b.service.Policy(looking, l.sandbox)
	}
	switch _, refused := errors.AsType[*jobs.FieldError](err); {
	case ctx.Err() != nil:
	case refused:
		l.known.Store(&sandboxState{refusal: err})
		l.slots.Resize(1)
	case err != nil:
		b.warn("callers are waiting for a sandbox", "sandbox", l.sandbox, "error", err)
	case slots == 0:
		l.slots.Resize(0)
		if _, waiting := l.slots.Count(); waiting > 0 {
			b.warn("callers are waiting for a sandbox that no worker serves", "sandbox", l.sandbox, "callers", waiting)
		}
	default:
		// Submit 1.5 jobs for each slot, so that no slot idles during a round trip.
		size := slots + (slots+1)/2
		if limit := l.caller.MaxInFlight; limit > 0 {
			size = min(size, limit)
		}
		l.known.Store(&sandboxState{policy: policy})
		l.slots.Resize(size)
	}
}
