package images

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/registry"
	"github.com/gofrs/flock"
	"github.com/moby/go-archive"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandq/sandq/internal/text"
)

// maxBases limits the depth of base images, which also catches a cycle.
const maxBases = 8

// baseDirective reads "# sandq:base ARG=../folder": unless ARG is given, that
// folder is built first and its tag becomes the build argument.
var baseDirective = regexp.MustCompile(`(?m)^\x{FEFF}?#[ \t]*sandq:base[ \t]+(\w+)=(\S+)[ \t\r]*$`)

// recipe is a build context, tagged by its content.
type recipe struct {
	folder   string
	excludes []string
	args     map[string]string
	bases    []*recipe
	tag      string
}

func readRecipe(folder string, args map[string]string, depth int) (*recipe, error) {
	if depth > maxBases {
		return nil, fmt.Errorf("%s: sandq:base lines go more than %d deep, or in a circle", folder, maxBases)
	}
	dockerfile, err := os.ReadFile(filepath.Join(folder, "Dockerfile"))
	if err != nil {
		return nil, fmt.Errorf("docker_path must be a folder with a Dockerfile: %w", err)
	}
	r := &recipe{args: map[string]string{}}
	maps.Copy(r.args, args)
	r.folder, err = filepath.EvalSymlinks(folder)
	if err != nil {
		return nil, err
	}
	r.excludes, err = readExcludes(folder)
	if err != nil {
		return nil, err
	}
	for _, match := range baseDirective.FindAllStringSubmatch(string(dockerfile), -1) {
		if argument := match[1]; args[argument] == "" {
			base, err := readRecipe(filepath.Join(r.folder, match[2]), args, depth+1)
			if err != nil {
				return nil, err
			}
			r.bases, r.args[argument] = append(r.bases, base), base.tag
		}
	}
	content, err := r.hashContent()
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", folder, err)
	}
	r.tag = "sandq-build:" + text.Digest(content, fmt.Sprintf("%q", r.args))
	return r, nil
}

func readExcludes(folder string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(folder, ".dockerignore"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	excludes, err := ignorefile.ReadAll(strings.NewReader(string(text)))
	// The engine needs both, and itself keeps them out of COPY if they are listed.
	return append(excludes, "!Dockerfile", "!.dockerignore"), err
}

func (r *recipe) archive() (io.ReadCloser, error) {
	return archive.TarWithOptions(r.folder, &archive.TarOptions{
		ExcludePatterns: r.excludes, ChownOpts: &archive.ChownOpts{},
	})
}

// hashContent ignores modification times, so that a fresh checkout does not cause a rebuild.
func (r *recipe) hashContent() (string, error) {
	files, err := r.archive()
	if err != nil {
		return "", err
	}
	defer func() { _ = files.Close() }()
	hash, entries := sha256.New(), tar.NewReader(files)
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return string(hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(hash, "%q %q %d %o %d\n", entry.Name, entry.Linkname, entry.Typeflag, entry.Mode, entry.Size)
		if _, err := io.Copy(hash, entries); err != nil {
			return "", err
		}
	}
}

// build makes the recipe's image, and its bases, unless the engine has it.
func (s *Store) build(ctx context.Context, r *recipe) error {
	// The lock makes sandboxes and workers that start together share one build. If it cannot be
	// taken, each builds its own.
	lock := flock.New(filepath.Join(os.TempDir(), strings.ReplaceAll(r.tag, ":", "-")+".lock"))
	if locked, _ := lock.TryLockContext(ctx, 100*time.Millisecond); locked {
		defer func() { _, _ = os.Remove(lock.Path()), lock.Close() }()
	}
	if _, err := s.engine.ImageInspect(ctx, r.tag); err == nil && (!s.Rebuild || s.wasRebuilt(r.tag)) {
		return nil
	}
	for _, base := range r.bases {
		if err := s.build(ctx, base); err != nil {
			return err
		}
	}
	options := build.ImageBuildOptions{
		Tags: []string{r.tag}, NoCache: s.Rebuild, Remove: true, ForceRemove: true,
		BuildArgs: map[string]*string{}, AuthConfigs: map[string]registry.AuthConfig{},
	}
	for name, value := range r.args {
		options.BuildArgs[name] = &value
	}
	logins, _ := config.LoadDefaultConfigFile(io.Discard).GetAllCredentials() // errors are ignored, as in registryLogin
	for server, login := range logins {
		options.AuthConfigs[server] = engineLogin(login)
	}
	files, err := r.archive()
	if err != nil {
		return err
	}
	defer func() { _ = files.Close() }()
	_, _ = fmt.Fprintf(s.progress, "Building %s\n", r.folder)
	reply, err := s.engine.ImageBuild(ctx, files, options)
	if err == nil {
		err = s.show(reply.Body)
	}
	return s.engine.Failed("building "+r.folder, err)
}

// wasRebuilt keeps a base that two images share from being rebuilt twice.
func (s *Store) wasRebuilt(tag string) bool {
	_, seen := s.rebuilt.LoadOrStore(tag, nil)
	return seen
}

// Tag is the name that the source's image has, or will have once it is built.
func Tag(s engine.ImageSource) (string, error) {
	if s.Folder == "" {
		return s.Image, nil
	}
	r, err := readRecipe(s.Folder, s.Args, 0)
	if err != nil {
		return "", err
	}
	return r.tag, nil
}

// buildFolder builds a docker_path unless the engine has it, and returns the image's name.
func (s *Store) buildFolder(ctx context.Context, from engine.ImageSource) (string, error) {
	r, err := readRecipe(from.Folder, from.Args, 0)
	if err != nil {
		return "", err
	}
	return r.tag, s.build(ctx, r)
}
