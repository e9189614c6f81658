package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

const (
	// buildLease is how long a step's machine outlasts a builder that has died.
	buildLease limits.Seconds = 120
	// watchInterval is how often a builder looks at its machine, and renews the lease.
	watchInterval = 3 * time.Second
	// maxUnreadLog bounds what a build keeps for a slow reader of its log.
	maxUnreadLog = 4 * limits.MiB
	// These name the sessions that are a build's machines.
	buildAgent, buildUser = "sandq", "build"
)

var errMachineLost = fmt.Errorf("%w: a step's machine has ended, or its worker has", fleet.ErrLost)

// buildMachine is a [build.Machine].
type buildMachine struct {
	*buildHost
	session jobs.Job
	// life ends when the machine is closed or lost.
	life     context.Context
	end      context.CancelCauseFunc
	watching sync.WaitGroup
}

func (h *buildHost) newSession() jobs.Job {
	return jobs.Job{
		Tenant: h.caller.Tenant, Sandbox: h.sandbox, Scope: jobs.ScopeSession,
		Identity: jobs.Identity{Agent: buildAgent, User: buildUser, Session: "build-" + uuid.NewString()},
	}
}

// Start implements [build.Host]. It waits for room for as long as its caller does.
func (h *buildHost) Start(ctx context.Context, from build.Image, offline bool) (build.Machine, error) {
	m := &buildMachine{buildHost: h, session: h.newSession()}
	m.life, m.end = context.WithCancelCause(context.WithoutCancel(ctx))
	request := SessionRequest{Session: m.session, Lease: jobs.Lease{LifetimeSeconds: buildLease}}
	request.Session.Image, request.Session.Budget = from.Name, h.budget
	if offline {
		request.Lease.Network = &jobs.Network{Policy: jobs.NetworkNone}
	}
	err := h.whileBusy(ctx, func() error {
		_, _, err := h.service.CreateSession(ctx, h.caller, request)
		return err
	})
	if err != nil {
		m.Close()
		// A cached image that has gone meanwhile is made again by the next attempt.
		if refusal, ok := errors.AsType[*jobs.FieldError](err); ok && refusal.Field != "image" {
			err = build.Errorf(build.Refused, "%v", refusal)
		}
		return nil, err
	}
	m.watching.Go(m.watch)
	return m, nil
}

// whileBusy repeats a call that the fleet, or the tenant's share of it, had no room for.
func (h *buildHost) whileBusy(ctx context.Context, call func() error) error {
	for told := false; ; told = true {
		err := call()
		full := errors.Is(err, fleet.ErrNoRoom) || errors.Is(err, fleet.ErrQueueFull)
		if errors.Is(err, fleet.ErrQuota) {
			full = h.buildsHoldSessions(ctx)
		}
		if !full && !errors.Is(err, fleet.ErrTenantLimit) {
			return err
		}
		if !told {
			h.log("  waiting for room\n")
		}
		if !fleet.Sleep(ctx, buildPause) {
			return err
		}
	}
}

// buildsHoldSessions reports whether the tenant would be below its max_sessions but for other builds, which end by
// themselves.
func (h *buildHost) buildsHoldSessions(ctx context.Context) bool {
	all, err := h.service.Sessions(ctx, h.caller)
	others := slices.DeleteFunc(all, func(session fleet.Session) bool {
		return session.Identity.Agent == buildAgent && session.Identity.User == buildUser
	})
	return err != nil || len(others) < h.caller.Quota.MaxSessions
}

// watch renews the lease. It gives up a machine whose worker has gone, for which jobs would wait until their timeout.
func (m *buildMachine) watch() {
	for away := 0; fleet.Sleep(m.life, watchInterval); {
		session, err := m.service.ExtendSession(m.life, m.caller, m.session.ScopeKey(), buildLease)
		if away++; err == nil && session.State != fleet.SessionAway {
			away = 0
		}
		if errors.Is(err, fleet.ErrNotFound) || (away > 1 && !IsUnavailable(err)) {
			m.end(errMachineLost)
		}
	}
}

// Run implements [build.Machine].
func (m *buildMachine) Run(ctx context.Context, job jobs.Job, output func([]byte)) (result jobs.Result, _ error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(m.life, stop)()
	job.Sandbox, job.Scope, job.Identity = m.session.Sandbox, m.session.Scope, m.session.Identity
	job.RequireState, job.MergeOutput, job.OnOutputLimit = true, true, jobs.OutputTruncate
	request := Request{Caller: m.caller, Job: job, Discard: true}
	request.OnOutput = func(chunk jobs.Chunk) { output(chunk.Data) }
	err := m.whileBusy(ctx, func() (err error) {
		result, err = m.service.Run(ctx, request)
		return err
	})
	if m.life.Err() != nil || result.ErrorField == "require_state" || result.Sandbox.Restored {
		return result, errMachineLost
	}
	if result.Truncated {
		m.log("\n  the step printed more than the sandbox's max_output_bytes; the rest is left out\n")
	}
	return result, err
}

// Files implements [build.Machine].
func (m *buildMachine) Files() inside.Files {
	return m.service.Inside(m.caller, m.session.ScopeKey()).Files("0")
}

// Save implements [build.Machine].
func (m *buildMachine) Save(ctx context.Context, config imageinfo.Config, lasting bool) (name string, _ error) {
	request := methods.SaveImageRequest{Keeping: pool.Keeping{Config: config, Lasting: lasting}}
	key := m.session.ScopeKey()
	err := m.router.askOwner(ctx, m.caller, key, func(owner fleet.Callee, ref fleet.SessionRef) (err error) {
		request.SessionRef = ref
		name, err = methods.SaveImage.Call(ctx, owner, request)
		return err
	})
	if err == nil && lasting {
		m.lasting = append(m.lasting, name)
	}
	return name, savingError(missing(err, errMachineLost))
}

// Close implements [build.Machine].
func (m *buildMachine) Close() {
	m.end(nil)
	m.watching.Wait()
	closing, stop := context.WithTimeout(context.WithoutCancel(m.life), patience(m.caller))
	defer stop()
	_ = m.service.CloseSession(closing, m.session.ScopeKey()) // or else its lease ends it
}

// logRelay passes a build's log to a reader that may be slow, since a job's output cannot wait.
type logRelay struct {
	mu      sync.Mutex
	unread  strings.Builder
	closed  bool
	changed chan struct{}
	reading sync.WaitGroup
}

func relayLog(read func(string)) *logRelay {
	l := &logRelay{changed: make(chan struct{}, 1), closed: read == nil}
	l.reading.Go(func() {
		for range l.changed {
			l.mu.Lock()
			text := l.unread.String()
			l.unread.Reset()
			l.mu.Unlock()
			if len(text) >= int(maxUnreadLog) {
				text += "\n  some of the log is left out, since it was not read in time\n"
			}
			if text != "" {
				read(text)
			}
		}
	})
	return l
}

func (l *logRelay) add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.unread.Len() >= int(maxUnreadLog) {
		return
	}
	l.unread.WriteString(text)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// close returns once all has been read.
func (l *logRelay) close() {
	l.mu.Lock()
	l.closed = true
	close(l.changed)
	l.mu.Unlock()
	l.reading.Wait()
}
