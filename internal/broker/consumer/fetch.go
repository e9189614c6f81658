package consumer

import (
	"context"
	"errors"

	"github.com/sandq/sandq/internal/sessions"
)

// fetchSaved brings a session's saved files from the engine that has them to this worker's.
func (w *Worker) fetchSaved(context.Context, *sessions.Record) error { return errors.ErrUnsupported }
