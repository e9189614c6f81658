package batch

import (
	"context"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// Keeper holds a batch's jobs and results outside the process that runs its
// window, so that another can take over.
type Keeper[T any] interface {
	// Submit replaces the backend's Submit. try counts from 0.
	Submit(ctx context.Context, value T, try int) (service.Pending, error)
	// Keep replaces the results file. It gets each final result, in any order, and none once the
	// batch's context has ended.
	Keep(ctx context.Context, value T, result *jobs.Result)
	Marks
}
