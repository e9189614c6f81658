package service

import (
	"context"
	"slices"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// CreateBatch implements [Batches].
func (q *Queue) CreateBatch(ctx context.Context, caller Caller, id string) (*store.Upload, error) {
	audit.Note(ctx, "batch", id)
	return q.Store.CreateBatch(ctx, store.NewBatch{
		Tenant: caller.Tenant, ID: id, MaxInFlight: caller.MaxInFlight, Sessions: sessionLimit(caller),
	})
}

// ListBatches implements [Batches].
func (q *Queue) ListBatches(ctx context.Context, caller Caller) ([]fleet.Batch, error) {
	all, err := q.Store.Batches(ctx)
	return slices.DeleteFunc(all, func(batch fleet.Batch) bool { return batch.Tenant != caller.Tenant }), err
}

// Batch implements [Batches].
func (q *Queue) Batch(ctx context.Context, caller Caller, id string) (fleet.Batch, error) {
	return q.Store.Batch(ctx, caller.Tenant, id)
}

// BatchResults implements [Batches].
func (q *Queue) BatchResults(ctx context.Context, caller Caller, id string, from, limit int) ([]jobs.Result, error) {
	return q.Store.BatchResults(ctx, caller.Tenant, id, from, limit)
}

// CancelBatch implements [Batches].
func (q *Queue) CancelBatch(ctx context.Context, caller Caller, id string) error {
	// The store would also cancel loose jobs that merely name this key.
	if _, err := q.Batch(ctx, caller, id); err != nil {
		return err
	}
	return q.Store.CancelBatch(ctx, caller.Tenant, id)
}

// DeleteBatch implements [Batches].
func (q *Queue) DeleteBatch(ctx context.Context, caller Caller, id string) error {
	if _, err := q.Batch(ctx, caller, id); err != nil {
		return err
	}
	return q.Store.DeleteBatch(ctx, caller.Tenant, id)
}
