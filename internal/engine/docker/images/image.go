// Package images pulls and builds the images that sandboxes need, and removes those that jobs no longer use.
package images

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/limits"
)

// Image is an image that the engine has. Containers are made from its id, so
// a tag that moves does not change a running sandbox.
type Image struct {
	ID      string
	Name    string
	User    string
	Path    string // its PATH
	Volumes []string
	// Architecture is empty if it is not known.
	Architecture string
	// Origin is set for a snapshot's image, and Base is then the id of the image under its layers.
	Origin *engine.Origin `json:",omitempty"`
	Base   string         `json:",omitempty"`
}

// Store is the images of one engine.
type Store struct {
	*pulls.Store[*Image]
	engine   *daemon.Engine
	progress io.Writer
	// Rebuild ignores earlier builds and the build cache; rebuilt holds the tags done so far.
	Rebuild bool
	rebuilt sync.Map
	// Instance owns the images that are pulled for jobs, and DiskLimit, unless it is zero, caps
	// their total size. Set these before the first use.
	Instance  string
	DiskLimit limits.Bytes
	// Layers, which may be nil, measures what the instance's snapshots take beside their bases.
	Layers func(context.Context) (limits.Bytes, error)

	// trimming is held while images are removed.
	trimming sync.Mutex
	// listing caches the engine's list of images; changed invalidates it.
	listing struct {
		sync.Mutex
		sizes map[string]int64
		at    time.Time
	}
	changed atomic.Bool
	// checked is when each image was last seen on the engine.
	checked *lru.Cache[string, time.Time]
}

func NewStore(connected *daemon.Engine, progress io.Writer) *Store {
	if progress == nil {
		progress = io.Discard
	}
	s := &Store{engine: connected, progress: progress}
	s.checked, _ = lru.New[string, time.Time](4096)
	s.Store = pulls.NewStore(s.obtain)
	return s
}

// Has reports whether the engine has the image, so that Get would neither pull nor build.
func (s *Store) Has(ctx context.Context, from engine.ImageSource) (bool, error) {
	name, err := pulls.Tag(from)
	if err != nil {
		return false, err
	}
	_, err = s.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, s.engine.Failed("inspecting image "+name, err)
}

func (s *Store) obtain(ctx context.Context, from engine.ImageSource) (*Image, error) {
	defer s.changed.Store(true) // the listing may be older than the image
	name := from.Image
	if from.Folder != "" {
		built, err := s.buildFolder(ctx, from)
		if err != nil {
			return nil, err
		}
		name = built
	}
	found, err := s.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) && from.Folder == "" {
		if err := s.Pull(ctx, name, func() error { return s.pullAndTrim(ctx, name) }); err != nil {
			return nil, err
		}
		found, err = s.engine.ImageInspect(ctx, name)
	}
	if err != nil {
		return nil, s.engine.Failed("inspecting image "+name, err)
	}
	return Describe(&found, name), nil
}

// Describe reads what the engine says of an image.
func Describe(found *image.InspectResponse, name string) *Image {
	result := &Image{ID: found.ID, Name: name, Architecture: found.Architecture}
	if found.Config != nil {
		result.User = found.Config.User
		for _, variable := range found.Config.Env {
			if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
				result.Path = value
			}
		}
		for _, volume := range slices.Sorted(maps.Keys(found.Config.Volumes)) {
			result.Volumes = append(result.Volumes, path.Join("/", volume))
		}
	}
	return result
}
