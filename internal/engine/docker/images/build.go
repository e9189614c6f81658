package images

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/cenkalti/backoff/v5"
	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/registry"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/pulls"
)

const maxBuildTries = 3

// build makes the recipe's image, and its bases, unless the engine has it.
func (s *Store) build(ctx context.Context, r *pulls.Recipe) error {
	defer r.Lock(ctx)()
	if _, err := s.engine.ImageInspect(ctx, r.Tag); err == nil && (!s.Rebuild || s.wasRebuilt(r.Tag)) {
		return nil
	}
	for _, base := range r.Bases {
		if err := s.build(ctx, base); err != nil {
			return err
		}
	}
	options := build.ImageBuildOptions{
		Tags: []string{r.Tag}, NoCache: s.Rebuild, Remove: true, ForceRemove: true,
		BuildArgs: map[string]*string{}, AuthConfigs: map[string]registry.AuthConfig{},
	}
	for name, value := range r.Args {
		options.BuildArgs[name] = &value
	}
	logins, _ := config.LoadDefaultConfigFile(io.Discard).GetAllCredentials() // errors are ignored, as in registryLogin
	for server, login := range logins {
		options.AuthConfigs[server] = engineLogin(login)
	}
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		err := s.runBuild(ctx, r, options)
		if err != nil && !s.isStorageFault(err) {
			return none, backoff.Permanent(err)
		}
		return none, err
	}, backoff.WithMaxTries(maxBuildTries), backoff.WithMaxElapsedTime(0))
	return s.engine.Failed("building "+r.Folder, err)
}

func (s *Store) runBuild(ctx context.Context, r *pulls.Recipe, options build.ImageBuildOptions) error {
	files, err := r.Archive()
	if err != nil {
		return err
	}
	defer func() { _ = files.Close() }()
	_, _ = fmt.Fprintf(s.progress, "Building %s\n", r.Folder)
	reply, err := s.engine.ImageBuild(ctx, files, options)
	if err != nil {
		return err
	}
	return s.show(reply.Body)
}

// isStorageFault reports whether an error names a file of the engine's storage driver, and so is not the Dockerfile's.
// fuse-overlayfs can fail to open a folder that it has just listed.
func (s *Store) isStorageFault(err error) bool {
	return strings.Contains(err.Error(), path.Join(s.engine.System.DockerRootDir, s.engine.System.Driver)+"/")
}

// wasRebuilt keeps a base that two images share from being rebuilt twice.
func (s *Store) wasRebuilt(tag string) bool {
	_, seen := s.rebuilt.LoadOrStore(tag, nil)
	return seen
}

// buildFolder builds a docker_path unless the engine has it, and returns the image's name.
func (s *Store) buildFolder(ctx context.Context, from engine.ImageSource) (string, error) {
	r, err := pulls.ReadRecipe(from)
	if err != nil {
		return "", err
	}
	return r.Tag, s.build(ctx, r)
}
