package batch

import (
	"context"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/fleet"
)

// quotaPause is how long a job waits after its tenant's max_sessions has refused it.
const quotaPause = 250 * time.Millisecond

// quotaWait is how far such a job has got with its wait.
type quotaWait int

const (
	notRefused quotaWait = iota
	refused
	pausing
)

// awaitsQuota reports whether a job has come back without running, since its tenant may have no more sessions. It
// then waits outside the window, so that the open sessions can finish, and one that has finished makes room.
func (r *runner[T]) awaitsQuota(ctx context.Context, e *entry[T]) bool {
	switch e.quota {
	case refused:
		e.turn.End()
		oldest := slices.IndexFunc(r.idle, func(s *session[T]) bool { return s.ours })
		if oldest >= 0 && r.closing == 0 && (r.inputEnded || r.full()) {
			r.closeIdle(ctx, oldest)
		}
		e.quota = pausing
		go func() {
			fleet.Sleep(ctx, quotaPause)
			r.finished <- e
		}()
	case pausing:
		e.quota, r.ready = notRefused, append(r.ready, e)
	default:
		return false
	}
	return true
}
