// Package audit records who did what, as JSON Lines. A front end begins a [Record] for each request, and whatever
// serves the request adds to it through the context. Only names and ids are added: no function here takes a body, a
// URL or an error's text, any of which could hold a secret. docs/operate/tenants.md is the manual.
package audit

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandq/sandq/jobs"
)

const (
	// A value and a list are cut to these, so that a line is bounded.
	maxValue, maxList = 1024, 100
	// startedAfter is how long a request runs before it gets a first line, in case its last is hours away or never comes.
	startedAfter = 2 * time.Second
	// e2bAgent is that of E2B's sandboxes, whose names open their public ports.
	e2bAgent = "e2b"
)

// Outcome is how a request ended.
type Outcome string

// The outcomes. A job that ran is OK, whatever its status.
const (
	OK      Outcome = "ok"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
	// Started is that of a request which has not ended yet.
	Started Outcome = "started"
)

// Record is one request's. It is safe for concurrent use.
type Record struct {
	log    *Log
	action string
	began  time.Time
	timer  *time.Timer

	mu     sync.Mutex
	fields []slog.Attr
	// failure is set by [Fail].
	failure int
	// forwarded is set by [Forwarded].
	forwarded bool
	// latest is the outcome of its latest line, if any.
	latest Outcome
}

type recordKey struct{}

// Begin returns a context through which the record is added to. The caller ends the record.
func (l *Log) Begin(ctx context.Context, frontEnd, action string) (context.Context, *Record) {
	r := &Record{log: l, action: action, began: time.Now()}
	r.fields = []slog.Attr{slog.String("request", rand.Text()), slog.String("front_end", frontEnd)}
	r.timer = time.AfterFunc(startedAfter, func() { r.write(Started) })
	return context.WithValue(ctx, recordKey{}, r), r
}

// Without returns a context in which nothing is noted.
func Without(ctx context.Context) context.Context { return context.WithValue(ctx, recordKey{}, nil) }

// End writes the record's last line.
func (r *Record) End(outcome Outcome) {
	r.timer.Stop()
	r.write(outcome)
}

// EndHTTP is End for a request that was answered with a status. One that is routine gets no line if it went well.
func (r *Record) EndHTTP(status int, routine bool) {
	r.mu.Lock()
	if status < http.StatusBadRequest {
		status = cmp.Or(r.failure, status)
	}
	r.fields = append(r.fields, slog.Int("status", status))
	if routine && status < http.StatusBadRequest && r.latest == "" {
		r.latest = OK
	}
	forwarded := r.forwarded
	r.mu.Unlock()
	switch {
	case status < http.StatusBadRequest, forwarded:
		r.End(OK)
	case status < http.StatusInternalServerError:
		r.End(Refused)
	default:
		r.End(Failed)
	}
}

// Forwarded says that a session's port has answered, so that its status is no refusal or failure of ours.
func Forwarded(ctx context.Context) {
	if r, _ := ctx.Value(recordKey{}).(*Record); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.forwarded = true
	}
}

// Fail gives the status of a failure, which stands if the response has already begun as a success.
func Fail(ctx context.Context, status int) {
	if r, _ := ctx.Value(recordKey{}).(*Record); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failure = status
	}
}

func (r *Record) index(name string) int {
	return slices.IndexFunc(r.fields, func(field slog.Attr) bool { return field.Key == name })
}

func (r *Record) write(outcome Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest != "" && r.latest != Started {
		return
	}
	r.latest = outcome
	// Anybody can send a request, so those who show no token must not fill the disk.
	if r.index("tenant") < 0 && !r.log.strangers.Allow() {
		r.log.output.skip()
		return
	}
	line := slog.NewRecord(time.Now().UTC(), slog.LevelInfo, r.action, 0)
	line.AddAttrs(slog.String("outcome", string(outcome)))
	line.AddAttrs(r.fields...)
	line.AddAttrs(slog.Int64("duration_ms", time.Since(r.began).Milliseconds()))
	_ = r.log.format.Handle(context.Background(), line) // its writer never fails
}

// Note sets a field of the context's record, if there is one. The first value stands, and a zero one is none.
func Note[T ~string | ~int | ~bool](ctx context.Context, name string, value T) {
	var zero T
	if value != zero {
		set(ctx, name, value)
	}
}

// NoteCaller says who sent the request. The tenant is set even if it is empty.
func NoteCaller(ctx context.Context, tenant, tokenName string, operator bool) {
	set(ctx, "tenant", tenant)
	Note(ctx, "token_name", tokenName)
	Note(ctx, "operator", operator)
}

func set(ctx context.Context, name string, value any) {
	r, _ := ctx.Value(recordKey{}).(*Record)
	if r == nil {
		return
	}
	if text, isText := value.(string); isText {
		value = cut(text)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index(name) < 0 {
		r.fields = append(r.fields, slog.Any(name, value))
	}
}

// Add appends to a list, unless that has the value. A list that is cut short ends in "…".
func Add(ctx context.Context, name, value string) {
	r, _ := ctx.Value(recordKey{}).(*Record)
	if r == nil || value == "" {
		return
	}
	value = cut(value)
	r.mu.Lock()
	defer r.mu.Unlock()
	at := r.index(name)
	if at < 0 {
		r.fields = append(r.fields, slog.Any(name, []string{value}))
		return
	}
	list := r.fields[at].Value.Any().([]string)
	if len(list) >= maxList {
		value = "…"
	}
	if !slices.Contains(list, value) {
		r.fields[at].Value = slog.AnyValue(append(list, value))
	}
}

func cut(text string) string {
	if len(text) <= maxValue {
		return text
	}
	return strings.ToValidUTF8(text[:maxValue], "") + "…"
}

// NotePlace notes a job's sandbox, and its session if it names one. The job has its tenant.
func NotePlace(ctx context.Context, job *jobs.Job) {
	if ctx.Value(recordKey{}) == nil {
		return
	}
	place := jobs.Job{Tenant: job.Tenant, Sandbox: cmp.Or(job.Sandbox, jobs.DefaultSandbox), Scope: job.Scope, Identity: job.Identity}
	key := ""
	if place.Scope.KeepsState() {
		key = place.ScopeKey()
	}
	NoteSession(ctx, place.Sandbox, key, place.Identity)
}

// NoteSession leaves out the name of an E2B sandbox.
func NoteSession(ctx context.Context, sandbox, key string, identity jobs.Identity) {
	Note(ctx, "sandbox", sandbox)
	Note(ctx, "session_key", key)
	Note(ctx, "agent", identity.Agent)
	if identity.Agent != e2bAgent {
		Note(ctx, "user", identity.User)
		Note(ctx, "session", identity.Session)
		Note(ctx, "invocation", identity.Invocation)
	}
}

// NoteResult notes how a job ended, if it has.
func NoteResult(ctx context.Context, result *jobs.Result) {
	Note(ctx, "job", result.ID)
	Note(ctx, "job_status", result.Status)
}
