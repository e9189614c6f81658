package service

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/jobs"
)

const (
	// mostRuns bounds how often a program is started without getting a verdict.
	// It may itself be what breaks its container.
	mostRuns = 3
	// longestFault bounds how long a job is retried while its container cannot start.
	longestFault = 10 * time.Minute
)

// Backlog runs jobs for callers that need a verdict and cannot handle an overload error. It
// holds each job outside the queue, where its timeout does not run and its body is not loaded,
// and submits it when a slot is nearly free. It retries through overload and outages for as
// long as the caller waits.
type Backlog struct {
	service Service
	logger  *slog.Logger
	// warning keeps a fault that hits every job from flooding the log.
	warning rate.Sometimes

	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup

	// mu guards lines, and the fields of each that say so.
	mu    sync.Mutex
	lines map[lineKey]*line
}

// Entry is a place in the backlog. Its job is built only when its turn comes.
type Entry struct {
	Caller  Caller
	Sandbox string
	// Party groups entries for fair sharing: slots are divided between parties; see package turns.
	Party string
	// Job makes the job, once its turn has come. It may be called again.
	Job func(policy *jobs.Policy) (jobs.Job, error)
}

// NewBacklog returns an empty backlog. Close it before the service.
func NewBacklog(service Service, logger *slog.Logger) *Backlog {
	b := &Backlog{service: service, logger: logger, warning: rate.Sometimes{Interval: 10 * time.Second}, lines: map[lineKey]*line{}}
	b.life, b.end = context.WithCancel(context.Background())
	return b
}

// Close comes after the last call of Run has returned.
func (b *Backlog) Close() {
	b.end()
	b.tasks.Wait()
}

// Run waits for the entry's turn and runs its job. The result is a verdict unless the job was
// rejected or cancelled, or met a system fault that retries did not or could not cure.
func (b *Backlog) Run(ctx context.Context, entry Entry) (jobs.Result, error) {
	l := b.join(lineKey{entry.Caller, entry.Sandbox})
	defer b.leave(l)
	turn := l.slots.Ask(entry.Party, 0)
	defer turn.End()
	if err := turn.Wait(ctx); err != nil {
		return jobs.Result{}, err
	}
	var tries attempts
	for pause := store.NewBackoff(); ; {
		policy, err := l.policy()
		if err != nil {
			return jobs.Result{}, err
		}
		job, err := entry.Job(policy)
		if err != nil {
			return jobs.Result{}, err
		}
		result, err := b.service.Run(ctx, Request{Caller: entry.Caller, Job: job, Discard: true})
		switch {
		case ctx.Err() != nil && err != nil:
			return result, ctx.Err()
		case errors.Is(err, ErrTenantLimit):
		case errors.Is(err, ErrFull), IsUnavailable(err):
			b.warn("callers are waiting for the queue", "error", err)
		case err != nil:
			return result, err
		case result.Status == jobs.Rejected:
			// The sandbox's definition may have changed since the job was made.
			b.refresh(ctx, l)
			if now, _ := l.policy(); reflect.DeepEqual(now, policy) {
				return result, nil
			}
		case tries.allowAnother(&result, policy):
			b.warn("a job got no verdict, and is submitted again", "status", result.Status, "error", result.Error)
		default:
			return result, nil
		}
		if !store.Sleep(ctx, pause.NextBackOff()) {
			return jobs.Result{}, ctx.Err()
		}
	}
}

func (b *Backlog) warn(message string, details ...any) {
	b.warning.Do(func() { b.logger.Warn(message, details...) })
}

// attempts tracks a job's tries that gave no verdict, to decide on another.
type attempts struct {
	runs       int
	firstFault time.Time
}

func (a *attempts) allowAnother(result *jobs.Result, policy *jobs.Policy) bool {
	switch {
	case !result.Status.IsSystem():
		return false
	case result.Started:
		a.runs++
		return a.runs < mostRuns && !policy.SideEffects
	case result.Status == jobs.Expired:
		return true
	case a.firstFault.IsZero():
		a.firstFault = time.Now()
	}
	return time.Since(a.firstFault) < longestFault
}
