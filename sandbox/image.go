package sandbox

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"
)

// source says where an image comes from: a name, or a folder to build.
type source struct {
	image, folder string
	args          map[string]string
}

func (d *Definition) source() source { return source{d.Image, d.DockerPath, d.BuildArgs} }

// sources lists every image that the definition needs, the sandbox's own first.
func (d *Definition) sources() []source {
	sources := []source{d.source()}
	for i := range d.Services {
		sources = append(sources, d.Services[i].source())
	}
	if d.Proxy.Image != "" {
		sources = append(sources, d.proxySource())
	}
	return sources
}

func (s source) String() string { return s.image + s.folder }

// image is an image that the engine has. Containers are made from its id, so
// a tag that moves does not change a running sandbox.
type image struct {
	id      string
	name    string
	user    string
	path    string // its PATH
	volumes []string
	// plain is set once the image has turned out to have no usable python3.
	plain atomic.Bool
}

// imageStore gets each image once, however many callers want it at a time.
type imageStore struct {
	engine   *engine
	progress io.Writer
	// rebuild ignores earlier builds and the build cache; rebuilt holds the tags done so far.
	rebuild bool
	rebuilt sync.Map

	// Fetches outlive an impatient caller, since the next job needs the same
	// image; they end with the store.
	ctx      context.Context
	cancel   context.CancelFunc
	fetching sync.WaitGroup

	mu      sync.Mutex
	fetches map[string]*fetch
}

type fetch struct {
	done  chan struct{}
	image *image
	err   error
}

func newImageStore(engine *engine, progress io.Writer) *imageStore {
	if progress == nil {
		progress = io.Discard
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &imageStore{engine: engine, progress: progress, ctx: ctx, cancel: cancel, fetches: map[string]*fetch{}}
}

func (s *imageStore) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.fetching.Wait()
}

// get returns an image, pulling or building it if the engine lacks it.
func (s *imageStore) get(ctx context.Context, from source) (*image, error) {
	key := fmt.Sprintf("%q %q %q", from.image, from.folder, from.args)
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		return nil, errClosed
	}
	f := s.fetches[key]
	if f == nil {
		f = &fetch{done: make(chan struct{})}
		s.fetches[key] = f
		s.fetching.Go(func() {
			defer close(f.done)
			if f.image, f.err = s.obtain(s.ctx, from); f.err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.fetches, key)
			}
		})
	}
	s.mu.Unlock()
	select {
	case <-f.done:
		return f.image, f.err
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for image %s: %w", from, context.Cause(ctx))
	}
}

func (s *imageStore) getAll(ctx context.Context, sources []source) (images []*image, err error) {
	for _, from := range sources {
		image, err := s.get(ctx, from)
		if err != nil {
			return nil, err
		}
		images = append(images, image)
	}
	return images, nil
}

// has reports whether get would neither pull nor build.
func (s *imageStore) has(ctx context.Context, from source) (bool, error) {
	name := from.image
	if from.folder != "" {
		r, err := readRecipe(from.folder, from.args, 0)
		if err != nil {
			return false, err
		}
		name = r.tag
	}
	_, err := s.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, s.engine.failed("inspecting image "+name, err)
}

// forgetAll makes each get ask the engine again.
func (s *imageStore) forgetAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.fetches)
}

func (s *imageStore) obtain(ctx context.Context, from source) (*image, error) {
	name := from.image
	if from.folder != "" {
		r, err := readRecipe(from.folder, from.args, 0)
		if err == nil {
			err = s.build(ctx, r)
		}
		if err != nil {
			return nil, err
		}
		name = r.tag
	}
	found, err := s.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) && from.folder == "" {
		if err := s.pull(ctx, name); err != nil {
			return nil, fmt.Errorf("image %s is not on the engine and could not be pulled (check its name, `docker login` and the network): %w", name, err)
		}
		found, err = s.engine.ImageInspect(ctx, name)
	}
	if err != nil {
		return nil, s.engine.failed("inspecting image "+name, err)
	}
	result := &image{id: found.ID, name: name}
	if found.Config != nil {
		result.user = found.Config.User
		for _, variable := range found.Config.Env {
			if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
				result.path = value
			}
		}
		for _, volume := range slices.Sorted(maps.Keys(found.Config.Volumes)) {
			result.volumes = append(result.volumes, path.Join("/", volume))
		}
	}
	return result, nil
}
