package layers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
)

// ErrTooManyLayers means that an image has no room for another layer.
var ErrTooManyLayers = fmt.Errorf("an image and the snapshots on it can have %d layers together", MaxLayers)

// Derive saves the files of a tar archive on top of an image. The result lasts as long as that image.
func (s *Store) Derive(ctx context.Context, base *Image, key string, write func(archive io.Writer) error) error {
	if len(base.Layers) >= MaxLayers {
		return ErrTooManyLayers
	}
	// No registry can name such an id, and so none can claim the layer.
	made, id := *base, "own-"+rand.Text()
	made.Layers, made.PulledBy, made.Derived = append(slices.Clone(base.Layers), id), "", key
	st, err := s.stage(&made)
	if err != nil {
		return err
	}
	defer st.close()
	layer, err := st.provide(ctx, id, func(files string) (layer layerRecord, _ error) {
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
	})
	if err != nil {
		return err
	}
	made.Bytes += layer.Bytes
	return st.publish(derivedFolder, key, &made)
}

// Derived returns what [Store.Derive] saved, or [ErrNoImage].
func (s *Store) Derived(key string) (*Image, error) { return s.findRecord(derivedFolder, key) }
