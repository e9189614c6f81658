package images

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/image"

	"github.com/sandq/sandq/internal/imageinfo"
)

const (
	// pullsAhead is how many run at once. A job's own pull never waits for them.
	pullsAhead = 3
	// mostNotes bounds the queue of pulls, and the failures that are remembered.
	mostNotes = 4096
	// listingLife spares an engine with hundreds of images from listing them for every question.
	listingLife = 10 * time.Second
)

// PullAhead queues the images that the engine lacks, and returns at once.
func (s *Store) PullAhead(ctx context.Context, names []string) error {
	present, err := s.listed(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return errClosed
	}
	if len(s.queue)+len(names) > mostNotes {
		return fmt.Errorf("%d images already wait to be pulled, and the limit is %d", len(s.queue), mostNotes)
	}
	for _, name := range names {
		name = imageinfo.Canonical(name)
		if note, noted := s.notes[name]; noted && note.State.Pending() {
			continue
		}
		if _, found := present[name]; !found {
			s.notes[name], s.queue = imageinfo.ImageStatus{Image: name, State: imageinfo.Queued}, append(s.queue, name)
		}
	}
	for ; s.pullers < min(pullsAhead, len(s.queue)); s.pullers++ {
		s.fetching.Go(s.drainQueue)
	}
	return nil
}

func (s *Store) drainQueue() {
	for {
		s.mu.Lock()
		if len(s.queue) == 0 || s.ctx.Err() != nil {
			s.pullers--
			s.mu.Unlock()
			return
		}
		from := Source{Image: s.queue[0]}
		s.queue = s.queue[1:]
		s.mu.Unlock()
		s.forget(from.Image) // whatever was remembered, the engine did not list it
		_, err := s.Get(s.ctx, from)
		s.changed.Store(true)
		s.settle(from.Image, err)
	}
}

// Statuses lists, by name, the engine's images and those that are on their way or have failed.
func (s *Store) Statuses(ctx context.Context) ([]imageinfo.ImageStatus, error) {
	// In this order, a pull that ends meanwhile is seen in one or the other.
	s.mu.Lock()
	all := maps.Clone(s.notes)
	s.mu.Unlock()
	present, err := s.listed(ctx)
	for name, size := range present {
		if note, noted := all[name]; !noted || !note.State.Pending() {
			all[name] = imageinfo.ImageStatus{Image: name, State: imageinfo.Ready, Bytes: size}
		}
	}
	var statuses []imageinfo.ImageStatus
	for _, name := range slices.Sorted(maps.Keys(all)) {
		statuses = append(statuses, all[name])
	}
	return statuses, err
}

// listed has the size of each of the engine's images, by each of its names.
func (s *Store) listed(ctx context.Context) (map[string]int64, error) {
	s.listing.Lock()
	defer s.listing.Unlock()
	if !s.changed.Swap(false) && time.Since(s.listing.at) < listingLife {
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

// isOwnTag is true of the names that sandq gives for its own use. A snapshot's is its tenant's secret.
func isOwnTag(tag string) bool {
	return strings.HasPrefix(tag, "<none>") || slices.Contains(append([]string{markRepository, snapshotRepository}, helperRepositories...), repositoryOf(tag))
}

func (s *Store) note(name string, state imageinfo.State, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notes[name] = imageinfo.ImageStatus{Image: name, State: state, Error: reason}
}

// settle ends a pull's note. That of a failure stays until the next try.
func (s *Store) settle(name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.notes, name); err == nil {
		return
	}
	if len(s.notes) >= 2*mostNotes {
		maps.DeleteFunc(s.notes, func(_ string, note imageinfo.ImageStatus) bool { return !note.State.Pending() })
	}
	s.notes[name] = imageinfo.ImageStatus{Image: name, State: imageinfo.Failed, Error: fmt.Sprintf("%.600s", err)}
}
