package pool

import (
	"context"

	"github.com/sandq/sandq/internal/turns"
)

// imageError marks an error from waiting for, or pulling, the job's image.
type imageError struct{ error }

func (e imageError) Unwrap() error { return e.error }

// askWithImage queues for a slot only once the engine has the job's image or snapshot, so that no slot
// is held during a pull or a fetch.
func (p *Pool) askWithImage(r *run) slotWait {
	if r.job.Image == "" && r.snapshotID() == "" {
		return p.askForSlot(&r.job)
	}
	return func(ctx context.Context) (*turns.Turn, error) {
		waiting := r.options.OnPull
		if waiting == nil {
			waiting = func() func() { return func() {} }
		}
		err := r.fetchSnapshot(ctx, waiting)
		if err == nil && r.job.Image != "" {
			r.releaseImage, err = r.useImage(ctx, waiting)
		}
		if err != nil {
			return nil, imageError{err}
		}
		return p.askForSlot(&r.job)(ctx)
	}
}

func (r *run) dropImage() {
	if r.releaseImage != nil {
		r.releaseImage()
	}
}
