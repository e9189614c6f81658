package docker

import (
	"context"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Call asks the supervisor about the processes beside the container's steps.
func (c *Container) Call(ctx context.Context, request wire.Request, input []byte) ([]byte, error) {
	return c.conn.Call(ctx, request, input)
}
