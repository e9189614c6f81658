package batch

import (
	"context"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// Keeper holds a batch's jobs and results outside the process that runs its
// window, so that another can take over.
type Keeper[T any] interface {
	// Submit stands in for the backend's. try counts from 0.
	Submit(ctx context.Context, value T, try int) (service.Pending, error)
	// Keep stands in for the results file. Results come as they are final, in any
	// order, and none comes once the batch's context has ended.
	Keep(ctx context.Context, value T, result *jobs.Result)
	Marks
}
