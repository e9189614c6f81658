package pool

import (
	"context"

	"github.com/sandq/sandq/internal/turns"
)

// imageError is why a job did not get its image.
type imageError struct{ error }

func (e imageError) Unwrap() error { return e.error }

// askWithImage asks for a slot only once the engine has the job's image, so that a pull holds none.
func (p *Pool) askWithImage(r *run) slotWait {
	if r.job.Image == "" {
		return p.askForSlot(&r.job)
	}
	return func(ctx context.Context) (*turns.Turn, error) {
		waiting := r.options.OnPull
		if waiting == nil {
			waiting = func() func() { return func() {} }
		}
		var err error
		if r.releaseImage, err = r.site.sandbox.UseImage(ctx, r.job.Image, waiting); err != nil {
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
