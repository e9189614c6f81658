package batch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

const (
	refreshInterval = 500 * time.Millisecond
	// maxSandboxes bounds the memory and polling that a file of made-up sandbox names can cause.
	maxSandboxes = 256
)

// NewWindow returns a window for batches to share; see [Batch.Window]. A few jobs go out even while no worker serves
// their sandbox, so that they end at their timeout.
func NewWindow(workers admit.Fleet) *admit.Window {
	return admit.NewWindow(workers, admit.Limits{Unserved: 16})
}

// usedSandbox is a sandbox that the batch has jobs for.
type usedSandbox struct {
	*admit.Sandbox
	// unserved is true once the user has been told that it has no worker.
	unserved bool
	// The rest belongs to the runner's goroutine. waiting is the batch's place in line, if it has one.
	waiting *admit.Turn
	// These count the batch's sessions.
	unopened, open, closing int
}

// tracker keeps the window's view of the batch's sandboxes fresh, and reports the batch's progress to the fleet.
type tracker struct {
	backend  admit.Backend
	window   *admit.Window
	batch    string
	progress *progress
	detached bool

	mutex     sync.Mutex // guards sandboxes, which only the runner's goroutine adds to
	sandboxes []*usedSandbox
}

func (b *Batch[T]) newTracker(key string) *tracker {
	t := &tracker{backend: b.Backend, window: b.Window, batch: key, progress: newProgress(b.Stderr, "jobs")}
	if t.window == nil {
		t.window = NewWindow(b.Backend)
	}
	return t
}

func (t *tracker) sandbox(ctx context.Context, name string) (*usedSandbox, error) {
	sandboxes := t.known()
	if index := slices.IndexFunc(sandboxes, func(sb *usedSandbox) bool { return sb.Name == name }); index >= 0 {
		return sandboxes[index], nil
	}
	if len(sandboxes) == maxSandboxes {
		reason := fmt.Sprintf("a batch may use at most %d sandboxes", maxSandboxes)
		return nil, &jobs.FieldError{Field: "sandbox", Reason: reason}
	}
	found, err := t.window.Sandbox(ctx, name)
	if err != nil {
		return nil, err
	}
	added := &usedSandbox{Sandbox: found}
	t.noticeUnserved(added)
	t.mutex.Lock()
	t.sandboxes = append(t.sandboxes, added)
	t.mutex.Unlock()
	if len(sandboxes) == 0 && !t.detached { // the fleet must know of a batch before its first job
		t.report(ctx, admit.Progress{})
	}
	return added, nil
}

func (t *tracker) known() []*usedSandbox {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.sandboxes
}

func (t *tracker) noticeUnserved(sb *usedSandbox) {
	unserved := sb.Slots() == 0
	if unserved && !sb.unserved {
		t.progress.notice(admit.NoWorker(sb.Name))
	}
	sb.unserved = unserved
}

// watch ignores errors: through an outage, the last known state will do.
func (t *tracker) watch(ctx context.Context, abort context.CancelCauseFunc) {
	for fleet.Sleep(ctx, refreshInterval) {
		var sandboxes []*admit.Sandbox
		for _, sb := range t.known() {
			t.noticeUnserved(sb)
			sandboxes = append(sandboxes, sb.Sandbox)
		}
		_ = t.window.Refresh(ctx, sandboxes...)
		if t.report(ctx, admit.Progress{Unadmitted: t.progress.unadmitted()}) {
			abort(fmt.Errorf("batch %s was cancelled", t.batch))
		}
	}
}

// end makes the last report, even after the batch's context has ended.
func (t *tracker) end(ctx context.Context) {
	cancelled := ctx.Err() != nil
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer stop()
	t.report(ctx, admit.Progress{Ended: true, Cancelled: cancelled})
}

// report counts the whole backlog against the first sandbox, since the rest of the input has not been parsed.
func (t *tracker) report(ctx context.Context, progress admit.Progress) (cancelled bool) {
	if sandboxes := t.known(); len(sandboxes) > 0 {
		progress.Batch, progress.Sandbox = t.batch, sandboxes[0].Name
		cancelled, _ = t.backend.ReportBatch(ctx, progress)
	}
	return cancelled
}
