package batch

import (
	"cmp"
	"context"
)

// findEarlier finds the line that an earlier run wrote for the entry, if it may be
// kept. A session is kept whole or not at all, since a job that has to run needs the
// state that those before it left.
func (w *window[T]) findEarlier(ctx context.Context, e *entry[T]) error {
	if !w.results.resumable() {
		return nil
	}
	place, found, err := w.results.earlier.find(&e.plan)
	if !found || err != nil {
		return err
	}
	if e.session != "" {
		if again, err := w.mustRunAgain(ctx, e.session); again || err != nil {
			// Its container may have outlived the earlier run. A job that
			// requires state builds on something from before the batch.
			e.closeFirst = e.opens && !e.job.RequireState
			return err
		}
	}
	e.earlier = &place
	return nil
}

func (w *window[T]) mustRunAgain(ctx context.Context, session string) (bool, error) {
	if !w.batch.Rereadable {
		return true, nil
	}
	if w.unfinished == nil {
		w.unfinished = new(table[digest])
		if err := w.findUnfinished(ctx); err != nil {
			return true, err
		}
	}
	_, found, err := w.unfinished.get(digestOf(session))
	return found, err
}

// findUnfinished reads the whole input, to learn which sessions have a job
// with no verdict.
func (w *window[T]) findUnfinished(ctx context.Context) error {
	scout := newPlanner(w.planner.key, w.planner.fleet, true)
	defer scout.close()
	for item, err := range w.batch.Items {
		if err != nil {
			break // the run itself will get there, and report it
		}
		planned, err := scout.plan(ctx, item.Job, item.Basis, item.Err)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if planned.session == "" || planned.rejection != nil || planned.repeat {
			continue
		}
		_, found, err := w.results.earlier.find(&planned)
		if err == nil && !found {
			err = w.unfinished.put(digestOf(planned.session), digest{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
