package pool

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/sandbox"
)

// maxEnded is how many sessions without a container the pool remembers.
const maxEnded = 1 << 16

// nextJobWait is how long a session keeps its room for a job that is on the way.
const nextJobWait = 3 * time.Second

var errLeaseEnded = errors.New("the session's lease ended")

// sessionTable has the state of all the pool's sessions.
type sessionTable struct {
	// mu guards what follows, and every session. The warm pool's lock is taken before it.
	mu sync.Mutex
	// live has the sessions that are starting, running or saved, by key.
	live map[string]*session
	// ended has the last record of the others.
	ended *simplelru.LRU[string, sessions.Record]
	// horizon, if set, is the latest end of a lease that may be acted on; see [Pool.ExpireUpTo].
	horizon time.Time
	// spent waits for [Pool.TakeSpent].
	spent fleet.Spending

	// freeing has the goroutines that delete saved files.
	freeing sync.WaitGroup
}

func newSessionTable() *sessionTable {
	ended, _ := simplelru.NewLRU[string, sessions.Record](maxEnded, nil) // only a size of zero fails
	return &sessionTable{live: map[string]*session{}, ended: ended}
}

// find returns the key's live session, if any, and its latest record.
func (t *sessionTable) find(key string) (*session, sessions.Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.live[key]; s != nil {
		return s, s.record
	}
	record, _ := t.ended.Peek(key)
	return nil, record
}

// all lists the live sessions.
func (t *sessionTable) all() []*session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.live))
}

// session is a session or invocation up to the end of one container. If that is saved, another takes its place.
type session struct {
	table   *sessionTable
	sandbox *openSandbox
	// former is the record that it replaces, which stands if it never gets past starting.
	former sessions.Record

	record sessions.Record
	// container is set once, when it has started.
	container *pooledContainer
	// keeping is a lock, which makes the container hear of the last change to its lease last.
	keeping chan struct{}

	// since is when this pool got it. A saved session has been idle from then on.
	since time.Time
	// savedAs is set once its container's files have been saved, and the container is about to go.
	savedAs string
	// pauseAfter delays the next try at pausing it for its lease's end.
	pauseAfter time.Time
	// awaitedUntil keeps it from being evicted while its next job is on the way.
	awaitedUntil time.Time
	calls        calls
}

func newSession(opened *openSandbox, record sessions.Record) *session {
	s := &session{
		table: opened.pool.sessions, sandbox: opened, record: record, keeping: make(chan struct{}, 1), since: time.Now(),
	}
	s.calls.open()
	return s
}

// change applies a change under the table's lock, and returns the record after it.
func (s *session) change(apply func(*sessions.Record)) sessions.Record {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	apply(&s.record)
	return s.record
}

func (s *session) read() sessions.Record { return s.change(func(*sessions.Record) {}) }

// begin makes a starting session a running one. It is called under the table's lock.
func (s *session) begin() {
	record := &s.record
	record.State, record.Container, record.Engine = sessions.Running, s.container.ID(), s.sandbox.EngineKey()
	if record.Lease == nil {
		return
	}
	record.Lease = s.lease()
	if grace := s.sandbox.pool.config.SessionGrace; grace > 0 {
		// A lease with no lifetime runs for idle_seconds after any use.
		record.GraceMS = max(grace, s.sandbox.definition.IdleSeconds.Duration()).Milliseconds()
	}
}

// Leased implements [warmpool.Session].
func (s *session) Leased() bool {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	return s.record.Lease != nil || time.Now().Before(s.awaitedUntil)
}

// expectJob keeps the session from being evicted for a few heartbeats.
func (s *session) expectJob() {
	s.change(func(*sessions.Record) { s.awaitedUntil = time.Now().Add(nextJobWait) })
}

// Due implements [warmpool.Session].
func (s *session) Due(idle time.Duration) sessions.Ending {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	switch {
	case s.overdue():
		if s.container != nil {
			s.container.Interrupt(errLeaseEnded)
		}
		return sessions.ByExpiry
	case s.record.Expires().IsZero() && idle > 0 && idle >= s.sandbox.definition.IdleSeconds.Duration():
		return sessions.ByIdleness
	}
	return ""
}

// overdue is called under the table's lock. Once true, it stays true.
func (s *session) overdue() bool { return s.table.hasPassed(s.record.Ends()) }

// hasPassed reports whether the end of a lease may be acted on. It is called under the lock.
func (t *sessionTable) hasPassed(end time.Time) bool {
	return !end.IsZero() && !time.Now().Before(end) && (t.horizon.IsZero() || end.Before(t.horizon))
}

// takenOver reports whether another worker has the session's container.
func (s *session) takenOver() bool {
	return s.container != nil && s.container.State() == sandbox.FencedOff
}

// End implements [warmpool.Session].
func (s *session) End(why sessions.Ending) {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if s.record.State != sessions.Saved { // a container that it never took is not its own
		s.end(why)
	}
}

// end is the one place where a session loses its container or its files. It is called under the table's lock.
func (s *session) end(why sessions.Ending) {
	t, record := s.table, &s.record
	s.collectSpent()
	if t.live[record.Key] == s {
		delete(t.live, record.Key)
	}
	if !record.Held() {
		return
	}
	if s.takenOver() {
		why = sessions.ByLeaving
	} else if s.savedAs != "" {
		s.free(record.Origin)
		record.Save(s.savedAs)
		if why == sessions.ByBreakage { // which is what the warm pool calls a release without reuse
			t.live[record.Key] = newSession(s.sandbox, *record)
			record.State = sessions.Closed // for those who still point to this one
			return
		}
	}
	record.End(why)
	t.ended.Add(record.Key, *record)
	if record.State == sessions.Away && record.Container != "" {
		s.container.LetGo()
	}
	if why != sessions.ByLeaving {
		s.free(record.Saved)
		s.free(record.Origin)
	}
	s.sandbox.endings[why]++
	s.logEnding(why)
}

func (s *session) logEnding(why sessions.Ending) {
	logger := s.sandbox.pool.loggerOf(&s.record)
	switch why {
	case sessions.ByEviction:
		logger.Warn("evicted a session to make room, so its files and processes are gone; " +
			"lease it, or raise max_scopes or the memory allowance")
	case sessions.ByBreakage:
		if s.container != nil && s.container.Interruption() != nil {
			logger = logger.With("error", s.container.Interruption())
		}
		logger.Warn("a session lost its container, or its saved files")
	case sessions.ByIdleness, sessions.ByExpiry:
		logger.Info("removed a session whose time had ended", "reason", string(why))
	default:
	}
}

func (p *Pool) loggerOf(record *sessions.Record) *slog.Logger {
	return p.config.Logger.With(
		"sandbox", record.Sandbox, "tenant", record.Tenant, "session", record.Identity.Session, "key", record.Key)
}
