// Package layers is the oci engine's store of images and snapshots. Each layer is unpacked once, in
// the form that overlayfs mounts. Several processes may use a store at once, and any may be killed.
//
// Under the engine's folder, it keeps:
//
//	images/layers/ID/     a layer: its files in fs, or a session's as a stream, and layer.json
//	images/names/         a record for each name; its modification time is the last use
//	images/derived/       a record for each image that sandq made from another
//	images/snapshots/     a record for each snapshot
//	images/staging/X/     work in progress, locked by its process
//	containers/X/         the engine's own, with the record that [Store.Hold] writes
//
// A layer appears by a rename, and stays for as long as any record lists it.
package layers

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/limits"
)

const (
	layersFolder, namesFolder, derivedFolder = "layers", "names", "derived"
	snapshotsFolder, stagingFolder           = "snapshots", "staging"
	holdFile                                 = "image.json"

	// MaxLayers is below overlayfs's limit of 500, which leaves the engine some of its own.
	MaxLayers = 480
)

// ErrNoImage means that the store lacks an image, or has removed it since it was found.
var ErrNoImage = errors.New("no such image")

// Options are the settings of a [Store].
type Options struct {
	// Dir is the engine's folder, absolute. Shared, if set, is another engine's, which is only read.
	Dir, Shared string
	// Instance owns the snapshots and the images that are pulled for jobs, and DiskLimit, unless it
	// is zero, caps their size.
	Instance  string
	DiskLimit limits.Bytes
	// Logger and Progress may be nil.
	Logger   *slog.Logger
	Progress io.Writer
}

// Store is safe for concurrent use.
type Store struct {
	options Options
	// roots are the folders to search, our own first.
	roots []string
}

// Image is a record of the store.
type Image struct {
	// ID is the digest of the config, as in Docker. A snapshot has a random one, and a derived image its base's.
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	Architecture string    `json:"architecture"`
	Config       v1.Config `json:"config"`
	// Layers are ids, the lowest first.
	Layers []string     `json:"layers"`
	Bytes  limits.Bytes `json:"bytes"`
	// PulledBy is the instance that pulled it for a job, and may evict it.
	PulledBy string `json:"pulled_by,omitempty"`
	// Derived is the key that [Store.Derive] was given.
	Derived string `json:"derived,omitempty"`
	// Base is the id of the pulled or imported image under a snapshot.
	Base string `json:"base,omitempty"`
	// Origin is set for a snapshot's image, and for those derived from one.
	Origin *engine.Origin `json:"origin,omitempty"`
	// Snapshot is what the engine keeps about a snapshot.
	Snapshot json.RawMessage `json:"snapshot,omitempty"`
}

// HasID reports whether a name is the image's id, with or without "sha256:".
func (i *Image) HasID(name string) bool { return i.ID == name || i.ID == "sha256:"+name }

// origin is the id of the pulled or imported image at the bottom of this one.
func (i *Image) origin() string {
	if i.Base != "" {
		return i.Base
	}
	return i.ID
}

// Open makes the store's folders if need be.
func Open(options Options) (*Store, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	s := &Store{options: options, roots: []string{filepath.Join(options.Dir, "images")}}
	for _, folder := range []string{layersFolder, namesFolder, derivedFolder, snapshotsFolder, stagingFolder} {
		if err := os.MkdirAll(s.path(folder), 0o700); err != nil {
			return nil, err
		}
	}
	// Layers hold setuid files, which the host's other users must not reach.
	if err := os.Chmod(s.path(), 0o700); err != nil {
		return nil, err
	}
	if err := s.writeOnce("form", form()); err != nil {
		return nil, err
	}
	if options.Shared != "" {
		shared, err := filepath.Abs(filepath.Join(options.Shared, "images"))
		if err != nil {
			return nil, err
		}
		s.roots = append(s.roots, shared)
	}
	for _, root := range s.roots {
		found, err := os.ReadFile(filepath.Join(root, "form"))
		if err != nil {
			return nil, fmt.Errorf("%s is not an engine's folder that this user can read: %w", filepath.Dir(root), err)
		}
		if string(found) != form() {
			return nil, fmt.Errorf("the images in %s were unpacked %s, and would not mount correctly %s: "+
				"use another folder", filepath.Dir(root), found, form())
		}
	}
	return s, s.writeOnce("id", rand.Text())
}

// form tells the two kinds of layers apart: overlayfs reads other xattrs in a user namespace.
func form() string {
	if shim.IDs().Rootless {
		return "without root"
	}
	return "as root"
}

// ID identifies the store.
func (s *Store) ID() (string, error) {
	id, err := os.ReadFile(s.path("id"))
	return string(id), err
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.roots[0], filepath.Join(parts...))
}

// locked runs a short action under the store's lock. Whatever removes records or layers takes it
// exclusively, and whatever adds a record takes it shared.
func (s *Store) locked(take func(*flock.Flock) error, action func() error) error {
	lock := flock.New(s.path("lock"))
	if err := take(lock); err != nil {
		return fmt.Errorf("locking the image store: %w", err)
	}
	defer func() { _ = lock.Close() }()
	return action()
}

var shared, exclusive = (*flock.Flock).RLock, (*flock.Flock).Lock

func (s *Store) writeOnce(name, content string) error {
	if exists(s.path(name)) {
		return nil
	}
	return s.locked(exclusive, func() error {
		if exists(s.path(name)) {
			return nil
		}
		return writeDurably(s.path(name), []byte(content))
	})
}

// recordFile names the file for a key, which may be any text.
func recordFile(key string) string { return digest.FromString(key).Encoded() + ".json" }

// Find returns the image that has a name or an id, or [ErrNoImage].
func (s *Store) Find(name string) (*Image, error) {
	image, err := s.findRecord(namesFolder, imageinfo.Canonical(name))
	id := digest.Digest("sha256:" + strings.TrimPrefix(name, "sha256:"))
	if !errors.Is(err, ErrNoImage) || id.Validate() != nil {
		return image, err
	}
	all, err := s.List()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(image *Image) bool { return image.HasID(name) }); i >= 0 {
		return all[i], nil
	}
	return nil, ErrNoImage
}

func (s *Store) findRecord(folder, key string) (*Image, error) {
	for _, root := range s.roots {
		image, err := readRecord(filepath.Join(root, folder, recordFile(key)))
		if !errors.Is(err, ErrNoImage) {
			return image, err
		}
	}
	return nil, ErrNoImage
}

// List returns a record for each name. One of the shared store comes before ours of the same name.
func (s *Store) List() (all []*Image, _ error) {
	for _, root := range slices.Backward(s.roots) {
		records, err := readRecords(filepath.Join(root, namesFolder), "")
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			all = append(all, r.Image)
		}
	}
	return all, nil
}

// RecordUse notes that an image was used now. It fails harmlessly for one of the shared store.
func (s *Store) RecordUse(name string) {
	_ = os.Chtimes(s.path(namesFolder, recordFile(imageinfo.Canonical(name))), time.Time{}, time.Now())
}

// Hold keeps an image's layers for as long as a container's folder exists, which must be directly
// in the engine's "containers". It returns overlayfs's lowerdir, relative to the folder's "lower":
// whole paths would not fit in a mount's options.
func (s *Store) Hold(image *Image, container string) (lower string, err error) {
	record, err := json.Marshal(image)
	if err != nil {
		return "", err
	}
	var folders []string
	err = s.locked(shared, func() (err error) {
		if folders, err = s.Folders(image); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(container, holdFile), record, 0o600)
	})
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(filepath.Join(container, "lower"), 0o700); err != nil {
		return "", err
	}
	names := make([]string, len(folders))
	for i, folder := range folders {
		names[i] = strconv.Itoa(i)
		if err := os.Symlink(folder, filepath.Join(container, "lower", names[i])); err != nil {
			return "", err
		}
	}
	return strings.Join(names, ":"), nil
}

// Held returns the image that a container's folder holds.
func Held(container string) (*Image, error) { return readRecord(filepath.Join(container, holdFile)) }

// Folders returns the files of an image's layers, the topmost first. overlayfs refuses a folder
// that comes twice, and a layer's upper copy hides all of its lower one, so that is left out.
func (s *Store) Folders(image *Image) (folders []string, _ error) {
	for _, id := range slices.Backward(image.Layers) {
		folder := s.findLayer(id)
		if folder == "" {
			return nil, fmt.Errorf("%w: a layer of %s has been removed", ErrNoImage, image.Name)
		}
		if files := filepath.Join(folder, "fs"); !slices.Contains(folders, files) {
			folders = append(folders, files)
		}
	}
	return folders, nil
}

// findLayer returns a layer's folder, or "".
func (s *Store) findLayer(id string) string {
	for _, root := range s.roots {
		if folder := filepath.Join(root, layersFolder, id); exists(folder) {
			return folder
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
