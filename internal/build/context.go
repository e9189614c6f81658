package build

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandq/sandq/limits"
)

const (
	maxDockerfile = limits.MiB
	// maxIgnored bounds the lines of a .dockerignore, each of which is tried on each file.
	maxIgnored = 1000
)

// Context is the files that a build may copy. Any number of builds may use it at once.
type Context struct {
	// Exactly one is set. A folder is read when a build begins.
	folder string
	files  *tree
}

// Folder is a context on this host.
func Folder(name string) (*Context, error) {
	folder, err := filepath.EvalSymlinks(name)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return nil, cmp.Or(err, fmt.Errorf("%s is not a folder", name))
	}
	return &Context{folder: folder}, nil
}

// ReadArchive reads a context from a tar, which may be compressed.
func ReadArchive(ctx context.Context, archive io.Reader) (*Context, error) {
	source, files := &watchedReader{source: archive}, newTree()
	if err := files.addCompressed(ctx, source); err != nil {
		files.close()
		if source.err != nil {
			return nil, source.err
		}
		if errors.Is(err, errNoArchive) {
			err = Errorf(Refused, "it is not a tar archive")
		}
		return nil, inContext(err)
	}
	return &Context{files: files}, nil
}

func inContext(err error) error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return Errorf(failure.Kind, "the context: %s", failure.Reason)
	}
	return err
}

// watchedReader remembers its source's failure, to tell that from a fault in what was read.
type watchedReader struct {
	source io.Reader
	err    error
}

func (w *watchedReader) Read(buffer []byte) (int, error) {
	n, err := w.source.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// Close frees the disk space of an archive's files.
func (c *Context) Close() {
	if c.files != nil {
		c.files.close()
	}
}

// open returns the files that are not ignored, and the Dockerfile, which may be.
func (c *Context) open(ctx context.Context, options *Options) (_ *tree, dockerfile []byte, release func(), err error) {
	if c == nil {
		c = &Context{files: newTree()}
	}
	name := cmp.Or(options.Dockerfile, "Dockerfile")
	dockerfile, ignored := []byte(options.Inline), new(patternmatcher.PatternMatcher)
	if options.Steps == nil {
		if options.Inline == "" {
			dockerfile, err = c.read(name)
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = Errorf(Refused, "the context has no file %.200q", name)
		}
		if err == nil && len(dockerfile) > int(maxDockerfile) {
			err = Errorf(Limit, "the Dockerfile has more than %v", maxDockerfile)
		}
		if err == nil && !options.KeepIgnored {
			ignored, err = c.ignored(name)
		}
		if err != nil {
			return nil, nil, nil, err
		}
	}
	files := newTree()
	if c.files != nil {
		err = files.addKept(ctx, c.files, ignored)
	} else {
		err = files.addFolder(ctx, c.folder, ignored)
	}
	if err != nil {
		files.close()
		return nil, nil, nil, inContext(err)
	}
	return files, dockerfile, files.close, nil
}

// read returns a file up to one byte past maxDockerfile.
func (c *Context) read(name string) ([]byte, error) {
	if c.files != nil {
		file := c.files.entries[c.files.resolve(name)]
		if file == nil || file.kind != tar.TypeReg {
			return nil, fs.ErrNotExist
		}
		return io.ReadAll(io.LimitReader(file.open(), int64(maxDockerfile)+1))
	}
	// The folder may be a stranger's, whose links must not reach this host's other files.
	root, err := os.OpenRoot(c.folder)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil, fs.ErrNotExist
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, int64(maxDockerfile)+1))
}

// ignored reads the Dockerfile's own list, or else the context's.
func (c *Context) ignored(dockerfile string) (*patternmatcher.PatternMatcher, error) {
	list, err := c.read(dockerfile + ".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		list, err = c.read(".dockerignore")
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(plainLines(list)))
	if len(patterns) > maxIgnored || len(list) > int(maxDockerfile) {
		return nil, Errorf(Limit, ".dockerignore has more than %d patterns, or %v", maxIgnored, maxDockerfile)
	}
	var matcher *patternmatcher.PatternMatcher
	if err == nil {
		matcher, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, badIgnore(err)
	}
	return matcher, nil
}

func badIgnore(err error) error { return Errorf(Refused, ".dockerignore: %s", Brief(err.Error())) }

// addKept adds the files of another tree that are not ignored. Their content stays in that tree.
func (t *tree) addKept(ctx context.Context, all *tree, ignored *patternmatcher.PatternMatcher) error {
	for _, name := range all.below("/") {
		skip, err := ignored.MatchesOrParentMatches(name)
		if err != nil {
			return badIgnore(err)
		}
		if !skip {
			err = t.insert("/"+name, all.entries["/"+name])
		}
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}

func (t *tree) addFolder(ctx context.Context, folder string, ignored *patternmatcher.PatternMatcher) error {
	files := os.DirFS(folder)
	return fs.WalkDir(files, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil || name == "." || found.Type() == fs.ModeSocket {
			return cmp.Or(err, ctx.Err())
		}
		switch skip, err := ignored.MatchesOrParentMatches(name); {
		case err != nil:
			return badIgnore(err)
		case skip && found.IsDir() && !mayKeepBelow(ignored, name):
			return fs.SkipDir
		case skip:
			return nil
		}
		return t.addFile(filepath.Join(folder, name), "/"+name, found)
	})
}

// mayKeepBelow reports whether an exception could match something in an ignored folder.
func mayKeepBelow(ignored *patternmatcher.PatternMatcher, folder string) bool {
	return slices.ContainsFunc(ignored.Patterns(), func(pattern *patternmatcher.Pattern) bool {
		return pattern.Exclusion() && (isGlob(pattern.String()) || strings.HasPrefix(pattern.String()+"/", folder+"/"))
	})
}

func (t *tree) addFile(onHost, name string, found fs.DirEntry) error {
	info, err := found.Info()
	if err != nil {
		return err
	}
	target, _ := os.Readlink(onHost) // only a link has one
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	if header.Typeflag != tar.TypeReg {
		return t.add(name, header, nil)
	}
	file, err := os.Open(onHost)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	err = t.add(name, header, file)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s shrank while it was being read", onHost)
	}
	return err
}
