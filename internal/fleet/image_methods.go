package fleet

import "github.com/sandq/sandq/internal/imageinfo"

// The methods about the images that jobs name.
var (
	// Images queues some pulls, and lists the allowed images that a worker has, is getting or failed to get.
	Images = Method[ImagesRequest, []imageinfo.ImageStatus]{"images"}
	// PullImages returns once the worker has the images. It goes ahead of the queued pulls, as a job's own pull does.
	PullImages = Method[ImagesRequest, None]{"pull_images"}
)

// ImagesRequest names a sandbox, and images of it to pull.
type ImagesRequest struct {
	Sandbox string   `json:"sandbox"`
	Pull    []string `json:"pull,omitempty"`
	// Tenant is whose turn the queued pulls take.
	Tenant string `json:"tenant,omitempty"`
}
