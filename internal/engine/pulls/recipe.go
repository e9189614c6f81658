package pulls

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

	"github.com/gofrs/flock"
	"github.com/moby/go-archive"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/text"
)

// maxBases limits the depth of base images, which also catches a cycle.
const maxBases = 8

// baseDirective reads "# sandq:base ARG=../folder": unless ARG is given, that
// folder is built first and its tag becomes the build argument.
var baseDirective = regexp.MustCompile(`(?m)^\x{FEFF}?#[ \t]*sandq:base[ \t]+(\w+)=(\S+)[ \t\r]*$`)

// Recipe is a build context, tagged by its content.
type Recipe struct {
	Folder string
	Args   map[string]string
	// Bases must be built first.
	Bases []*Recipe
	Tag   string

	excludes []string
}

// ReadRecipe reads a source that has a Folder.
func ReadRecipe(from engine.ImageSource) (*Recipe, error) {
	return readRecipe(from.Folder, from.Args, 0)
}

func readRecipe(folder string, args map[string]string, depth int) (*Recipe, error) {
	if depth > maxBases {
		return nil, fmt.Errorf("%s: sandq:base lines go more than %d deep, or in a circle", folder, maxBases)
	}
	dockerfile, err := os.ReadFile(filepath.Join(folder, "Dockerfile"))
	if err != nil {
		return nil, fmt.Errorf("docker_path must be a folder with a Dockerfile: %w", err)
	}
	r := &Recipe{Args: map[string]string{}}
	maps.Copy(r.Args, args)
	r.Folder, err = filepath.EvalSymlinks(folder)
	if err != nil {
		return nil, err
	}
	r.excludes, err = readExcludes(folder)
	if err != nil {
		return nil, err
	}
	for _, match := range baseDirective.FindAllStringSubmatch(string(dockerfile), -1) {
		if argument := match[1]; args[argument] == "" {
			base, err := readRecipe(filepath.Join(r.Folder, match[2]), args, depth+1)
			if err != nil {
				return nil, err
			}
			r.Bases, r.Args[argument] = append(r.Bases, base), base.Tag
		}
	}
	content, err := r.hashContent()
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", folder, err)
	}
	r.Tag = "sandq-build:" + text.Digest(content, fmt.Sprintf("%q", r.Args))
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

// Archive gives the context as a tar.
func (r *Recipe) Archive() (io.ReadCloser, error) {
	return archive.TarWithOptions(r.Folder, &archive.TarOptions{
		ExcludePatterns: r.excludes, ChownOpts: &archive.ChownOpts{},
	})
}

// hashContent ignores modification times, so that a fresh checkout does not cause a rebuild.
func (r *Recipe) hashContent() (string, error) {
	files, err := r.Archive()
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

// Lock makes sandboxes and workers that start together share one build. If it cannot be taken, each builds its own.
func (r *Recipe) Lock(ctx context.Context) (unlock func()) {
	lock := flock.New(filepath.Join(os.TempDir(), strings.ReplaceAll(r.Tag, ":", "-")+".lock"))
	if locked, _ := lock.TryLockContext(ctx, 100*time.Millisecond); !locked {
		return func() {}
	}
	return func() { _, _ = os.Remove(lock.Path()), lock.Close() }
}

// Tag is the name that the source's image has, or will have once it is built.
func Tag(from engine.ImageSource) (string, error) {
	if from.Folder == "" {
		return from.Image, nil
	}
	r, err := ReadRecipe(from)
	if err != nil {
		return "", err
	}
	return r.Tag, nil
}
