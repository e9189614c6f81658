// Package detached has a worker run the window of detached batches. All that a
// batch needs is in Redis, so when its driver dies another worker takes over.
package detached

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
)

// Drive looks for batches each time that it is nudged. When the context ends it
// leaves them to the other workers; their jobs in the queue go on.
func Drive(ctx context.Context, st *store.Store, member *store.Member, submitter *producer.Producer, nudge <-chan struct{}) {
	queue := &service.Queue{Producer: submitter, Store: st}
	var running sync.Map
	var drivers sync.WaitGroup
	var shares slotShares
	for ctx.Err() == nil {
		drives, _ := member.Drives(ctx) // each heartbeat brings another nudge
		for _, drive := range drives {
			if _, already := running.LoadOrStore(drive.Ref, true); already {
				continue
			}
			drivers.Go(func() {
				defer running.Delete(drive.Ref)
				shared := shares.join(drive.Tenant)
				defer shares.leave(drive.Tenant)
				err := run(ctx, queue, drive, shared)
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
