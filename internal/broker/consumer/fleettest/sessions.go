package fleettest

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

// enter gives a job its session, which has no container and never a lease.
func (p *Pool) enter(job *jobs.Job, options pool.Options, result *jobs.Result) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	placement, record := options.Placement, p.records[job.ScopeKey()]
	result.Sandbox.Reused = record.State == sessions.Running && !placement.Record.Supersedes(&record)
	switch {
	case result.Sandbox.Reused:
		result.StateLost = placement.Forgot
		return nil
	case placement.Record.State == sessions.Running:
		options.OnReturn(false)
		return errors.New("the session is not here")
	}
	record = placement.Record.Next(job, placement.Now)
	record.State, record.Untold, result.StateLost = sessions.Running, false, placement.Record.State == sessions.Lost
	if p.records == nil {
		p.records = map[string]sessions.Record{}
	}
	p.records[record.Key] = record
	return nil
}

// End ends a running session, unless its epoch is later than the given one.
func (p *Pool) End(key string, epoch int64, why sessions.Ending) {
	p.mu.Lock()
	defer p.mu.Unlock()
	record := p.records[key]
	if record.State == sessions.Running && (epoch == pool.AnyEpoch || record.Epoch <= epoch) {
		record.End(why)
		p.records[key] = record
	}
}

// CloseSession ends a session.
func (p *Pool) CloseSession(_ context.Context, key string, epoch int64) error {
	p.End(key, epoch, sessions.ByClose)
	return nil
}

// LetGo loses a session.
func (p *Pool) LetGo(_ context.Context, key string, epoch int64) error {
	p.End(key, epoch, sessions.ByLeaving)
	return nil
}

// Record is a session's latest.
func (p *Pool) Record(key string) sessions.Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	record := p.records[key]
	record.Key = key
	return record
}

// Keys lists the sessions that have had a job and, unless ended is set, are still running.
func (p *Pool) Keys(ended bool) (keys []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, record := range p.records {
		if ended || record.State == sessions.Running {
			keys = append(keys, key)
		}
	}
	return keys
}

// Extend fails: the pool has no leases.
func (p *Pool) Extend(context.Context, string, time.Time) error { return pool.ErrNoSession }

// LeaseForMove fails, so its sessions end with their worker.
func (p *Pool) LeaseForMove(context.Context, string) error { return pool.ErrNoSession }

// ExpectJobs does nothing: this pool evicts no session.
func (p *Pool) ExpectJobs([]string) {}

// ExpireUpTo has nothing to expire.
func (p *Pool) ExpireUpTo(time.Time) {}

// Resume fails: the pool has no containers.
func (p *Pool) Resume(context.Context, sessions.Record) error { return errors.ErrUnsupported }

// Discard fails: the pool has no containers.
func (p *Pool) Discard(context.Context, string) error { return errors.ErrUnsupported }

// Save fails: the pool has no files.
func (p *Pool) Save(context.Context, string, int64) error { return errors.ErrUnsupported }

// DiscardSaved fails: the pool has no files.
func (p *Pool) DiscardSaved(context.Context, string, string, string) error {
	return errors.ErrUnsupported
}
