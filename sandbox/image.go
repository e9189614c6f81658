package sandbox

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	imagetypes "github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/pkg/jsonmessage"
	"golang.org/x/term"
)

// dockerHubKey is the name under which `docker login` files Docker Hub.
const dockerHubKey = "https://index.docker.io/v1/"

// image is an image that the engine has. Containers are made from its id, so
// a tag that moves does not change a running sandbox.
type image struct {
	id      string
	user    string
	volumes []string
	// plain is set once the image has turned out to have no usable python3.
	plain atomic.Bool
}

// imageStore gets each image once, however many callers want it at a time.
type imageStore struct {
	engine   *engine
	progress io.Writer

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

// get returns the named image, pulling it if the engine lacks it.
func (s *imageStore) get(ctx context.Context, name string) (*image, error) {
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		return nil, errClosed
	}
	f := s.fetches[name]
	if f == nil {
		f = &fetch{done: make(chan struct{})}
		s.fetches[name] = f
		s.fetching.Go(func() {
			defer close(f.done)
			if f.image, f.err = s.inspectOrPull(s.ctx, name); f.err != nil {
				s.forget(name)
			}
		})
	}
	s.mu.Unlock()
	select {
	case <-f.done:
		return f.image, f.err
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for image %s: %w", name, context.Cause(ctx))
	}
}

// forget makes the next get ask the engine again.
func (s *imageStore) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.fetches, name)
}

func (s *imageStore) inspectOrPull(ctx context.Context, name string) (*image, error) {
	found, err := s.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		if err := s.pull(ctx, name); err != nil {
			return nil, fmt.Errorf("image %s is not on the engine and could not be pulled (check its name, `docker login` and the network): %w", name, err)
		}
		found, err = s.engine.ImageInspect(ctx, name)
	}
	if err != nil {
		return nil, s.engine.failed("inspecting image "+name, err)
	}
	result := &image{id: found.ID}
	if found.Config != nil {
		result.user = found.Config.User
		for _, volume := range slices.Sorted(maps.Keys(found.Config.Volumes)) {
			result.volumes = append(result.volumes, path.Join("/", volume))
		}
	}
	return result, nil
}

func (s *imageStore) pull(ctx context.Context, name string) error {
	login, err := registryLogin(name)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(s.progress, "Pulling %s\n", name)
	messages, err := s.engine.ImagePull(ctx, name, imagetypes.PullOptions{RegistryAuth: login})
	if err != nil {
		return err
	}
	return s.show(messages)
}

// show relays the messages of a pull or a build, and returns their error.
func (s *imageStore) show(messages io.ReadCloser) error {
	defer func() { _ = messages.Close() }()
	var descriptor uintptr
	file, isFile := s.progress.(interface{ Fd() uintptr })
	if isFile {
		descriptor = file.Fd()
	}
	return jsonmessage.DisplayJSONMessagesStream(messages, s.progress, descriptor, isFile && term.IsTerminal(int(descriptor)), nil)
}

// registryLogin finds what `docker login` saved for an image's registry.
func registryLogin(name string) (string, error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", err
	}
	key := reference.Domain(named)
	if key == "docker.io" {
		key = dockerHubKey
	}
	// Like the docker command, go on without a login if a helper fails: the image may be public.
	login, _ := config.LoadDefaultConfigFile(io.Discard).GetAuthConfig(key)
	return registry.EncodeAuthConfig(registry.AuthConfig(login))
}
