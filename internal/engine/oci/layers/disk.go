package layers

import (
	"errors"
	"io/fs"
	"os"

	"github.com/sandq/sandq/internal/engine/pulls"
)

// Trim calls evict with what counts against the disk limit, if there is one, and then collects.
// No other process changes the store meanwhile.
func (s *Store) Trim(evict func(pulls.Disk) error) error {
	if s.options.DiskLimit <= 0 {
		return s.Collect()
	}
	return s.collectAfter(func() error {
		disk, err := s.inventory()
		if err != nil {
			return err
		}
		return evict(disk)
	})
}

func (s *Store) inventory() (pulls.Disk, error) {
	disk := pulls.Disk{Limit: s.options.DiskLimit}
	c, err := s.takeCensus()
	if err != nil {
		return disk, err
	}
	known := map[string]layerRecord{}
	// A layer that is still being made, or is in the shared store, takes nothing.
	layer := func(id string) layerRecord {
		if _, read := known[id]; !read {
			record, failure := readLayer(s.path(layersFolder, id))
			if !errors.Is(failure, fs.ErrNotExist) {
				err = errors.Join(err, failure)
			}
			known[id] = record
		}
		return known[id]
	}
	needed := map[string]bool{}
	for _, user := range c.users {
		needed[user.origin()] = true
		for _, id := range user.Layers {
			if _, counted := known[id]; !counted && layer(id).SnapshotOf == s.options.Instance {
				disk.Snapshots += layer(id).Bytes
			}
		}
	}
	byID := map[string]*pulls.Pulled{}
	for _, r := range c.names {
		info, failure := os.Stat(r.file)
		if r.PulledBy != s.options.Instance || failure != nil {
			continue
		}
		p := byID[r.ID]
		if p == nil {
			p = &pulls.Pulled{Layers: map[string]int64{}, Needed: needed[r.ID]}
			p.Remove = func() error { return s.removeNames(p.Names) }
			byID[r.ID], disk.Pulled = p, append(disk.Pulled, p)
		}
		p.Names = append(p.Names, r.Name)
		if info.ModTime().After(p.Used) {
			p.Used = info.ModTime()
		}
	}
	for _, r := range append(c.names, c.derived...) {
		if p := byID[r.ID]; p != nil {
			for _, id := range r.Layers {
				p.Layers[id] = int64(layer(id).Bytes)
			}
		}
	}
	return disk, err
}

func (s *Store) removeNames(names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.Remove(s.path(namesFolder, recordFile(name))))
	}
	return err
}
