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
	// mostReady bounds the read-ahead past blocked jobs, in search of one for an idle sandbox.
	mostReady = 1024
	// inputStall is how long a stream may be silent before idle sessions can be closed to make room.
	inputStall = 2 * time.Second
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
	// evictKey is the scope key of an idle session to close first, to make room for this job's.
	evictKey string
	// ahead is true if the job was submitted with no slot free for it.
	ahead bool
	// image is nil unless the job names one.
	image *comingImage
	// requeues counts resubmissions after timing out in the queue, and retries those after a system fault.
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
	images  imagePuller

	// unwritten has the entries whose line is not yet written, in input order. ready has those that
	// wait for a slot, and blocked the sandboxes that have none free.
	unwritten, ready []*entry[T]
	blocked          []*sandboxState
	// unopened sessions wait for room; idle ones are open with no step to run, the longest idle first.
	sessions       map[string]*session[T]
	unopened, idle []*session[T]
	marks          Marks
	localMarks     localMarks
	// unfinished is nil until a resumed batch meets a session.
	unfinished *table[digest]

	finished              chan *entry[T]
	admitted, undone      int
	inputEnded            bool
	jobBytes, resultBytes limits.Bytes
	writeFailed           bool
}

func newWindow[T any](batch *Batch[T], results *Results, planner *planner, abort context.CancelCauseFunc) *window[T] {
	w := &window[T]{
		batch: batch, results: results, planner: planner, abort: abort,
		summary:  Summary{started: time.Now()},
		images:   imagePuller{fleet: planner.fleet, known: map[imageKey]*comingImage{}},
		sessions: map[string]*session[T]{}, finished: make(chan *entry[T]),
	}
	if w.marks = batch.Keeper; batch.Keeper == nil {
		w.marks = &w.localMarks
	}
	return w
}

func (w *window[T]) close() {
	w.planner.close()
	w.localMarks.close()
	if w.unfinished != nil {
		w.unfinished.close()
	}
}

// run returns the input's error, if any. Other errors abort the context.
func (w *window[T]) run(ctx context.Context) (inputErr error) {
	input, interrupted, heard := fetch(ctx, w.batch.Items), ctx.Done(), time.Now()
	defer w.images.running.Wait()
	pulls, stopPulls := context.WithCancel(ctx)
	defer stopPulls()
	for {
		if ctx.Err() != nil {
			input, interrupted = nil, nil
		}
		w.inputEnded = input == nil
		w.launch(ctx, w.inputEnded || !w.batch.Rereadable && time.Since(heard) > inputStall)
		w.images.pullAhead(pulls)
		if w.write(); input == nil && w.undone == 0 {
			return inputErr
		}
		offered := input
		if w.full() || len(w.ready) >= mostReady || len(w.ready) > 0 && !w.images.wantsMore() && !w.planner.fleet.idleElsewhere(w.blocked) {
			offered, heard = nil, time.Now()
		}
		select {
		case next, more := <-offered:
			if heard = time.Now(); !more || next.err != nil {
				input, inputErr = nil, next.err
			} else if err := w.admit(ctx, &next.item); err != nil {
				w.abort(err)
			}
		case e := <-w.finished:
			w.handleResult(ctx, e)
		case <-w.planner.fleet.refreshed:
		case <-interrupted:
		}
	}
}

func (w *window[T]) full() bool {
	return w.jobBytes >= mostJobBytes || w.resultBytes >= mostResultBytes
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
		if err := w.findEarlier(ctx, e); err != nil {
			return err
		}
	}
	w.admitted++
	w.undone++
	w.planner.fleet.progress.admitted.Add(1)
	if w.batch.Keeper == nil {
		w.unwritten = append(w.unwritten, e)
	}
	w.jobBytes += e.jobBytes
	w.resultBytes += e.resultBytes

	switch {
	case e.rejection != nil:
		w.complete(ctx, e, new(jobs.Reject(&e.job, e.rejection)))
	case e.repeat || e.earlier != nil:
		w.complete(ctx, e, nil)
	case e.session != "":
		e.image = w.images.add(&e.plan)
		w.addStep(ctx, e)
	default:
		e.image, w.ready = w.images.add(&e.plan), append(w.ready, e)
	}
	return nil
}

// launch submits the ready jobs that the fleet has room for, and completes those that must not run.
// quiet means that the input has ended or stalled.
func (w *window[T]) launch(ctx context.Context, quiet bool) {
	w.blocked = w.blocked[:0]
	for i := 0; ; {
		if w.openSessions(ctx, quiet || w.full()); i == len(w.ready) {
			return
		}
		e := w.ready[i]
		if unrun := w.mustNotRun(ctx, e); unrun != nil {
			w.ready = slices.Delete(w.ready, i, i+1)
			w.finishJob(ctx, e, unrun)
			i, w.blocked = 0, w.blocked[:0] // its session's next step is now the first
			continue
		}
		if w.images.holdsBack(e.image) || w.planner.fleet.competes(e.sandbox.name, w.blocked) {
			i++
			continue
		}
		room, ahead := w.room(e)
		if !room {
			i, w.blocked = i+1, append(w.blocked, e.sandbox)
			continue
		}
		w.ready = slices.Delete(w.ready, i, i+1)
		// After a takeover, the previous driver may already have submitted this try ahead of a slot.
		e.ahead = ahead || w.batch.TakenOver
		e.sandbox.inFlight++
		w.images.submitted(e.image)
		go func() {
			e.result = new(w.execute(ctx, e))
			w.finished <- e
		}()
	}
}

func (w *window[T]) mustNotRun(ctx context.Context, e *entry[T]) *jobs.Result {
	if ctx.Err() != nil {
		return new(jobs.Unrun(&e.job, jobs.Cancelled, stoppedEarly))
	}
	if s := w.sessions[e.session]; s != nil && s.broken {
		return unrunStep(e)
	}
	return nil
}

func (w *window[T]) handleResult(ctx context.Context, e *entry[T]) {
	e.sandbox.inFlight--
	e.sandbox.observe(e.result)
	switch {
	case ctx.Err() == nil && e.timedOutWaiting():
		e.requeues++
	case ctx.Err() == nil && e.retryable() && e.retries < w.batch.SystemRetries:
		e.retries++
	default:
		if s := w.sessions[e.session]; s != nil {
			w.judgeStep(ctx, s, e.result)
		}
		w.finishJob(ctx, e, e.result)
		return
	}
	w.ready = slices.Insert(w.ready, 0, e)
}

// finishJob completes a job, and readies the next step of its session.
func (w *window[T]) finishJob(ctx context.Context, e *entry[T], result *jobs.Result) {
	w.complete(ctx, e, result)
	if s := w.sessions[e.session]; s != nil {
		w.passTurn(s)
	}
}

func (w *window[T]) complete(ctx context.Context, e *entry[T], result *jobs.Result) {
	e.done, e.result, e.job = true, result, jobs.Job{}
	w.undone--
	w.images.done(e.image)
	w.jobBytes -= e.jobBytes
	w.planner.fleet.progress.advance()
	if result == nil {
		return
	}
	label(result, e.id, e.line)
	result.Attempt += e.retries
	if w.batch.Keeper == nil {
		size := resultSize(result)
		e.resultBytes += size
		w.resultBytes += size
		return
	}
	if w.resultBytes -= e.resultBytes; ctx.Err() == nil {
		w.summary.Add(result)
		w.batch.Keeper.Keep(ctx, e.value, result)
	}
}
