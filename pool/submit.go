package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/jobs"
)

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
// for it. Jobs of one session or invocation run in the order submitted. Ending
// the context cancels the job.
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
	awaitSlot, leaveLine := p.takePlace(&r.job)
	go func() {
		defer leave()
		defer leaveLine()
		defer close(ticket.freed)
		err := awaitSlot(ctx)
		r.result.Timing.QueueMS = milliseconds(time.Since(r.enqueued))
		if err == nil {
			defer p.slots.release()
			defer r.release()
			err = r.execute(ctx)
		}
		if err != nil {
			r.fail(ctx, err)
		}
		ticket.result = r.result
		close(ticket.done)
	}()
	return ticket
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
	if err := r.plan(); err != nil {
		return caller, nil, err
	}
	ctx, leavePool, err := p.enter(caller)
	if err != nil {
		return caller, nil, err
	}
	ctx, cancel := context.WithDeadlineCause(ctx, r.enqueued.Add(r.job.TimeoutSeconds.Duration()), errTimeUp)
	return ctx, func() { cancel(); leavePool() }, nil
}

// takePlace puts a job in line for a slot or, so that it holds none meanwhile,
// behind the latest job of its scope.
func (p *Pool) takePlace(job *jobs.Job) (awaitSlot func(context.Context) error, leave func()) {
	if !job.Scope.Retained() {
		return p.slots.ask(job.Priority), func() {}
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
		return p.slots.ask(job.Priority), leave
	}
	return func(ctx context.Context) error {
		select {
		case <-ahead:
			return p.slots.ask(job.Priority)(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}, leave
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
