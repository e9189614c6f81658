package consumer

import (
	"context"

	"github.com/sandq/sandq/internal/broker/copies"
	"github.com/sandq/sandq/internal/sessions"
)

// fetchSaved brings a session's saved files from the engine that has them to this worker's.
func (w *Worker) fetchSaved(ctx context.Context, record *sessions.Record) error {
	ref := copies.Ref{Sandbox: record.Sandbox, Tenant: record.Tenant, ID: record.Saved, Engine: record.Engine}
	return w.copies.FetchFrom(ctx, ref)
}
