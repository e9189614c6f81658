package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// NewBatch describes a detached batch.
type NewBatch struct {
	Tenant, ID string
	// MaxInFlight pauses the batch while the tenant has so many unfinished jobs; zero is no limit.
	MaxInFlight int
	// Sessions makes its jobs wait to start a session.
	Sessions SessionLimit
}

// Upload stores a detached batch's jobs, in input order. Nothing runs before
// Seal, and an upload that is left idle for ten minutes is deleted. It is not
// safe for concurrent use; after an error, call Abandon.
type Upload struct {
	store    *Store
	tenant   string
	ref      fleet.Ref
	nonce    string
	sessions SessionLimit

	// seen is keyed by the hash of each id that the caller chose.
	seen         map[[16]byte]earlier
	sent, total  int
	buffer       []entryArgs
	attached     attachments
	bufferedSize int
}

type earlier struct {
	index  int
	digest [8]byte
}

// CreateBatch begins an upload, or returns [ErrConflict] if the id is taken.
// It replaces an upload of that id that was never sealed.
func (s *Store) CreateBatch(ctx context.Context, batch NewBatch) (*Upload, error) {
	u := &Upload{store: s, tenant: batch.Tenant, ref: batchRef(batch.Tenant, batch.ID), nonce: uuid.NewString(),
		sessions: batch.Sessions, seen: map[[16]byte]earlier{}}
	created, err := s.run(ctx, createScript, args{
		"batch": u.ref, "id": batch.ID, "tenant": batch.Tenant, "tenant_limit": batch.MaxInFlight, "upload": u.nonce,
		"max_sessions": batch.Sessions.Max,
	}).Bool()
	if err != nil {
		return nil, err
	} else if !created {
		return nil, fmt.Errorf("batch %q: %w", batch.ID, fleet.ErrConflict)
	}
	return u, nil
}

// Add appends a job. Its id is scoped to the batch: a repeat shares the first
// one's result, and another body under the same id is rejected, as is an
// invalid job.
func (u *Upload) Add(ctx context.Context, job jobs.Job) error {
	if err := job.Validate(); err != nil {
		return u.AddResult(ctx, jobs.Reject(&job, err))
	}
	named := job.ID != ""
	job.Tenant, job.ID = u.tenant, cmp.Or(job.ID, uuid.NewString())
	entry, err := NewEntry(job, false)
	if err != nil {
		return err
	}
	entry.Limit(u.sessions)
	if named {
		id, digest := sha256.Sum256([]byte(job.ID)), sha256.Sum256([]byte(entry.head.Digest))
		switch first, repeated := u.seen[[16]byte(id[:])]; {
		case !repeated:
			u.seen[[16]byte(id[:])] = earlier{u.total, [8]byte(digest[:])}
		case first.digest == [8]byte(digest[:]):
			return u.append(ctx, 0, entryArgs{Status: "repeat", Result: u.attached.add([]byte(strconv.Itoa(first.index)))})
		default:
			return u.AddResult(ctx, jobs.Reject(&job,
				&jobs.FieldError{Field: "id", Reason: "an earlier job of the batch has this id and another body"}))
		}
	}
	entry.head.Ref, entry.head.Batch, entry.head.Index = fleet.HashRef("entry", u.nonce,
		strconv.Itoa(u.total)), u.ref, new(u.total)
	return u.append(ctx, entry.head.Size, entry.attachTo(&u.attached))
}

// AddResult appends a job that has its result already, such as a rejected line.
func (u *Upload) AddResult(ctx context.Context, result jobs.Result) error {
	if result.Metadata != nil && !jsontext.Value(result.Metadata).IsValid(lenient) {
		result.Metadata = nil
	}
	text := encode(&result)
	return u.append(ctx, len(text), entryArgs{Status: string(result.Status), Result: u.attached.add(text)})
}

// Seal ends the upload and lets workers admit the jobs.
func (u *Upload) Seal(ctx context.Context) error { return u.flush(ctx, true) }

// Abandon deletes what has been uploaded, in place of Seal.
func (u *Upload) Abandon(ctx context.Context) error {
	return u.store.run(ctx, deleteBatchScript, args{"batch": u.ref, "upload": u.nonce}).Err()
}

func (u *Upload) append(ctx context.Context, size int, entry entryArgs) error {
	u.buffer = append(u.buffer, entry)
	u.bufferedSize += size
	u.total++
	if u.total-u.sent < chunk && u.bufferedSize < chunkBytes {
		return nil
	}
	return u.flush(ctx, false)
}

func (u *Upload) flush(ctx context.Context, seal bool) error {
	return u.store.Retry(ctx, func() error {
		returned, err := u.store.run(ctx, appendScript, args{
			"batch": u.ref, "upload": u.nonce, "first": u.sent, "entries": u.buffer, "size": u.bufferedSize, "seal": seal,
		}, u.attached...).Result()
		if err != nil {
			return err
		}
		if err := replyOf(returned).refusal(); err != nil {
			return fmt.Errorf("store the batch: %w", err)
		}
		u.sent, u.buffer, u.attached, u.bufferedSize = u.total, nil, nil, 0
		return nil
	})
}
