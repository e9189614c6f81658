package layers

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandq/sandq/internal/engine/oci/shim"
)

// staging is a folder for work in progress. It holds an image's layers until the image has its
// record. Once its lock is free, its process has died and any other may remove it.
type staging struct {
	store  *Store
	folder string
	lock   *flock.Flock
	// unshared makes provide disregard the shared store.
	unshared bool
}

func (s *Store) stage(image *Image) (st *staging, err error) {
	err = s.locked(shared, func() error {
		st, err = s.newStaging(image)
		return err
	})
	return st, err
}

// Pin keeps an image's layers, even if its name moves, until release is called or this process ends.
func (s *Store) Pin(image *Image) (release func(), _ error) {
	st, err := s.stage(image)
	if err != nil {
		return nil, err
	}
	return st.close, nil
}

// newStaging needs the store's lock.
func (s *Store) newStaging(image *Image) (*staging, error) {
	record, err := json.Marshal(image)
	if err != nil {
		return nil, err
	}
	folder := s.path(stagingFolder, rand.Text())
	if err := os.Mkdir(folder, 0o700); err != nil {
		return nil, err
	}
	st := &staging{store: s, folder: folder, lock: stagingLock(folder)}
	err = st.lock.Lock()
	if err == nil {
		err = os.WriteFile(filepath.Join(folder, holdFile), record, 0o600)
	}
	if err != nil {
		st.close()
		return nil, err
	}
	return st, nil
}

func stagingLock(folder string) *flock.Flock { return flock.New(filepath.Join(folder, "lock")) }

func (st *staging) close() {
	if err := shim.RemoveAll(context.Background(), st.folder); err != nil {
		st.store.options.Logger.Warn("could not remove unused layers", "error", err)
	}
	_ = st.lock.Close()
}

// provide returns a layer's record. If the store lacks the layer, fill makes its files.
func (st *staging) provide(
	ctx context.Context, id string, fill func(files string) (layerRecord, error),
) (layer layerRecord, err error) {
	s := st.store
	lock := flock.New(s.path(layersFolder, id+".lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return layer, err
	}
	defer func() { _ = lock.Close() }()
	if folder := s.findLayer(id); folder != "" && (!st.unshared || folder == s.path(layersFolder, id)) {
		return readLayer(folder)
	}
	folder := filepath.Join(st.folder, id)
	if err := os.MkdirAll(filepath.Join(folder, "fs"), 0o755); err != nil {
		return layer, err
	}
	if layer, err = fill(filepath.Join(folder, "fs")); err != nil {
		return layer, err
	}
	if !exists(filepath.Join(folder, streamFile)) { // that is synced alone, which is quicker
		if err := syncFiles(folder); err != nil {
			return layer, err
		}
	}
	if err := writeJSON(filepath.Join(folder, "layer.json"), layer); err != nil {
		return layer, err
	}
	return layer, os.Rename(folder, s.path(layersFolder, id))
}

// publish gives the image a record.
func (st *staging) publish(folder, key string, image *Image) error {
	s := st.store
	return s.locked(shared, func() error { return writeJSON(s.path(folder, recordFile(key)), image) })
}
