package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
)

// Format is the version of the records that are written. Those of every earlier one are read too.
const Format = 3

// lenient accepts duplicate names and invalid UTF-8, so that a caller's metadata passes through
// unchanged and an odd error message cannot make a result unstorable. Zero fields are omitted, so
// that adding a field to Job does not change existing digests.
var lenient = json.JoinOptions(json.Deterministic(true), jsonv1.OmitEmptyWithLegacySemantics(true),
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func batchRef(tenant, id string) fleet.Ref { return fleet.HashRef("batch", tenant, id) }

// head is what the scripts need to know of a job. They never parse its body.
type head struct {
	Format   int           `json:"v"`
	Ref      fleet.Ref     `json:"ref"`
	ID       string        `json:"id"`
	Tenant   string        `json:"tenant"`
	Sandbox  string        `json:"sandbox"`
	Priority jobs.Priority `json:"priority"`
	Digest   string        `json:"digest"`
	Size     int           `json:"size"`
	// Scope and TimeoutMS are absent where the job leaves them to its sandbox.
	Scope     jobs.Scope `json:"scope,omitzero"`
	TimeoutMS float64    `json:"timeout,omitzero"`
	Retries   int        `json:"retries,omitzero"`
	// ScopeKeys has the job's key under both session and invocation scope, since the script that
	// routes it decides which applies.
	ScopeKeys map[jobs.Scope]string `json:"lanes,omitempty"`
	Identity  jobs.Identity         `json:"identity,omitzero"`
	Live      bool                  `json:"live,omitzero"`
	Batch     fleet.Ref             `json:"batch,omitzero"`
	// Image is in its canonical spelling.
	Image string `json:"image,omitzero"`
	// Lease and RequireState tell whether the job may need room for a new scope.
	Lease        bool `json:"lease,omitzero"`
	RequireState bool `json:"require_state,omitzero"`
	// StartOnly keeps it out of its tenant's count of jobs.
	StartOnly bool `json:"start_only,omitzero"`
	// Attended means that it starts no session once its producer has gone.
	Attended bool `json:"attended,omitzero"`
	// MaxSessions and LeaveRoom are those of a [SessionLimit], for a job that may start a session.
	MaxSessions int  `json:"max_sessions,omitzero"`
	LeaveRoom   bool `json:"leave_room,omitzero"`
	// Index is the job's place in a detached batch.
	Index *int `json:"index,omitzero"`
}

// Entry is a job in its stored form.
type Entry struct {
	head       head
	meta, body []byte
}

// NewEntry encodes a valid job that has an id. Its defaults stay unfilled: they
// are the worker's to choose. With live, the worker stores output as it comes.
func NewEntry(job jobs.Job, live bool) (*Entry, error) {
	job.Sandbox = cmp.Or(job.Sandbox, jobs.DefaultSandbox)
	meta := []byte(job.Metadata)
	job.Metadata = nil
	body, err := json.Marshal(&job, lenient)
	if err != nil {
		return nil, fmt.Errorf("encode the job: %w", err)
	}
	digest := sha256.New()
	digest.Write(body)
	digest.Write(meta)
	entry := &Entry{meta: meta, body: body, head: head{
		Format: Format, Ref: fleet.JobRef(job.Tenant, job.ID), ID: job.ID, Tenant: job.Tenant, Sandbox: job.Sandbox,
		Priority: cmp.Or(job.Priority, jobs.PriorityNormal), Digest: hex.EncodeToString(digest.Sum(nil)[:fleet.RefLength/2]),
		Size: len(body) + len(meta), Scope: job.Scope, TimeoutMS: milliseconds(job.TimeoutSeconds.Duration()),
		Retries: job.Retries, Live: live,
	}}
	if job.Image != "" {
		entry.head.Image = imageinfo.Canonical(job.Image)
	}
	entry.head.Lease, entry.head.RequireState, entry.head.StartOnly = job.Lease != nil, job.RequireState, job.StartOnly
	if job.Batch != "" {
		entry.head.Batch = batchRef(job.Tenant, job.Batch)
	}
	if job.Identity.Session != "" {
		entry.head.Identity, entry.head.ScopeKeys = job.Identity, map[jobs.Scope]string{}
		for _, job.Scope = range []jobs.Scope{jobs.ScopeSession, jobs.ScopeInvocation} {
			entry.head.ScopeKeys[job.Scope] = job.ScopeKey()
		}
	}
	return entry, nil
}

// Attend makes the job start no session, and be cancelled instead, once its producer has gone.
func (e *Entry) Attend() { e.head.Attended = true }

// SessionLimit bounds the sessions that a tenant's jobs start. The zero value does not.
type SessionLimit struct {
	// Max refuses a job, with [fleet.ErrQuota], that could start one more.
	Max int
	// LeaveRoom makes a new leased session wait while its tenant has its share of a worker's room.
	LeaveRoom bool
}

// Limit applies to any session that the job starts.
func (e *Entry) Limit(limit SessionLimit) {
	if e.head.ScopeKeys != nil && !e.head.RequireState {
		e.head.MaxSessions, e.head.LeaveRoom = limit.Max, limit.LeaveRoom
	}
}

// Ref names the job.
func (e *Entry) Ref() fleet.Ref { return e.head.Ref }

// entryArgs is an entry as scripts take it: the numbers of its attachments. One that has its result
// already has that and a status instead.
type entryArgs struct {
	Head   int    `json:"head,omitzero"`
	Meta   int    `json:"meta,omitzero"`
	Body   int    `json:"body,omitzero"`
	Status string `json:"status,omitzero"`
	Result int    `json:"result,omitzero"`
}

func (e *Entry) attachTo(attached *attachments) entryArgs {
	return entryArgs{Head: attached.add(encode(&e.head)), Meta: attached.add(e.meta), Body: attached.add(e.body)}
}

// stub is the job without its body: enough to write a result for it.
func (h *head) stub(meta string) jobs.Job {
	job := jobs.Job{ID: h.ID, Tenant: h.Tenant, Sandbox: h.Sandbox}
	if meta != "" {
		job.Metadata = []byte(meta)
	}
	return job
}

func (h *head) job(meta, body string) (jobs.Job, error) {
	job := h.stub(meta)
	if h.Format > Format {
		return job, fmt.Errorf("the job is stored in format %d, and this version of sandq reads only up to %d", h.Format,
			Format)
	}
	err := decode(body, &job)
	return job, err
}

// DecodeResult reads a stored result.
func DecodeResult(text string) (result jobs.Result, err error) {
	err = decode(text, &result)
	return result, err
}

// encode is for our own records, which always have a JSON form.
func encode(value any) []byte {
	data, err := json.Marshal(value, lenient)
	if err != nil {
		panic(err)
	}
	return data
}

func decode(text string, value any) error {
	if err := json.Unmarshal([]byte(text), value, lenient); err != nil {
		return fmt.Errorf("a record in Redis is damaged: %w", err)
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
