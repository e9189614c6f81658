package batch

import (
	"context"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Bounds on what a runner holds. It always has room for one job.
const (
	// maxJobBytes bounds the jobs that have no result yet.
	maxJobBytes = 128 * limits.MiB
	// maxResultBytes bounds the results that wait for an earlier one. Since
	// every entry counts for at least entryBytes, it bounds their number too.
	maxResultBytes = 24 * limits.MiB
	entryBytes     = 1536
	// maxReady bounds the read-ahead past blocked jobs, in search of one for an idle sandbox.
	maxReady = 1024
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
	// turn is its place in the window, while it is in flight.
	turn  *admit.Turn
	quota quotaWait
	// image is nil unless the job names one.
	image *comingImage

	done   bool
	result *jobs.Result
	// earlier is the line that an earlier run wrote for it.
	earlier *verdict
}

// runner reads items, has them run, and writes their results in order. All
// of it belongs to one goroutine; each job in flight has another.
type runner[T any] struct {
	batch   *Batch[T]
	results *Results
	planner *planner
	tracker *tracker
	abort   context.CancelCauseFunc
	summary Summary
	images  imagePuller

	// unwritten has the entries whose line is not yet written, in input order. ready has those that
	// wait for a slot, and blocked the sandboxes that have none free.
	unwritten, ready []*entry[T]
	blocked          []*admit.Sandbox
	// unopened sessions wait for room; idle ones are open with no step to run, the longest idle first.
	sessions       map[string]*session[T]
	unopened, idle []*session[T]
	marks          Marks
	// unfinished is nil until a resumed batch meets a session.
	unfinished map[digest]bool

	finished chan *entry[T]
	// closed receives each of the sessions that are closing.
	closed                chan *session[T]
	closing               int
	admitted, undone      int
	inputEnded            bool
	jobBytes, resultBytes limits.Bytes
	writeFailed           bool
}

func newRunner[T any](batch *Batch[T], results *Results, planner *planner, abort context.CancelCauseFunc) *runner[T] {
	r := &runner[T]{
		batch: batch, results: results, planner: planner, tracker: planner.tracker, abort: abort,
		summary: Summary{started: time.Now()},
		images: imagePuller{
			backend: batch.Backend, pulled: make(chan struct{}, 1), known: map[imageKey]*comingImage{},
		},
		sessions: map[string]*session[T]{}, marks: localMarks{},
		finished: make(chan *entry[T]), closed: make(chan *session[T]),
	}
	if batch.Keeper != nil {
		r.marks = batch.Keeper
	}
	return r
}

// run returns the input's error, if any. Other errors abort the context.
func (r *runner[T]) run(ctx context.Context) (inputErr error) {
	input, interrupted, heard := fetch(ctx, r.batch.Items), ctx.Done(), time.Now()
	defer r.images.running.Wait()
	defer r.leaveSessions(ctx)
	pulls, stopPulls := context.WithCancel(ctx)
	defer stopPulls()
	for {
		if ctx.Err() != nil {
			input, interrupted = nil, nil
		}
		r.inputEnded = input == nil
		changed := r.tracker.window.Changed()
		r.launch(ctx, r.inputEnded || !r.batch.Rereadable && time.Since(heard) > inputStall)
		r.images.pullAhead(pulls)
		r.write()
		if input == nil && r.undone == 0 {
			return inputErr
		}
		offered := input
		if !r.wantsInput() {
			offered, heard = nil, time.Now()
		}
		select {
		case next, more := <-offered:
			heard = time.Now()
			if !more || next.err != nil {
				input, inputErr = nil, next.err
			} else if err := r.add(ctx, &next.item); err != nil {
				r.abort(err)
			}
		case e := <-r.finished:
			r.handleResult(ctx, e)
		case s := <-r.closed:
			r.noteClosed(s)
		case <-changed:
		case <-r.images.pulled:
		case <-interrupted:
		}
	}
}

// wantsInput reports whether reading on may find work for a free slot, or an image to pull ahead.
func (r *runner[T]) wantsInput() bool {
	if r.full() || len(r.ready) >= maxReady {
		return false
	}
	return len(r.ready) == 0 || r.images.wantsMore() || r.tracker.window.IdleElsewhere(r.blocked)
}

func (r *runner[T]) full() bool {
	return r.jobBytes >= maxJobBytes || r.resultBytes >= maxResultBytes
}

func (r *runner[T]) add(ctx context.Context, item *Item[T]) error {
	planned, err := r.planner.plan(ctx, item.Job, item.Basis, item.Err)
	if err != nil {
		return err
	}
	e := &entry[T]{
		plan: planned, value: item.Value, id: item.Job.ID, number: r.admitted, line: item.Line,
		jobBytes: jobSize(&item.Job), resultBytes: entryBytes + limits.Bytes(len(item.Basis)),
	}
	e.tries.MaxRetries = r.batch.SystemRetries
	if e.rejection == nil && !e.repeat {
		if err := r.findEarlier(ctx, e); err != nil {
			return err
		}
	}
	r.admitted++
	r.undone++
	r.tracker.progress.admitted.Add(1)
	if r.batch.Keeper == nil {
		r.unwritten = append(r.unwritten, e)
	}
	r.jobBytes += e.jobBytes
	r.resultBytes += e.resultBytes

	switch {
	case e.rejection != nil:
		r.complete(ctx, e, new(jobs.Reject(&e.job, e.rejection)))
	case e.repeat || e.earlier != nil:
		r.complete(ctx, e, nil)
	case e.session != "":
		e.image = r.images.add(&e.plan)
		r.addStep(ctx, e)
	default:
		e.image, r.ready = r.images.add(&e.plan), append(r.ready, e)
	}
	return nil
}

// launch submits the ready jobs that the fleet has room for, and completes those that must not run.
// quiet means that the input has ended or stalled.
func (r *runner[T]) launch(ctx context.Context, quiet bool) {
	defer r.leaveLines()
	r.blocked = r.blocked[:0]
	for i := 0; ; {
		r.openSessions(ctx, quiet || r.full())
		if i == len(r.ready) {
			return
		}
		e := r.ready[i]
		if unrun := r.mustNotRun(ctx, e); unrun != nil {
			r.ready = slices.Delete(r.ready, i, i+1)
			r.finishJob(ctx, e, unrun)
			i, r.blocked = 0, r.blocked[:0] // its session's next step is now the first
			continue
		}
		if r.images.holdsBack(e.image) || e.sandbox.Competes(r.blocked) {
			i++
			continue
		}
		if !r.enter(e) {
			i, r.blocked = i+1, append(r.blocked, e.sandbox.Sandbox)
			continue
		}
		r.ready = slices.Delete(r.ready, i, i+1)
		r.images.submitted(e.image)
		go func() {
			e.result = new(r.execute(ctx, e))
			r.finished <- e
		}()
	}
}

func (r *runner[T]) mustNotRun(ctx context.Context, e *entry[T]) *jobs.Result {
	if ctx.Err() != nil {
		return new(jobs.Unrun(&e.job, jobs.Cancelled, stoppedEarly))
	}
	if s := r.sessions[e.session]; s != nil && s.broken {
		return unrunStep(e)
	}
	return nil
}

func (r *runner[T]) handleResult(ctx context.Context, e *entry[T]) {
	if r.awaitsQuota(ctx, e) {
		return
	}
	e.turn.Observe(e.result)
	e.turn.End()
	if ctx.Err() == nil && e.tries.Again(e.turn, e.result) {
		r.ready = slices.Insert(r.ready, 0, e)
		return
	}
	if s := r.sessions[e.session]; s != nil {
		r.judgeStep(ctx, s, e)
	}
	r.finishJob(ctx, e, e.result)
}

// finishJob completes a job, and readies the next step of its session.
func (r *runner[T]) finishJob(ctx context.Context, e *entry[T], result *jobs.Result) {
	r.complete(ctx, e, result)
	if s := r.sessions[e.session]; s != nil {
		r.passTurn(s)
	}
}

func (r *runner[T]) complete(ctx context.Context, e *entry[T], result *jobs.Result) {
	e.done, e.result, e.job = true, result, jobs.Job{}
	r.undone--
	r.images.done(e.image)
	r.jobBytes -= e.jobBytes
	r.tracker.progress.advance()
	if result == nil {
		return
	}
	label(result, e.id, e.line)
	result.Attempt += e.tries.Retries
	if r.batch.Keeper == nil {
		size := resultSize(result)
		e.resultBytes += size
		r.resultBytes += size
		return
	}
	r.resultBytes -= e.resultBytes
	if ctx.Err() == nil {
		r.summary.Add(result)
		r.batch.Keeper.Keep(ctx, e.value, result)
	}
}
