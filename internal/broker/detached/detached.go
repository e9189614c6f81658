// Package detached has a worker run detached batches. All that a
// batch needs is in Redis, so when its driver dies another worker takes over.
package detached

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
)

// Drive looks for batches each time that it is nudged. When the context ends it
// leaves them to the other workers; their jobs in the queue go on.
func Drive(
	ctx context.Context, st *store.Store, member *store.Member, submitter *producer.Producer, nudge <-chan struct{},
) {
	var running sync.Map
	var drivers sync.WaitGroup
	windows := tenantWindows{backend: producer.Backend{Producer: submitter}, byTenant: map[string]*sharedWindow{}}
	for ctx.Err() == nil {
		drives, _ := member.Drives(ctx) // each heartbeat brings another nudge
		for _, drive := range drives {
			if _, already := running.LoadOrStore(drive.Ref, true); already {
				continue
			}
			drivers.Go(func() {
				defer running.Delete(drive.Ref)
				window, leave := windows.join(drive.Tenant)
				defer leave()
				window.LimitSessions(drive.MaxSessions)
				err := run(ctx, &driver{Backend: windows.backend, store: st, drive: drive}, window)
				if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrDismissed) {
					st.Logger().Warn("a detached batch stopped, and will go on", "batch", drive.ID, "error", err)
				}
			})
		}
		select {
		case <-nudge:
		case <-ctx.Done():
		}
	}
	drivers.Wait()
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = member.EndDrives(brief) // or else the worker's leaving does it
}

// tenantWindows gives the batches of a tenant one window. With one each, every batch would submit enough jobs to fill
// the slots, and the excess would use up its timeouts in the queue.
type tenantWindows struct {
	backend  producer.Backend
	mu       sync.Mutex
	byTenant map[string]*sharedWindow
}

type sharedWindow struct {
	*admit.Window
	batches int
}

func (t *tenantWindows) join(tenant string) (_ *admit.Window, leave func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	shared := t.byTenant[tenant]
	if shared == nil {
		shared = &sharedWindow{Window: batch.NewWindow(t.backend)}
		t.byTenant[tenant] = shared
	}
	shared.batches++
	return shared.Window, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		shared.batches--
		if shared.batches == 0 {
			delete(t.byTenant, tenant)
		}
	}
}
