package layers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/sandq/sandq/limits"
)

// SnapshotPrefix begins the name of a snapshot's image. [Store.Find] finds none of those.
const SnapshotPrefix = "sandq-snapshot:"

// ErrTooManyLayers means that an image has no room for another layer.
var ErrTooManyLayers = fmt.Errorf("an image and the snapshots on it can have %d layers together", MaxLayers)

// extend makes an image from another and a layer of our own. finish names the image's record.
func (s *Store) extend(
	ctx context.Context, base *Image, fill func(files string) (layerRecord, error),
	finish func(made *Image, added limits.Bytes) (folder, key string, err error),
) error {
	if len(base.Layers) >= MaxLayers {
		return ErrTooManyLayers
	}
	// No registry can name such an id, and so none can claim the layer.
	made, id := *base, "own-"+rand.Text()
	made.Layers, made.PulledBy = append(slices.Clone(base.Layers), id), ""
	st, err := s.stage(&made)
	if err != nil {
		return err
	}
	defer st.close()
	layer, err := st.provide(ctx, id, fill)
	if err != nil {
		return err
	}
	made.Bytes += layer.Bytes
	folder, key, err := finish(&made, layer.Bytes)
	if err != nil {
		return err
	}
	return st.publish(folder, key, &made)
}

// Derive saves the files of a tar archive on top of an image. The result lasts as long as that image.
func (s *Store) Derive(ctx context.Context, base *Image, key string, write func(archive io.Writer) error) error {
	fill := func(files string) (layer layerRecord, _ error) {
		lower, err := s.Folders(base)
		if err != nil {
			return layer, err
		}
		archive, writer := io.Pipe()
		written := make(chan error, 1)
		go func() {
			err := write(writer)
			_ = writer.Close()
			written <- err
		}()
		layer.Bytes, err = unpack(ctx, archive, files, lower, &allowance{most: maxDerivedBytes})
		_ = archive.Close()
		return layer, errors.Join(<-written, err)
	}
	return s.extend(ctx, base, fill, func(made *Image, _ limits.Bytes) (string, string, error) {
		made.Derived = key
		return derivedFolder, key, nil
	})
}

// Derived returns what [Store.Derive] saved, or [ErrNoImage].
func (s *Store) Derived(key string) (*Image, error) { return s.findRecord(derivedFolder, key) }

// Upper is a running container's upper folder.
type Upper struct {
	Folder string
	// Freeze stops the container's processes.
	Freeze func(ctx context.Context) (thaw func(), err error)
}

// SaveSnapshot copies a container's changes as a layer on its image. describe gets their size, and
// returns the [Image.Snapshot] of the result.
func (s *Store) SaveSnapshot(
	ctx context.Context, id string, base *Image, upper Upper, describe func(limits.Bytes) ([]byte, error),
) error {
	fill := func(files string) (layerRecord, error) {
		thaw, err := upper.Freeze(ctx)
		if err != nil {
			return layerRecord{}, err
		}
		defer thaw()
		size, err := copyInShim(ctx, struct{ From, To string }{upper.Folder, files})
		return layerRecord{Bytes: size, SnapshotOf: s.options.Instance}, err
	}
	return s.extend(ctx, base, fill, func(made *Image, added limits.Bytes) (_, _ string, err error) {
		made.ID, made.Name, made.Derived = digest.FromString(rand.Text()).String(), SnapshotPrefix+id, ""
		made.Base = base.origin()
		made.Snapshot, err = describe(added)
		return snapshotsFolder, id, errors.Join(err, ctx.Err())
	})
}

// Snapshot returns one of this store's own, or [ErrNoImage].
func (s *Store) Snapshot(id string) (*Image, error) {
	return readRecord(s.path(snapshotsFolder, recordFile(id)))
}

// Snapshots lists this store's own.
func (s *Store) Snapshots() (all []*Image, _ error) {
	records, err := readRecords(s.path(snapshotsFolder), "")
	for _, r := range records {
		all = append(all, r.Image)
	}
	return all, err
}

// DeleteSnapshots removes records, and collects. A layer stays while a container or a later snapshot has it.
func (s *Store) DeleteSnapshots(ids ...string) error {
	return s.collectAfter(func() error {
		for _, id := range ids {
			if err := os.RemoveAll(s.path(snapshotsFolder, recordFile(id))); err != nil {
				return err
			}
		}
		return nil
	})
}
