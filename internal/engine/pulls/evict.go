package pulls

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/limits"
)

// Disk is what counts against an instance's disk limit.
type Disk struct {
	Limit, Snapshots limits.Bytes
	Pulled           []*Pulled
}

// Pulled is an image that the instance pulled for its jobs.
type Pulled struct {
	// Names are those that it was pulled by.
	Names []string
	// Layers holds the size of each layer. Images that share a layer use the same key for it.
	Layers map[string]int64
	Used   time.Time
	// Needed is true if a container, a snapshot or somebody's own image depends on it.
	Needed bool
	Remove func() error
}

// Evict removes pulled images, the least recently used first, until more additional bytes fit
// within the limit.
func (s *Store[Image]) Evict(disk Disk, more limits.Bytes) (err error) {
	all := slices.SortedFunc(slices.Values(disk.Pulled), func(a, b *Pulled) int { return a.Used.Compare(b.Used) })
	fits := func(kept []*Pulled) bool { return disk.usedWith(kept)+more <= disk.Limit }
	busy := slices.DeleteFunc(slices.Clone(all), s.isIdle)
	if more > 0 && !fits(busy) { // evicting every idle image would not be enough
		return disk.fullWith(busy)
	}
	for _, victim := range slices.Clone(all) {
		if fits(all) {
			return nil
		}
		if !s.isIdle(victim) {
			continue
		}
		if failure := victim.Remove(); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		for _, name := range victim.Names {
			s.Forget(name)
		}
		s.Logger.Info("removed the least recently used image", "image", strings.Join(victim.Names, " "),
			"used", victim.Used)
		all = slices.DeleteFunc(all, func(other *Pulled) bool { return other == victim })
	}
	if !fits(all) {
		return errors.Join(disk.fullWith(all), err)
	}
	return nil
}

func (s *Store[Image]) isIdle(p *Pulled) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !p.Needed && !slices.ContainsFunc(p.Names, func(name string) bool {
		return s.defined[name] || s.held[name] > 0 || s.statuses[name].State == imageinfo.Pulling
	})
}

func (d *Disk) fullWith(kept []*Pulled) error {
	return fmt.Errorf("%w: snapshots and images in use take %d MiB, and --image-disk is %v",
		engine.ErrDiskFull, d.usedWith(kept)/limits.MiB, d.Limit)
}

func (d *Disk) usedWith(kept []*Pulled) limits.Bytes {
	total, seen := d.Snapshots, map[string]bool{}
	for _, p := range kept {
		for key, size := range p.Layers {
			if !seen[key] {
				seen[key], total = true, total+limits.Bytes(size)
			}
		}
	}
	return total
}
