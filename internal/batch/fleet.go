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
	// mostSandboxes bounds the memory and polling that a file of made-up sandbox names can cause.
	mostSandboxes = 256
)

// sandboxState is the batch's view of one sandbox: its cached policy and slots, and the batch's use of it.
type sandboxState struct {
	name   string
	policy atomic.Pointer[jobs.Policy]
	slots  atomic.Int64
	// The fields below belong to the window's goroutine. quick is true if the last job to
	// finish ran for under quickMS.
	inFlight int
	// sessions counts those that the batch has open.
	sessions int
	quick    bool
	// streak counts the latest jobs in a row of under burstMS, and refilling is true while a
	// burst is being submitted.
	streak    int
	refilling bool
}

// fleet polls and caches the state of the sandboxes that a batch uses, so that no job
// needs a round trip for it.
type fleet struct {
	backend  service.Backend
	batch    string
	progress *progress
	detached bool
	capacity atomic.Pointer[capacity]
	// refreshed is signalled when the cached state may have changed.
	refreshed chan struct{}

	mutex     sync.Mutex // guards sandboxes, which only the window's goroutine adds to
	sandboxes []*sandboxState
}

func newFleet(backend service.Backend, batch string, progress *progress) *fleet {
	f := &fleet{backend: backend, batch: batch, progress: progress, refreshed: make(chan struct{}, 1)}
	f.capacity.Store(new(capacity))
	return f
}

func (f *fleet) sandbox(ctx context.Context, name string) (*sandboxState, error) {
	sandboxes := f.known()
	if index := slices.IndexFunc(sandboxes, func(sb *sandboxState) bool { return sb.name == name }); index >= 0 {
		return sandboxes[index], nil
	}
	if len(sandboxes) == mostSandboxes {
		return nil, &jobs.FieldError{Field: "sandbox", Reason: fmt.Sprintf("a batch may use at most %d sandboxes", mostSandboxes)}
	}
	added := &sandboxState{name: name}
	added.slots.Store(-1)
	if err := f.refresh(ctx, added); err != nil {
		return nil, err
	}
	if err := f.refreshCapacity(ctx); err != nil {
		return nil, err
	}
	f.mutex.Lock()
	f.sandboxes = append(f.sandboxes, added)
	f.mutex.Unlock()
	if len(sandboxes) == 0 && !f.detached { // the fleet must know of a batch before its first job
		f.report(ctx, service.Progress{})
	}
	return added, nil
}

func (f *fleet) known() []*sandboxState {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.sandboxes
}

func (f *fleet) refresh(ctx context.Context, sb *sandboxState) error {
	// Slots first: a worker that is counted has published its policy.
	slots, err := f.backend.Slots(ctx, sb.name)
	if err != nil {
		return err
	}
	policy, err := f.backend.Policy(ctx, sb.name)
	if err != nil {
		return err
	}
	sb.policy.Store(&policy)
	if before := sb.slots.Swap(int64(slots)); slots == 0 && before != 0 {
		f.progress.notice(service.NoWorker(sb.name))
	}
	return nil
}

func (f *fleet) refreshCapacity(ctx context.Context) error {
	capacities, err := f.backend.Capacities(ctx)
	if err == nil {
		f.capacity.Store(newCapacity(capacities))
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
		for _, sb := range f.known() {
			_ = f.refresh(ctx, sb)
		}
		_ = f.refreshCapacity(ctx)
		if f.report(ctx, service.Progress{Unadmitted: f.progress.unadmitted()}) {
			abort(fmt.Errorf("batch %s was cancelled", f.batch))
		}
		f.nudge()
	}
}

// nudge wakes the window to check what it can submit.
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
	if sandboxes := f.known(); len(sandboxes) > 0 {
		progress.Batch, progress.Sandbox = f.batch, sandboxes[0].name
		cancelled, _ = f.backend.ReportBatch(ctx, progress)
	}
	return cancelled
}
