package pool

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// Resume takes over a session that is away, and whose container or saved files are on its sandbox's
// engine. The record has the term of this takeover. A container that cannot go on under the sandbox's
// settings is saved. A saved session starts again at once if there is room, unless it is paused or
// ordinary. If a retry cannot help, the error is [sandbox.ErrNotResumable].
func (p *Pool) Resume(ctx context.Context, record sessions.Record) error {
	opened, err := p.open(ctx, record.Sandbox)
	if err != nil {
		return err
	}
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	// The pool may have it still, as after a long outage of its engine, or have an older epoch.
	if err := p.LetGo(ctx, record.Key, record.Epoch); err != nil {
		return err
	}
	record.Engine = opened.EngineKey()
	if record.Saved != "" {
		err = opened.resumeSaved(ctx, record)
	} else {
		err = opened.resumeContainer(ctx, record)
	}
	if errors.Is(err, sandbox.ErrNotResumable) {
		p.noteLoss(record)
	}
	if err != nil {
		return fmt.Errorf("resuming a session: %w", err)
	}
	return nil
}

func (s *openSandbox) resumeContainer(ctx context.Context, record sessions.Record) error {
	saved := savedID(record.Container)
	container, request, err := s.Resume(ctx, record.Container, record.Term)
	if errors.Is(err, sandbox.ErrOtherSettings) {
		err = s.saveLeftContainer(ctx, &record, saved)
	} else if err == nil {
		return s.takeOver(ctx, record, &pooledContainer{Container: container, request: request})
	}
	// If the container has gone, its worker may have saved it just before it died.
	if err != nil && !errors.Is(err, sandbox.ErrNotResumable) {
		return err
	}
	record.Save(saved)
	return s.resumeSaved(ctx, record)
}

// saveLeftContainer replaces a container that this pool cannot run with its saved files.
func (s *openSandbox) saveLeftContainer(ctx context.Context, record *sessions.Record, id string) error {
	if _, err := s.SaveContainer(ctx, record.Container, record.Term, s.saving(record, id)); err != nil {
		return err
	}
	s.pool.loggerOf(record).Info("saved a session's files: its container has other settings or an older supervisor")
	if err := s.RemoveContainer(ctx, record.Container); !errors.Is(err, sandbox.ErrNoContainer) {
		return err
	}
	return nil
}

func (s *openSandbox) takeOver(ctx context.Context, record sessions.Record, container *pooledContainer) error {
	record.State = sessions.Running
	taken := newSession(s, record)
	taken.adopt(container)
	taken.record.EndMove()
	need := warmpool.Need[*pooledContainer]{Kind: s.kind(container.request), Session: taken, Tenant: record.Tenant}
	// Files that its former owner saved of it are out of date from now on.
	err := s.pool.DiscardSaved(ctx, record.Sandbox, record.Tenant, savedID(record.Container))
	if err == nil {
		err = container.SetNetwork(rulesOf(&record))
	}
	if err == nil {
		err = s.resumeServices(ctx, container, record.Term)
	}
	if err == nil {
		err = taken.keep(ctx)
	}
	if err == nil && record.Paused {
		err = taken.freeze(ctx)
	}
	if err == nil {
		err = s.containers.Adopt(need, container)
	}
	if err != nil {
		container.LetGo()
		return errors.Join(err, container.Remove())
	}
	return taken.publish(ctx)
}

func (s *openSandbox) resumeSaved(ctx context.Context, record sessions.Record) error {
	err := s.keepFiles(ctx, &record)
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		return fmt.Errorf("%w: it has gone", sandbox.ErrNotResumable)
	} else if err != nil {
		return err
	}
	record.State = sessions.Saved
	taken := newSession(s, record)
	if !record.Paused && !record.Ordinary() { // which would only evict another ordinary one
		err = taken.restoreIfRoom(ctx)
	}
	if err != nil && !errors.Is(err, warmpool.ErrNoRoom) && ctx.Err() == nil {
		s.pool.loggerOf(&record).Warn("a session did not start from its saved files; its next job tries again", "error", err)
	}
	return taken.publish(ctx)
}

// publish makes a session that was taken over the live one of its key, unless it has ended already.
// If a job has begun a later session of that key meanwhile, that one stays and this one is closed.
func (s *session) publish(ctx context.Context) error {
	var replaced bool
	s.change(func(record *sessions.Record) {
		live := s.table.live[record.Key]
		replaced = live != nil && live.record.Epoch > record.Epoch
		if record.Held() && !replaced {
			s.table.live[record.Key] = s
		}
	})
	if !replaced || s.endIfSaved(sessions.ByClose) {
		return nil
	}
	return s.sandbox.engine.End(context.WithoutCancel(ctx), s, sessions.ByClose)
}

// noteLoss records that a session which was away cannot be resumed.
func (p *Pool) noteLoss(record sessions.Record) {
	record.GraceMS = 0
	record.End(sessions.ByLeaving)
	p.sessions.mu.Lock()
	defer p.sessions.mu.Unlock()
	p.sessions.ended.Add(record.Key, record)
}
