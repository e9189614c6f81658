package pool

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/sandbox"
)

var (
	// ErrPaused means that nothing runs in the session until it is resumed.
	ErrPaused = errors.New("the session is paused")
	// ErrDormant means that nothing runs in the session, but that a job would start it again.
	ErrDormant = errors.New("the session is saved or paused")
	// ErrCallCut leaves it open whether a call was carried out.
	ErrCallCut = errors.New("the session was paused or saved during the call")
)

const (
	// A transfer is a series of calls, so a session counts as quiet only after quietGap without one.
	quietGap = 100 * time.Millisecond
	// maxQuietWait bounds the wait for that, before a session is frozen.
	maxQuietWait = 3 * time.Second
)

// calls is what a session knows of the calls to its supervisor, beside its jobs. The table's lock guards it.
type calls struct {
	// allowed ends when the container is frozen.
	allowed context.Context
	cut     context.CancelFunc
	// active and last leave out the calls that only follow a process.
	active int
	last   time.Time
}

func (c *calls) open() { c.allowed, c.cut = context.WithCancel(context.Background()) }

// frozen is called under the table's lock.
func (s *session) frozen() bool { return s.calls.allowed.Err() != nil }

// Visit returns the container of a tenant's session, for calls outside its jobs. It takes no slot, and
// resets the idle timer. The container may end at any time. If there is none, [Pool.Absence] says why.
func (p *Pool) Visit(tenant, key string) (_ *sandbox.Container, found bool) {
	s, _, err := p.visit(tenant, key)
	if err != nil {
		return nil, false
	}
	return s.container.Container, true
}

// Absence says why a tenant's session cannot be visited: [ErrNoSession], [ErrPaused] or [ErrDormant].
func (p *Pool) Absence(tenant, key string) error {
	if _, _, err := p.visit(tenant, key); err != nil {
		return err
	}
	return ErrDormant // it has only just started again
}

func (p *Pool) visit(tenant, key string) (_ *session, allowed context.Context, err error) {
	s, _ := p.sessions.find(key)
	if s == nil {
		return nil, nil, ErrNoSession
	}
	record := s.change(func(*sessions.Record) { allowed = s.calls.allowed })
	switch {
	case record.Tenant != tenant || record.State == sessions.Starting:
		return nil, nil, ErrNoSession
	case record.Paused && !record.Lease.AutoResume:
		return nil, nil, ErrPaused
	case record.State == sessions.Saved || allowed.Err() != nil:
		return nil, nil, ErrDormant
	case record.State != sessions.Running || !s.sandbox.engine.Touch(s):
		return nil, nil, ErrNoSession
	}
	return s, allowed, nil
}

// Call passes a call about processes or files to the supervisor of a tenant's session. It fails as
// [Pool.Absence] does, or with the container's error, or with [ErrCallCut].
func (p *Pool) Call(ctx context.Context, tenant, key string, request wire.Request, input []byte) ([]byte, error) {
	return p.CallService(ctx, tenant, key, "", request, input)
}

// CallService is [Pool.Call] for the machine of one of the session's services, if it names one.
func (p *Pool) CallService(
	ctx context.Context, tenant, key, service string, request wire.Request, input []byte,
) ([]byte, error) {
	follows := request.Op == wire.OpAwait || request.Op == wire.OpRead || request.Op == wire.OpHold
	s, allowed, err := p.visit(tenant, key)
	if errors.Is(err, ErrDormant) && follows {
		// A follower must not end a pause, even one that is only beginning, or its session could never stay paused.
		switch record := p.Record(key); {
		case record.Paused:
			err = ErrPaused
		case record.State == sessions.Running:
			err = ErrCallCut
		}
	}
	if err != nil {
		return nil, err
	}
	machine, err := s.container.machine(service)
	if err != nil {
		return nil, err
	}
	if !follows {
		s.change(func(*sessions.Record) { s.calls.active++ })
		defer s.change(func(*sessions.Record) { s.calls.active, s.calls.last = s.calls.active-1, time.Now() })
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(allowed, cancel)()
	frames, err := machine.Call(ctx, request, input)
	// An answer that came as the container froze may be of a write that its saved files lack.
	if allowed.Err() != nil {
		return nil, ErrCallCut
	}
	return frames, err
}

// cutCalls lets a transfer end if it does so soon, and then ends the session's calls and lets no more in.
func (s *session) cutCalls(ctx context.Context) {
	for began, done := time.Now(), false; !done; {
		s.change(func(*sessions.Record) {
			quiet := s.calls.active == 0 && time.Since(s.calls.last) >= quietGap
			done = quiet || time.Since(began) >= maxQuietWait || ctx.Err() != nil
			if done {
				s.calls.cut()
			}
		})
		if !done {
			time.Sleep(quietGap / 4)
		}
	}
}
