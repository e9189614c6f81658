package layers

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/limits"
)

// SnapshotPrefix begins the name of a snapshot's image. [Store.Find] finds none of those.
const SnapshotPrefix = "sandq-snapshot:"

// streamFile is in the folder of a session's layer, which is never mounted.
const streamFile = "stream"

// Draft keeps an image's layers, those that are still to be added too, until it is closed.
type Draft struct{ staging *staging }

// Draft begins a snapshot. The caller closes it.
func (s *Store) Draft(image *Image) (*Draft, error) {
	if len(image.Layers) > MaxLayers {
		return nil, ErrTooManyLayers
	}
	st, err := s.stage(image)
	return &Draft{st}, err
}

// Unshare makes [Draft.Add] disregard the shared store, whose owner may delete a snapshot at any time.
func (d *Draft) Unshare() { d.staging.unshared = true }

// Folder is for the caller's own files, and goes with the draft.
func (d *Draft) Folder() string { return d.staging.folder }

// Close leaves the layers of a draft that was not published to [Store.Collect].
func (d *Draft) Close() { d.staging.close() }

// Publish gives the snapshot its record, in place of any other of that key.
func (d *Draft) Publish(key string, image *Image) error {
	if _, err := d.staging.store.Folders(image); err != nil {
		return err
	}
	return d.staging.publish(snapshotsFolder, key, image)
}

// Add makes one of the draft's layers from the stream that write produces, unless the store has it, and
// returns its size.
func (d *Draft) Add(
	ctx context.Context, layer engine.Layer, most limits.Bytes, write func(io.Writer) error,
) (limits.Bytes, error) {
	made, err := d.staging.provide(ctx, layer.ID, func(files string) (layerRecord, error) {
		stream, written := engine.Pipe(write)
		var size int64
		check := func(to io.Writer) (err error) {
			size, err = changes.Copy(to, stream, int64(most))
			return err
		}
		var err error
		if layer.Kind == engine.KindSession {
			err = keepStream(filepath.Join(filepath.Dir(files), streamFile), check)
		} else {
			err = unpackStream(ctx, files, check)
		}
		if failure := written(); err == nil {
			err = failure
		}
		return layerRecord{Bytes: limits.Bytes(size), SnapshotOf: d.staging.store.options.Instance}, err
	})
	return made.Bytes, err
}

func keepStream(name string, write func(io.Writer) error) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = write(file)
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func unpackStream(ctx context.Context, files string, write func(io.Writer) error) error {
	stream, pipe, err := os.Pipe()
	if err != nil {
		return err
	}
	unpacked := make(chan error, 1)
	go func() {
		_, err := unpackInShim(ctx, changes.Target{Root: files, Overlay: overlayXattrs()}, stream)
		_ = stream.Close()
		unpacked <- err
	}()
	err = write(pipe)
	_ = pipe.Close()
	// If the pipe broke, the unpacking failed first.
	failure := <-unpacked
	if broken, ok := errors.AsType[*os.PathError](err); err == nil || (ok && broken.Path == pipe.Name()) {
		return errors.Join(failure, err)
	}
	return err
}

// overlayXattrs begins the names of overlayfs's own.
func overlayXattrs() string {
	if shim.IDs().Rootless {
		return "user.overlay."
	}
	return "trusted.overlay."
}

// Tree describes a layer's files, or a container's upper folder.
func Tree(folder string) changes.Tree { return changes.Tree{Root: folder, Overlay: overlayXattrs()} }

var (
	unpackInShim = shim.Register("layers.unpack",
		func(_ context.Context, into changes.Target, stream []*os.File) (struct{}, error) {
			return struct{}{}, changes.Unpack(changes.NewReader(stream[0], math.MaxInt64/2), into)
		})
	packInShim = shim.Register("layers.pack",
		func(_ context.Context, trees []changes.Tree, files []*os.File) (struct{}, error) {
			for i := range trees {
				if trees[i].Root == "" {
					trees[i].Root = "/proc/self/fd/" + strconv.Itoa(int(files[1].Fd()))
				}
			}
			return struct{}{}, changes.Pack(files[0], trees...)
		})
)

// Pack writes the stream of some trees. One with no Root is in the open folder, which may otherwise be nil.
func Pack(ctx context.Context, to io.Writer, trees []changes.Tree, folder *os.File) error {
	return FromShim(ctx, to, func(pipe *os.File) error {
		files := []*os.File{pipe}
		if folder != nil {
			files = append(files, folder)
		}
		_, err := packInShim(ctx, trees, files...)
		return err
	})
}

// FromShim copies what a call to the shim writes to a pipe.
func FromShim(ctx context.Context, to io.Writer, call func(pipe *os.File) error) error {
	stream, pipe, err := os.Pipe()
	if err != nil {
		return err
	}
	called := make(chan error, 1)
	go func() {
		err := call(pipe)
		_ = pipe.Close()
		called <- err
	}()
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	defer stop()
	_, err = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{stream}, make([]byte, 256<<10))
	_ = stream.Close()
	switch failure := <-called; {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	default:
		return failure
	}
}

// Send writes the stream of a layer that the caller keeps from being collected.
func (s *Store) Send(ctx context.Context, layer string, to io.Writer) error {
	folder := s.findLayer(layer)
	if folder == "" {
		return ErrNoImage
	}
	stream, err := os.Open(filepath.Join(folder, streamFile))
	if errors.Is(err, os.ErrNotExist) {
		return Pack(ctx, to, []changes.Tree{Tree(filepath.Join(folder, "fs"))}, nil)
	} else if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	_, err = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{stream}, make([]byte, 256<<10))
	return err
}

// Snapshot returns one of this store's own, or [ErrNoImage].
func (s *Store) Snapshot(key string) (*Image, error) {
	return readRecord(s.path(snapshotsFolder, recordFile(key)))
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
func (s *Store) DeleteSnapshots(keys ...string) error {
	return s.collectAfter(func() error {
		for _, key := range keys {
			if err := os.RemoveAll(s.path(snapshotsFolder, recordFile(key))); err != nil {
				return err
			}
		}
		return nil
	})
}

// ExpireSnapshots removes the snapshots that have expired as it holds the lock, so none that was just renewed.
func (s *Store) ExpireSnapshots(expired func(*Image) bool) error {
	return s.collectAfter(func() error {
		records, err := readRecords(s.path(snapshotsFolder), "")
		for _, r := range records {
			if expired(r.Image) {
				err = errors.Join(err, os.Remove(r.file))
			}
		}
		return err
	})
}

// Has reports whether the store has all of these layers.
func (s *Store) Has(layers ...string) bool {
	_, err := s.Folders(&Image{Layers: layers})
	return err == nil
}
