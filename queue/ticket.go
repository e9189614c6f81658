package queue

import (
	"context"

	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/jobs"
)

// Ticket is a submitted job.
type Ticket struct{ ticket *producer.Ticket }

func wrap(ticket *producer.Ticket, err error) (*Ticket, error) {
	if err != nil {
		return nil, err
	}
	return &Ticket{ticket}, nil
}

// ID is the job's id, for [Client.Attach].
func (t *Ticket) ID() string { return t.ticket.ID() }

// Done closes once Wait would not block.
func (t *Ticket) Done() <-chan struct{} { return t.ticket.Done() }

// Wait returns the job's result. If the context ends first, the job goes on and
// Wait may be called again.
func (t *Ticket) Wait(ctx context.Context) (jobs.Result, error) { return t.ticket.Wait(ctx) }

// Cancel stops the job, unless it has ended. Wait then returns its result.
func (t *Ticket) Cancel(ctx context.Context) error { return t.ticket.Cancel(ctx) }
