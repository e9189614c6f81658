package pool

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

var errPanic = errors.New("sandq failed while running the job; the worker's log has the cause")

// Ticket follows a submitted job.
type Ticket struct {
	result      jobs.Result
	done, freed chan struct{}
}

// Done is closed when the result is ready.
func (t *Ticket) Done() <-chan struct{} { return t.done }

// Result waits for the job's result.
func (t *Ticket) Result() jobs.Result {
	<-t.done
	return t.result
}

// Freed is closed when the job holds no slot any more: its container is clean
// or gone. That may be well after Done.
func (t *Ticket) Freed() <-chan struct{} { return t.freed }

// Submit starts a job's clock and gives it its place in line, without waiting
// for it. Tenants take turns, and priority orders each one's jobs. Jobs of one
// session or invocation run in the order submitted. Ending the context cancels the job.
func (p *Pool) Submit(ctx context.Context, job jobs.Job, options Options) *Ticket {
	if job.ID == "" {
		job.ID = uuid.NewString()
	}
	job.Sandbox = cmp.Or(job.Sandbox, jobs.DefaultSandbox)
	ticket := &Ticket{done: make(chan struct{}), freed: make(chan struct{})}
	r := &run{job: job, options: options, result: jobs.Unrun(&job, jobs.Error, "")}
	r.result.Sandbox.Worker = p.config.Host.Worker

	ctx, leave, err := p.admit(ctx, r)
	if err != nil {
		r.fail(ctx, err)
		ticket.result = r.result
		close(ticket.done)
		close(ticket.freed)
		return ticket
	}
	awaitSlot, leaveLine := p.takePlace(r)
	go func() {
		defer leave()
		defer leaveLine()
		defer r.dropImage()
		defer close(ticket.freed)
		slot, err := p.inSlot(ctx, r, awaitSlot)
		for r.lacksRoom(err) {
			slot.End()
			if slot, err = nil, r.awaitRoom(ctx); err == nil {
				slot, err = p.inSlot(ctx, r, p.askForSlot(&r.job))
			}
		}
		if slot != nil {
			defer slot.End()
			defer r.release()
		}
		if err != nil {
			r.fail(ctx, err)
		}
		ticket.result = r.result
		close(ticket.done)
	}()
	return ticket
}

// inSlot executes the job once it has a slot. That is nil if it got none; the caller ends it.
func (p *Pool) inSlot(ctx context.Context, r *run, awaitSlot slotWait) (*turns.Turn, error) {
	slot, err := awaitSlot(ctx)
	r.result.Timing.QueueMS = milliseconds(time.Since(r.enqueued))
	if err != nil {
		return nil, err
	}
	return slot, p.contain(r, func() error { return r.execute(ctx) })
}

// admit resolves the job against its sandbox and sets its deadline.
func (p *Pool) admit(caller context.Context, r *run) (_ context.Context, leave func(), err error) {
	if r.site, err = p.open(caller, r.job.Sandbox); err != nil {
		return caller, nil, err
	}
	r.enqueued = time.Now().Add(-r.options.Waited)
	if r.job, err = r.site.policy.Resolve(r.job); err != nil {
		return caller, nil, err
	}
	r.scopeKey = r.job.ScopeKey()
	r.options.OnOutput = capLive(r.options.OnOutput, r.job.MaxOutputBytes)
	if err := p.contain(r, r.plan); err != nil {
		return caller, nil, err
	}
	ctx, leavePool, err := p.enter(caller)
	if err != nil {
		return caller, nil, err
	}
	ctx, cancel := context.WithDeadlineCause(ctx, r.enqueued.Add(r.job.TimeoutSeconds.Duration()), errTimeUp)
	return ctx, func() { cancel(); leavePool() }, nil
}

// contain turns a panic into the job's error, so that it costs no other job.
func (p *Pool) contain(r *run, work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			p.config.Logger.Error("a job caused a panic", "job", r.job.ID, "panic", cause, "stack", string(debug.Stack()))
			if r.lease != nil { // nothing is known of what it holds
				r.reusable, r.result.StateLost = false, r.job.Scope.Retained()
			}
			r.result.Passed, err = nil, errPanic
		}
	}()
	return work()
}

// capLive passes on the first so many bytes, however many programs write them.
func capLive(onOutput func(jobs.Chunk), limit limits.Bytes) func(jobs.Chunk) {
	if onOutput == nil {
		return nil
	}
	var written atomic.Int64
	return func(chunk jobs.Chunk) {
		size := int64(len(chunk.Data))
		if room := int64(limit) - (written.Add(size) - size); room > 0 {
			chunk.Data = chunk.Data[:min(size, room)]
			onOutput(chunk)
		}
	}
}

// slotWait waits for a slot, whose turn the caller must end.
type slotWait func(context.Context) (*turns.Turn, error)

// askForSlot takes a place in the tenant's line at once.
func (p *Pool) askForSlot(job *jobs.Job) slotWait {
	turn := p.slots.Ask(job.Tenant, slices.Index(jobs.Priorities(), job.Priority))
	return func(ctx context.Context) (*turns.Turn, error) {
		err := turn.Wait(ctx)
		if err != nil {
			turn.End()
		}
		return turn, err
	}
}

// takePlace puts a job in line for a slot or, so that it holds none meanwhile,
// behind the latest job of its scope.
func (p *Pool) takePlace(r *run) (awaitSlot slotWait, leave func()) {
	job := &r.job
	if !job.Scope.Retained() {
		return p.askWithImage(r), func() {}
	}
	key, left := job.ScopeKey(), make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	ahead := p.lastInScope[key]
	p.lastInScope[key] = left

	leave = func() {
		if ahead != nil {
			<-ahead // a job that gave up must not let the next one overtake
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.lastInScope[key] == left {
			delete(p.lastInScope, key)
		}
		close(left)
	}
	if ahead == nil {
		return p.askWithImage(r), leave
	}
	return func(ctx context.Context) (*turns.Turn, error) {
		select {
		case <-ahead:
			return p.askWithImage(r)(ctx)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}, leave
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
