package images

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/image"

	"github.com/sandq/sandq/internal/imageinfo"
)

// listingTTL is how long the engine's image list is cached: listing hundreds of images is slow.
const listingTTL = 10 * time.Second

// List maps each name of the engine's images to that image's size. It is cached for listingTTL.
func (s *Store) List(ctx context.Context) (map[string]int64, error) {
	s.listing.Lock()
	defer s.listing.Unlock()
	if !s.changed.Swap(false) && time.Since(s.listing.at) < listingTTL {
		return s.listing.sizes, nil
	}
	s.listing.at = time.Time{}
	all, err := s.engine.ImageList(ctx, image.ListOptions{})
	if err != nil {
		return nil, s.engine.Failed("listing images", err)
	}
	sizes := map[string]int64{}
	for i := range all {
		for _, name := range slices.Concat(all[i].RepoTags, all[i].RepoDigests) {
			if !isOwnTag(name) {
				sizes[imageinfo.Canonical(name)] = all[i].Size
			}
		}
	}
	s.listing.sizes, s.listing.at = sizes, time.Now()
	return sizes, nil
}

// isOwnTag reports whether a tag is internal to sandq, and so must not be listed. A snapshot's tag
// holds its id, which only its tenant may know.
func isOwnTag(tag string) bool {
	own := append([]string{markRepository, snapshotRepository, BaseRepository, LayersRepository}, helperRepositories...)
	return strings.HasPrefix(tag, "<none>") || slices.Contains(own, repositoryOf(tag))
}
