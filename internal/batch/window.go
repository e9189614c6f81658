package batch

import (
	"context"
	"slices"
	"time"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Bounds on what a window holds. It always has room for one job.
const (
	// mostJobBytes bounds the jobs that have no result yet.
	mostJobBytes = 128 * limits.MiB
	// mostResultBytes bounds the results that wait for an earlier one. Since
	// every entry counts for at least entryBytes, it bounds their number too.
	mostResultBytes = 24 * limits.MiB
	entryBytes      = 1536
)

// entry is an item between its admission and its line of results.
type entry[T any] struct {
	plan
	value        T
	id           string
	number, line int
	// jobBytes is held until the entry is done, and resultBytes until it is written.
	jobBytes, resultBytes limits.Bytes

	// closeFirst removes what an earlier run left of the job's session.
	closeFirst bool
	// ahead is true if the job was submitted with no slot free for it.
	ahead bool
	// requeues and retries count why the job was submitted again.
	requeues, retries int

	done   bool
	result *jobs.Result
	// earlier is the line that an earlier run wrote for it.
	earlier *span
}

// window admits items, has them run, and writes their results in order. All
// of it belongs to one goroutine; each job in flight has another.
type window[T any] struct {
	batch   *Batch[T]
	results *Results
	planner *planner
	abort   context.CancelCauseFunc
	summary Summary

	// unwritten is in input order; ready waits for slots; sessions has, for each
	// session with a job under way, the jobs that wait for that one.
	unwritten, ready []*entry[T]
	sessions         map[string][]*entry[T]
	// unfinished is nil until a resumed batch meets a session.
	unfinished *table[digest]

	finished              chan *entry[T]
	admitted              int
	jobBytes, resultBytes limits.Bytes
	writeFailed           bool
}

func newWindow[T any](batch *Batch[T], results *Results, planner *planner, abort context.CancelCauseFunc) *window[T] {
	return &window[T]{
		batch: batch, results: results, planner: planner, abort: abort,
		summary:  Summary{started: time.Now()},
		sessions: map[string][]*entry[T]{}, finished: make(chan *entry[T]),
	}
}

func (w *window[T]) close() {
	w.planner.close()
	if w.unfinished != nil {
		w.unfinished.close()
	}
}

// run returns the input's error, if any. Other errors abort the context.
func (w *window[T]) run(ctx context.Context) (inputErr error) {
	input, interrupted := fetch(ctx, w.batch.Items), ctx.Done()
	for {
		if ctx.Err() != nil {
			input, interrupted = nil, nil
		}
		w.launch(ctx)
		w.write()
		if input == nil && len(w.unwritten) == 0 {
			return inputErr
		}
		offered := input
		if len(w.ready) > 0 || w.jobBytes >= mostJobBytes || w.resultBytes >= mostResultBytes {
			offered = nil
		}
		select {
		case next, more := <-offered:
			if !more || next.err != nil {
				input, inputErr = nil, next.err
			} else if err := w.admit(ctx, &next.item); err != nil {
				w.abort(err)
			}
		case e := <-w.finished:
			w.land(ctx, e)
		case <-w.planner.fleet.refreshed:
		case <-interrupted:
		}
	}
}

func (w *window[T]) admit(ctx context.Context, item *Item[T]) error {
	planned, err := w.planner.plan(ctx, item.Job, item.Basis, item.Err)
	if err != nil {
		return err
	}
	e := &entry[T]{
		plan: planned, value: item.Value, id: item.Job.ID, number: w.admitted, line: item.Line,
		jobBytes: jobSize(&item.Job), resultBytes: entryBytes + limits.Bytes(len(item.Basis)),
	}
	if e.rejection == nil && !e.repeat {
		if err := w.recall(ctx, e); err != nil {
			return err
		}
	}
	w.admitted++
	w.planner.fleet.progress.admitted.Add(1)
	w.unwritten = append(w.unwritten, e)
	w.jobBytes += e.jobBytes
	w.resultBytes += e.resultBytes

	waiting, busy := w.sessions[e.session]
	switch {
	case e.rejection != nil:
		w.complete(e, new(jobs.Reject(&e.job, e.rejection)))
	case e.repeat || e.earlier != nil:
		w.complete(e, nil)
	case busy: // its clock must not start before its turn
		w.sessions[e.session] = append(waiting, e)
	default:
		if e.session != "" {
			w.sessions[e.session] = nil
		}
		w.ready = append(w.ready, e)
	}
	return nil
}

// launch submits the jobs that the fleet has room for or, once the context has
// ended, gives them their results.
func (w *window[T]) launch(ctx context.Context) {
	for len(w.ready) > 0 {
		e := w.ready[0]
		room, ahead := w.room(e)
		if !room && ctx.Err() == nil {
			return
		}
		w.ready = slices.Delete(w.ready, 0, 1)
		if ctx.Err() != nil {
			w.leave(e, new(jobs.Unrun(&e.job, jobs.Cancelled, stoppedEarly)))
			continue
		}
		e.ahead = ahead
		e.lane.inFlight++
		go func() {
			e.result = new(w.execute(ctx, e))
			w.finished <- e
		}()
	}
}

func (w *window[T]) land(ctx context.Context, e *entry[T]) {
	e.lane.inFlight--
	e.lane.quick = e.result.Status.IsVerdict() && e.result.Timing.RunMS < quickMS
	switch {
	case ctx.Err() == nil && e.crowdedOut():
		e.requeues++
	case ctx.Err() == nil && e.failedByUs() && e.retries < w.batch.SystemRetries:
		e.retries++
	default:
		w.leave(e, e.result)
		return
	}
	w.ready = slices.Insert(w.ready, 0, e)
}

// leave completes a job that had its turn, and passes the turn on in its session.
func (w *window[T]) leave(e *entry[T], result *jobs.Result) {
	w.complete(e, result)
	if waiting := w.sessions[e.session]; len(waiting) > 0 {
		// Ahead of other work, so that the session is not evicted for being idle.
		w.ready = slices.Insert(w.ready, 0, waiting[0])
		waiting[0], w.sessions[e.session] = nil, waiting[1:]
	} else {
		delete(w.sessions, e.session)
	}
}

func (w *window[T]) complete(e *entry[T], result *jobs.Result) {
	e.done, e.result, e.job = true, result, jobs.Job{}
	w.jobBytes -= e.jobBytes
	w.planner.fleet.progress.advance()
	if result != nil {
		label(result, e.id, e.line)
		result.Attempt += e.retries
		size := resultSize(result)
		e.resultBytes += size
		w.resultBytes += size
	}
}
