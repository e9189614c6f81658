package layers

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// census is all of the store's own records at one moment.
type census struct {
	names, derived []record
	// users are the snapshots, the containers and the work in progress.
	users []record
}

func (s *Store) takeCensus() (c census, err error) {
	read := func(folder, name string) []record {
		records, failure := readRecords(folder, name)
		err = errors.Join(err, failure)
		return records
	}
	c.names, c.derived = read(s.path(namesFolder), ""), read(s.path(derivedFolder), "")
	c.users = slices.Concat(read(s.path(snapshotsFolder), ""), read(s.path(stagingFolder), holdFile),
		read(filepath.Join(s.options.Dir, "containers"), holdFile))
	return c, err
}

// Collect removes the layers that nothing lists, and what killed processes left.
func (s *Store) Collect() error { return s.collectAfter(func() error { return nil }) }

// collectAfter runs an action that may remove records, under the store's lock, and then collects.
func (s *Store) collectAfter(action func() error) error {
	var trash *staging
	err := s.locked(exclusive, func() (err error) {
		if trash, err = s.newStaging(&Image{}); err != nil {
			return err
		}
		return errors.Join(s.dropAbandoned(trash), action(), s.dropUnlisted(trash))
	})
	if trash != nil {
		trash.close() // this is the slow part, and needs no lock
	}
	return err
}

// take moves a file or folder into a staging folder that is about to be removed.
func (st *staging) take(path string) error {
	err := os.Rename(path, filepath.Join(st.folder, filepath.Base(path)))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

func (s *Store) dropAbandoned(trash *staging) error {
	entries, err := os.ReadDir(s.path(stagingFolder))
	for _, entry := range entries {
		folder := s.path(stagingFolder, entry.Name())
		lock := stagingLock(folder)
		if abandoned, _ := lock.TryLock(); abandoned {
			err = errors.Join(err, trash.take(folder))
		}
		_ = lock.Close()
	}
	return err
}

func (s *Store) dropUnlisted(trash *staging) error {
	c, err := s.takeCensus()
	if err != nil {
		return err
	}
	named, err := s.List()
	if err != nil {
		return err
	}
	bases, listed := map[string]bool{}, map[string]bool{}
	for _, image := range named {
		bases[image.ID] = true
	}
	for _, r := range c.users {
		bases[r.ID] = true
	}
	for _, r := range slices.Concat(c.names, c.users, c.derived) {
		if !bases[r.ID] { // a derived image whose base has gone
			if err := trash.take(r.file); err != nil {
				return err
			}
			continue
		}
		for _, id := range r.Layers {
			listed[id] = true
		}
	}
	entries, err := os.ReadDir(s.path(layersFolder))
	for _, entry := range entries {
		if !listed[strings.TrimSuffix(entry.Name(), ".lock")] {
			err = errors.Join(err, trash.take(s.path(layersFolder, entry.Name())))
		}
	}
	return err
}
