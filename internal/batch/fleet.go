package batch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

const (
	refreshInterval = 500 * time.Millisecond
	// mostLanes bounds what a file of made-up sandbox names can cost.
	mostLanes = 256
)

// lane is one sandbox, as last seen.
type lane struct {
	name   string
	policy atomic.Pointer[jobs.Policy]
	slots  atomic.Int64
	// These belong to the window's goroutine. quick is true while the last job
	// to finish was short enough for round trips to matter.
	inFlight int
	// sessions counts those that the batch has open.
	sessions int
	quick    bool
	// brisk counts the latest jobs that were quicker still, and refilling is true while a lump is being sent.
	brisk     int
	refilling bool
}

// fleet follows the sandboxes that a batch uses, so that no job has to ask.
type fleet struct {
	backend  service.Backend
	batch    string
	progress *progress
	detached bool
	seating  atomic.Pointer[seating]
	// refreshed has a value when lanes may have changed.
	refreshed chan struct{}

	mutex sync.Mutex // guards lanes, which only the window's goroutine adds to
	lanes []*lane
}

func newFleet(backend service.Backend, batch string, progress *progress) *fleet {
	f := &fleet{backend: backend, batch: batch, progress: progress, refreshed: make(chan struct{}, 1)}
	f.seating.Store(new(seating))
	return f
}

func (f *fleet) lane(ctx context.Context, name string) (*lane, error) {
	lanes := f.known()
	if index := slices.IndexFunc(lanes, func(l *lane) bool { return l.name == name }); index >= 0 {
		return lanes[index], nil
	}
	if len(lanes) == mostLanes {
		return nil, &jobs.FieldError{Field: "sandbox", Reason: fmt.Sprintf("a batch may use at most %d sandboxes", mostLanes)}
	}
	added := &lane{name: name}
	added.slots.Store(-1)
	if err := f.refresh(ctx, added); err != nil {
		return nil, err
	}
	if err := f.reseat(ctx); err != nil {
		return nil, err
	}
	f.mutex.Lock()
	f.lanes = append(f.lanes, added)
	f.mutex.Unlock()
	if len(lanes) == 0 && !f.detached { // the fleet must know of a batch before its first job
		f.report(ctx, service.Progress{})
	}
	return added, nil
}

func (f *fleet) known() []*lane {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.lanes
}

func (f *fleet) refresh(ctx context.Context, l *lane) error {
	// Slots first: a worker that is counted has published its policy.
	slots, err := f.backend.Slots(ctx, l.name)
	if err != nil {
		return err
	}
	policy, err := f.backend.Policy(ctx, l.name)
	if err != nil {
		return err
	}
	l.policy.Store(&policy)
	if before := l.slots.Swap(int64(slots)); slots == 0 && before != 0 {
		f.progress.notice(service.NoWorker(l.name))
	}
	return nil
}

func (f *fleet) reseat(ctx context.Context) error {
	seats, err := f.backend.Seats(ctx)
	if err == nil {
		f.seating.Store(newSeating(seats))
	}
	return err
}

// watch ignores errors: through an outage, the last known state will do.
func (f *fleet) watch(ctx context.Context, abort context.CancelCauseFunc) {
	ticker := time.NewTicker(refreshInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, l := range f.known() {
			_ = f.refresh(ctx, l)
		}
		_ = f.reseat(ctx)
		if f.report(ctx, service.Progress{Unadmitted: f.progress.unadmitted()}) {
			abort(fmt.Errorf("batch %s was cancelled", f.batch))
		}
		f.nudge()
	}
}

// nudge has the window look again at what it can submit.
func (f *fleet) nudge() {
	select {
	case f.refreshed <- struct{}{}:
	default:
	}
}

// end makes the last report, even after the batch's context has ended.
func (f *fleet) end(ctx context.Context) {
	cancelled := ctx.Err() != nil
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer stop()
	f.report(ctx, service.Progress{Ended: true, Cancelled: cancelled})
}

// report counts the whole backlog against the first sandbox, since the rest of
// the input has not been parsed.
func (f *fleet) report(ctx context.Context, progress service.Progress) (cancelled bool) {
	if lanes := f.known(); len(lanes) > 0 {
		progress.Batch, progress.Sandbox = f.batch, lanes[0].name
		cancelled, _ = f.backend.ReportBatch(ctx, progress)
	}
	return cancelled
}
