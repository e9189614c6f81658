package producer

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// Options adjust a submission.
type Options struct {
	// OnOutput receives live output, from one goroutine for each job, before Wait returns.
	OnOutput func(jobs.Chunk)
	// Live has output stored as it comes, for [Ticket.Follow]. OnOutput implies it.
	Live bool
	// MaxInFlight refuses a job, with [fleet.ErrTenantLimit], while its tenant
	// has so many unfinished ones. Zero is no limit.
	MaxInFlight int
	// Sessions bounds those that the jobs start.
	Sessions store.SessionLimit
	// Attended cancels a job that waits to start a session, if this producer is killed meanwhile.
	Attended bool
}

// Submit starts the job's clock. A job that is invalid, or asks for more than
// the running workers grant, is not stored: its ticket has a rejected result at
// once. While Redis is away, Submit waits for as long as the context lasts.
func (p *Producer) Submit(ctx context.Context, job jobs.Job, options Options) (*Ticket, error) {
	tickets, err := p.SubmitAll(ctx, []jobs.Job{job}, options)
	if err != nil {
		return nil, err
	}
	return tickets[0], nil
}

// SubmitAll submits jobs in order, hundreds to a round trip. With an error, it returns the tickets
// of the jobs before the one that failed.
func (p *Producer) SubmitAll(ctx context.Context, list []jobs.Job, options Options) ([]*Ticket, error) {
	if p.life.Err() != nil {
		return nil, ErrClosed
	}
	tickets := make([]*Ticket, 0, len(list))
	var unsent []*Ticket
	var entries []*store.Entry
	var places []int
	for i := range list {
		ticket, err := p.prepare(ctx, list[i], options)
		if err != nil {
			return nil, err
		}
		tickets = append(tickets, ticket)
		if ticket.entry != nil {
			unsent, entries, places = append(unsent, ticket), append(entries, ticket.entry), append(places, i)
		}
	}
	// Register before sending, since a result can arrive before the receipt.
	if err := p.register(unsent...); err != nil {
		return nil, err
	}
	sent, err := p.send(ctx, unsent, entries, 0)
	for _, ticket := range unsent[sent:] {
		ticket.Drop()
	}
	if err != nil {
		tickets = tickets[:places[sent]]
	}
	return tickets, err
}

func (p *Producer) prepare(ctx context.Context, job jobs.Job, options Options) (*Ticket, error) {
	if job.ID == "" {
		job.ID = uuid.NewString()
	}
	job.Sandbox, job.Language = cmp.Or(job.Sandbox, jobs.DefaultSandbox), strings.ToLower(job.Language)
	ticket := p.newTicket(job.Tenant, job.ID)
	ticket.job.Sandbox, ticket.job.Scope, ticket.job.Metadata = job.Sandbox, job.Scope, job.Metadata
	ticket.maxInFlight = options.MaxInFlight

	var refusal error
	err := p.store.Retry(ctx, func() (err error) {
		// Never reject on a cached policy: check again with a fresh one.
		refusal, err = p.refusal(ctx, &job, store.Interval)
		if refusal != nil {
			refusal, err = p.refusal(ctx, &job, 0)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if refusal != nil {
		if !json.Valid(job.Metadata) {
			job.Metadata = nil
		}
		ticket.resolve(jobs.Reject(&job, refusal), nil)
		return ticket, nil
	}
	ticket.onOutput = options.OnOutput
	ticket.entry, err = store.NewEntry(job, options.Live || options.OnOutput != nil)
	if err != nil {
		return nil, err
	}
	ticket.entry.Limit(options.Sessions)
	if options.Attended {
		ticket.entry.Attend()
	}
	return ticket, nil
}

// refusal is why the job would be rejected. With no worker the policy is unknown, so
// the job is only validated.
func (p *Producer) refusal(ctx context.Context, job *jobs.Job, maxAge time.Duration) (refusal, err error) {
	sandbox, err := p.sandbox(ctx, job.Sandbox, maxAge)
	if err != nil {
		return nil, err
	}
	if sandbox.Workers > 0 {
		trial := *job
		if !sandbox.Policy.AllowsImage(job.Image) { // the worker looks a tag up again, as the job starts
			if trial.Image, err = p.store.Tagged(ctx, job.Tenant, job.Image); err != nil {
				return nil, err
			}
		}
		_, refusal = sandbox.Policy.Resolve(trial)
	}
	if refusal == nil {
		refusal = job.Validate()
	}
	return refusal, nil
}

// send returns how many of the tickets' jobs were accepted.
func (p *Producer) send(
	ctx context.Context, tickets []*Ticket, entries []*store.Entry, waited time.Duration,
) (sent int, err error) {
	for sent < len(tickets) && err == nil {
		submission := store.Submission{Watcher: p.id, MaxInFlight: tickets[sent].maxInFlight, Waited: waited}
		err = p.store.Retry(ctx, func() error {
			receipts, err := p.store.Submit(ctx, submission, entries[sent:])
			for _, receipt := range receipts {
				tickets[sent].accepted(receipt)
				sent++
			}
			return err
		})
	}
	return sent, err
}

// SubmitTaken starts the clock of a detached batch's job; see [store.Drive.Submit].
func (p *Producer) SubmitTaken(
	ctx context.Context, drive *store.Drive, taken *store.BatchJob, try int,
) (*Ticket, error) {
	ticket := p.newTicket(drive.Tenant, taken.Job.ID)
	ticket.ref, ticket.job.Sandbox, ticket.job.Metadata = taken.Ref, taken.Job.Sandbox, taken.Job.Metadata
	if err := p.register(ticket); err != nil {
		return nil, err
	}
	err := p.store.Retry(ctx, func() error {
		receipt, err := drive.Submit(ctx, p.id, taken.Index, try)
		if err == nil {
			ticket.accepted(receipt)
		}
		return err
	})
	if err != nil {
		ticket.Drop()
		return nil, err
	}
	return ticket, nil
}

// Attach returns a ticket for a job that was submitted before, by anyone of the
// tenant, or [fleet.ErrNotFound]. Call [Ticket.Drop] if it is not waited for.
func (p *Producer) Attach(ctx context.Context, tenant, id string) (*Ticket, error) {
	ticket := p.newTicket(tenant, id)
	if err := p.register(ticket); err != nil {
		return nil, err
	}
	err := p.store.Retry(ctx, func() error {
		states, err := p.store.Watch(ctx, p.id, ticket.ref)
		if err != nil {
			return err
		} else if states[0].State == fleet.Missing {
			return fmt.Errorf("job %q: %w", id, fleet.ErrNotFound)
		}
		ticket.accepted(store.Receipt{Left: states[0].Left})
		return p.update(ctx, ticket, states[0])
	})
	if err != nil {
		ticket.Drop()
		return nil, err
	}
	return ticket, nil
}
