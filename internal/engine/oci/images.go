//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/bytecode"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/engine/pulls"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

// imageStore is the engine's images and snapshots.
type imageStore struct {
	spec engine.Spec
	host engine.Host
	// start starts a container from exactly this image.
	start     startFunc
	engineKey string
	store     *layers.Store
	pulls     *pulls.Store[*layers.Image]
	bytecode  *bytecode.Images
	// unpin releases the spec's own images.
	unpin []func()
}

type startFunc func(context.Context, engine.Request, *layers.Image) (*engine.Container, error)

var _ engine.ImageStore = (*imageStore)(nil)

func newImageStore(spec engine.Spec, host engine.Host, start startFunc) (*imageStore, error) {
	store, err := openLayers(host)
	if err != nil {
		return nil, err
	}
	id, err := store.ID()
	if err != nil {
		return nil, err
	}
	s := &imageStore{
		spec: spec, host: host, start: start, engineKey: text.Digest(id)[:8], store: store,
		bytecode: bytecode.New(host.Logger),
	}
	s.pulls = pulls.NewStore(s.obtain)
	s.pulls.Logger = host.Logger
	return s, nil
}

func (s *imageStore) close() {
	s.bytecode.Close()
	s.pulls.Close()
	for _, release := range s.unpin {
		release()
	}
}

// prepareImages gets the spec's images, and returns the id of the sandbox's own.
func (s *imageStore) prepareImages(ctx context.Context) (id string, err error) {
	all, err := s.pulls.GetAll(ctx, s.spec.Sources())
	if err != nil {
		return "", err
	}
	for _, image := range all { // a tag that moves must not change a running sandbox
		release, err := s.store.Pin(image)
		if err != nil {
			return "", err
		}
		s.unpin = append(s.unpin, release)
	}
	if !s.spec.Machine {
		s.bytecode.Prepare(ctx, s.bytecodeBase(all[0]), all[0].Config.Env)
	}
	return all[0].ID, nil
}

func (s *imageStore) serviceImage(ctx context.Context, from engine.ImageSource) (*layers.Image, error) {
	return s.pulls.Get(ctx, from)
}

// startContainer starts a container from the image that the request asks for.
func (s *imageStore) startContainer(ctx context.Context, r engine.Request) (*engine.Container, error) {
	c, err := s.startOnce(ctx, r)
	if errors.Is(err, layers.ErrNoImage) { // another process evicted or replaced it
		s.pulls.ForgetAll()
		s.bytecode.ForgetAll()
		c, err = s.startOnce(ctx, r)
	}
	return c, err
}

func (s *imageStore) startOnce(ctx context.Context, r engine.Request) (*engine.Container, error) {
	image, err := s.imageFor(ctx, r)
	if err != nil {
		return nil, err
	}
	if r.SnapshotID() != "" {
		return s.startSnapshot(ctx, r, image)
	}
	return s.startFastest(ctx, r, image)
}

// startFastest starts a container from an image, or from one that was derived from it for speed.
func (s *imageStore) startFastest(
	ctx context.Context, r engine.Request, image *layers.Image,
) (*engine.Container, error) {
	switch {
	case r.Layer != "":
		if layered, err := s.store.Derived(s.spec.LayerKey(image.ID, r)); err == nil {
			image = layered
		}
	case !s.spec.Machine:
		return s.bytecode.Start(ctx, r, s.bytecodeBase(image))
	}
	return s.start(ctx, r, image)
}

func (s *imageStore) imageFor(ctx context.Context, r engine.Request) (*layers.Image, error) {
	switch {
	case r.SnapshotID() != "":
		image, manifest, err := s.findSnapshot(r.Tenant, r.SnapshotID())
		if err == nil && !r.Admits(&manifest) {
			return nil, engine.ErrNoSnapshot
		}
		return image, err
	case r.Image != "":
		return s.pulls.Get(ctx, engine.ImageSource{Image: r.Image})
	}
	return s.pulls.Get(ctx, s.spec.Image)
}

// obtain finds an image, and pulls it if the store lacks it.
func (s *imageStore) obtain(ctx context.Context, from engine.ImageSource) (*layers.Image, error) {
	if from.Folder != "" {
		name, err := s.buildFolder(ctx, from, false)
		if err != nil {
			return nil, err
		}
		return s.store.Find(name)
	}
	image, err := s.store.Find(from.Image)
	if !errors.Is(err, layers.ErrNoImage) {
		return image, err
	}
	if err := s.refuseSnapshot(from.Image); err != nil {
		return nil, err
	}
	if err := s.pulls.Pull(ctx, from.Image, func() error { return s.pullAndTrim(ctx, from.Image) }); err != nil {
		return nil, err
	}
	return s.store.Find(from.Image)
}

func (s *imageStore) pullAndTrim(ctx context.Context, name string) error {
	if err := s.store.Pull(ctx, name, !s.pulls.IsDefined(name)); err != nil {
		advice := "check its name, `docker login` and the network, or use `sandq images import`"
		if errors.Is(err, layers.ErrOtherPlatform) {
			advice = "use a host that it is made for or, to emulate it, `sandq images import`"
		}
		err = fmt.Errorf("image %s is not on the engine and could not be pulled (%s): %w", name, advice, err)
		return errors.Join(err, s.store.Collect())
	}
	if err := s.makeRoom(0); err != nil {
		s.host.Logger.Warn("could not bring images within the disk limit", "error", err)
	}
	return nil
}

func (s *imageStore) makeRoom(more limits.Bytes) error {
	return s.store.Trim(func(disk pulls.Disk) error { return s.pulls.Evict(disk, more) })
}

// MissingImages lists the images that Prepare would pull, and the folders that it would build.
func (s *imageStore) MissingImages(context.Context) (missing []string, _ error) {
	for _, from := range s.spec.Sources() {
		name, err := pulls.Tag(from)
		if err == nil {
			_, err = s.store.Find(name)
		}
		if errors.Is(err, layers.ErrNoImage) {
			missing = append(missing, from.String())
		} else if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

// Build pulls or builds the spec's images, and returns their names.
func (s *imageStore) Build(ctx context.Context, rebuild bool) (names []string, err error) {
	for _, from := range s.spec.Sources() {
		name := from.Image
		if from.Folder != "" {
			name, err = s.buildFolder(ctx, from, rebuild)
		} else {
			_, err = s.pulls.GetAll(ctx, []engine.ImageSource{from})
		}
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

// UseImage gets a job's image, and protects it from eviction until release is called.
func (s *imageStore) UseImage(ctx context.Context, name string, waiting func() (done func())) (func(), error) {
	release := s.pulls.Hold(name)
	_, err := s.store.Find(name)
	if errors.Is(err, layers.ErrNoImage) {
		s.pulls.Forget(name)
		defer waiting()()
		_, err = s.pulls.Get(ctx, engine.ImageSource{Image: name})
	}
	if err != nil {
		release()
		return nil, err
	}
	s.store.RecordUse(name)
	return release, nil
}

// Images starts to pull the named images, and lists all that the engine has or is pulling.
func (s *imageStore) Images(ctx context.Context, tenant string, pull []string) ([]imageinfo.ImageStatus, error) {
	if err := s.pulls.PullAhead(ctx, tenant, pull, s.listImages); err != nil {
		return nil, err
	}
	return s.pulls.Statuses(ctx, s.listImages)
}

func (s *imageStore) listImages(context.Context) (map[string]int64, error) {
	all, err := s.store.List()
	sizes := map[string]int64{}
	for _, image := range all {
		sizes[image.Name] = int64(image.Bytes)
	}
	return sizes, err
}
