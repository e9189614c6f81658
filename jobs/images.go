package jobs

import (
	"strconv"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/limits"
)

// maxImages caps the images in one request to pre-pull.
const maxImages = 1000

// CheckImages returns a [*FieldError] unless jobs may use every one of the images.
func (p *Policy) CheckImages(images []string) error {
	if len(images) > maxImages {
		return invalid("images", "has %d names; the limit is %d", len(images), maxImages)
	}
	for i, image := range images {
		field := "images." + strconv.Itoa(i)
		if len(image) > limits.MaxName {
			return invalid(field, "must have at most %d bytes", limits.MaxName)
		}
		if imageinfo.SnapshotOf(image) != "" {
			return invalid(field, "is a built image, which a worker fetches when a job needs it")
		}
		if !p.AllowsImage(image) {
			return invalid(field, "%q matches none of the allowed_images of sandbox %q", image, p.Sandbox)
		}
		if imageinfo.Validate(image) != nil {
			return invalid(field, "%q is not an image's name, such as example/task:1 in lower case", image)
		}
	}
	return nil
}
