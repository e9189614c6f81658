package methods

import (
	"context"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/pool"
)

// The methods that a build needs, beside those of sessions. A built image that the worker's engine does not hold is
// [fleet.ErrNotFound].
var (
	// DescribeImage pulls an image if need be. An empty name is the sandbox's own.
	DescribeImage = fleet.Method[pool.ImageRef, imageinfo.Description]{Name: "describe_image"}
	// SaveImage makes a built image of a session's files, and returns its name.
	SaveImage = fleet.Method[SaveImageRequest, string]{Name: "save_image"}
	// CopyImage makes a built image of another image's files, and returns its name.
	CopyImage = fleet.Method[CopyImageRequest, string]{Name: "copy_image"}
	// DeleteImage deletes a built image. Containers that started from it go on.
	DeleteImage = fleet.Method[pool.ImageRef, fleet.None]{Name: "delete_image"}
)

// SaveImageRequest names a session, and says how to keep its files.
type SaveImageRequest struct {
	fleet.SessionRef
	pool.Keeping
}

// CopyImageRequest names an image, and says how to keep its files.
type CopyImageRequest struct {
	pool.ImageRef
	pool.Keeping
}

func (h host) addBuilds(table fleet.Table) {
	DescribeImage.HandleRepeatable(table, func(ctx context.Context, ref pool.ImageRef) (imageinfo.Description, error) {
		description, err := h.pool.DescribeImage(ctx, ref)
		return description, ForCaller(err)
	})
	SaveImage.Handle(table, func(ctx context.Context, request SaveImageRequest) (string, error) {
		if h.replaced(request.SessionRef) {
			return "", fleet.ErrNotFound
		}
		name, err := h.pool.SaveImage(ctx, request.Key, request.Keeping)
		return name, ForCaller(err)
	})
	CopyImage.Handle(table, func(ctx context.Context, request CopyImageRequest) (string, error) {
		name, err := h.pool.CopyImage(ctx, request.ImageRef, request.Keeping)
		return name, ForCaller(err)
	})
	DeleteImage.Handle(table, func(ctx context.Context, ref pool.ImageRef) (fleet.None, error) {
		return fleet.None{}, ForCaller(h.pool.DeleteImage(ctx, ref))
	})
}
