package build

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
)

// Copy is an order to copy files into a stage.
type Copy struct {
	// From, if set, has the sources instead of the context. They then keep their owners.
	From *Stage
	// Sources are paths or globs. Of a folder, only the content is copied.
	Sources []string
	// Target is a folder if it ends with a slash, or exists as one.
	Target string
	// Owner is a name or a number, with or without ":group". Mode is octal. Either may be empty.
	Owner, Mode string
	// Unpack copies what is in a source that is a tar archive.
	Unpack bool

	documents []inlineFile
}

// inlineFile is a here-document.
type inlineFile struct{ name, text string }

// source is a file or folder to copy.
type source struct {
	// name is what a file is called in a target that is a folder.
	name string
	// at is its path in the tree, through no link.
	tree *tree
	at   string
	// owned keeps the files' owners, which otherwise become root.
	owned bool
}

func (s *source) entry() *entry { return s.tree.entries[s.at] }

// placed is an entry, and its path relative to the folder that it goes in.
type placed struct {
	name string
	*entry
}

// Copy copies files.
func (s *Stage) Copy(ctx context.Context, order Copy) error {
	if mode, err := strconv.ParseUint(order.Mode, 8, 32); order.Mode != "" && (err != nil || mode > 0o7777) {
		return unsupported("--chmod="+Brief(order.Mode), "give an octal mode, such as 755")
	}
	if _, err := strconv.Atoi(order.Owner); err == nil {
		order.Owner += ":" + order.Owner
	}
	c := &copier{Copy: order, target: s.absolute(order.Target)}
	c.intoFolder = strings.HasSuffix(order.Target, "/") || path.Base(order.Target) == "."
	defer c.close()

	var content string
	var from Image
	var err error
	if order.From != nil {
		from, err = order.From.files(ctx)
		content = from.ID
		s.inheritUnreached(&from.Config)
	} else {
		content, err = c.findInContext(s.builder.files)
	}
	if err != nil {
		return err
	}
	order.From = nil
	prepare := func() error {
		if c.From != nil {
			if err := c.fetch(ctx, s.builder.host, from); err != nil {
				return err
			}
		}
		return c.complete(ctx)
	}
	do := func(m Machine) error { return c.write(ctx, m) }
	return s.apply(ctx, step{key: []any{order, content}, prepare: prepare, do: do})
}

// copier carries out one [Copy].
type copier struct {
	Copy
	target     string
	intoFolder bool
	sources    []source
	// temporary are the trees that it has made.
	temporary []*tree
}

func (c *copier) newTree() *tree {
	made := newTree()
	if len(c.temporary) > 0 { // they share one file, and so one limit
		last := c.temporary[len(c.temporary)-1]
		made.spool, made.spooled, made.names, last.spool = last.spool, last.spooled, last.names, nil
	}
	c.temporary = append(c.temporary, made)
	return made
}

func (c *copier) close() {
	for _, made := range c.temporary {
		made.close()
	}
}

// findInContext finds the sources, and returns a digest of them. Times are left out of it, so that a fresh checkout
// is no change.
func (c *copier) findInContext(files *tree) (digest string, _ error) {
	children := files.children()
	list := func(folder string) ([]string, error) { return children[files.resolve(folder)], nil }
	hash, count := sha256.New(), 0
	err := c.eachSource(list, func(name string) error {
		found := source{name: path.Base(name), tree: files, at: files.resolve(name)}
		if found.at == "" {
			return fs.ErrNotExist
		}
		c.sources = append(c.sources, found)
		all := found.content()
		if count += len(all); count > maxEntries {
			return errTooMany
		}
		_, _ = fmt.Fprintf(hash, "%q\n", found.name)
		for _, e := range all {
			_, _ = fmt.Fprintf(hash, "%q %c %o %q %v %x\n", e.name, e.kind, e.mode, e.target, e.implied, e.digest)
		}
		return nil
	})
	return string(hash.Sum(nil)), err
}

// content is a file itself, or all that is in a folder.
func (s *source) content() (all []placed) {
	if s.entry().kind != tar.TypeDir {
		return []placed{{s.name, s.entry()}}
	}
	for _, name := range s.tree.below(s.at) {
		all = append(all, placed{name, s.tree.entries[path.Join(s.at, name)]})
	}
	return all
}

// eachSource calls take with the absolute path of each source. A glob may match nothing.
func (c *copier) eachSource(list func(folder string) ([]string, error), take func(name string) error) error {
	for _, pattern := range c.Sources {
		matches, err := glob(path.Join("/", pattern), list)
		if err != nil {
			return err
		}
		for _, name := range matches {
			switch err := take(name); {
			case !inside.IsMissing(err):
				if err != nil {
					return err
				}
			case !isGlob(pattern) && c.From != nil:
				return Errorf(Failed, "there is no %.200q to copy", pattern)
			case !isGlob(pattern):
				return Errorf(Failed, "%.200q is not in the context, or .dockerignore leaves it out", pattern)
			}
		}
	}
	return nil
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, `*?[`) }

// glob lists only the folders that it must. What follows the last wildcard need not exist.
func glob(pattern string, list func(folder string) ([]string, error)) ([]string, error) {
	matches := []string{"/"}
	for part := range strings.SplitSeq(pattern, "/") {
		var next []string
		for _, folder := range matches {
			if !isGlob(part) {
				next = append(next, path.Join(folder, part))
				continue
			}
			names, err := list(folder)
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				if matched, err := path.Match(part, name); err != nil {
					return nil, Errorf(Refused, "%.200q is not a valid glob", pattern)
				} else if matched {
					next = append(next, path.Join(folder, name))
				}
			}
			if len(next) > maxEntries {
				return nil, errTooMany
			}
		}
		matches = next
	}
	return matches, nil
}

// fetch reads the sources out of an image.
func (c *copier) fetch(ctx context.Context, host Host, from Image) error {
	m, err := host.Start(ctx, from, false)
	if err != nil {
		return err
	}
	defer m.Close()
	list := func(folder string) (names []string, _ error) {
		entries, err := m.Files().List(ctx, folder, 1)
		for i := range entries {
			names = append(names, entries[i].Name)
		}
		if inside.IsMissing(err) {
			return nil, nil
		}
		return names, err
	}
	return fileError(c.eachSource(list, func(name string) error { return c.fetchOne(ctx, m.Files(), name) }))
}

func (c *copier) fetchOne(ctx context.Context, files inside.Files, name string) error {
	found, err := files.Resolve(ctx, name)
	if err != nil {
		return err
	}
	if found.Path == "/" {
		return unsupported("copying an image's whole root folder", "start from that image with FROM")
	}
	fetched := source{name: path.Base(name), tree: c.newTree(), at: "/source", owned: true}
	header := &tar.Header{
		Typeflag: tar.TypeReg, Mode: int64(found.Mode), Uid: found.UID, Gid: found.GID, ModTime: found.Modified,
	}
	var content io.ReadCloser
	if found.Type == "folder" {
		fetched.at = "/"
		if content, err = files.Pack(ctx, found.Path); err == nil {
			err = fetched.tree.addArchive("/", content)
		}
	} else if content, found, err = files.Read(ctx, found.Path); err == nil {
		header.Size = found.Size
		err = fetched.tree.add(fetched.at, header, content)
	}
	if content != nil {
		_ = content.Close()
	}
	c.sources = append(c.sources, fetched)
	return err
}

// complete opens the archives among the sources, and adds the here-documents.
func (c *copier) complete(ctx context.Context) error {
	for i, packed := range c.sources {
		if !c.Unpack || packed.entry().kind != tar.TypeReg {
			continue
		}
		files := c.newTree()
		// A file of zeros reads as an empty archive.
		if err := files.addCompressed(ctx, packed.entry().open()); err == nil && len(files.entries) > 1 {
			c.sources[i] = source{tree: files, at: "/", owned: true}
		} else if err != nil && !errors.Is(err, errNoArchive) {
			return err
		}
	}
	for _, document := range c.documents {
		written := source{name: path.Base(document.name), tree: c.newTree(), at: "/source"}
		header := &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(document.text)), ModTime: time.Now()}
		if err := written.tree.add(written.at, header, strings.NewReader(document.text)); err != nil {
			return err
		}
		c.sources = append(c.sources, written)
	}
	return nil
}

func (c *copier) write(ctx context.Context, m Machine) error {
	existing, err := m.Files().Resolve(ctx, c.target)
	if err == nil {
		c.target, c.intoFolder = existing.Path, c.intoFolder || existing.Type == "folder"
	} else if !inside.IsMissing(err) {
		return fileError(err)
	}
	if len(c.sources) > 1 && len(c.Sources)+len(c.documents) > 1 && !c.intoFolder {
		return Errorf(Failed, "with several sources, the target must be a folder and end with a slash")
	}
	var files []placed
	for i := range c.sources {
		from := &c.sources[i]
		if from.entry().kind == tar.TypeDir {
			c.intoFolder = true
		}
		if files, err = c.appendContent(files, from); err != nil {
			return err
		}
	}
	switch {
	case c.intoFolder:
		return place(ctx, m, c.target, c.Owner, files)
	case len(files) == 0:
		return nil
	}
	last := placed{path.Base(c.target), files[len(files)-1].entry} // of a glob's matches, each replaces the one before
	return place(ctx, m, path.Dir(c.target), c.Owner, []placed{last})
}

// appendContent adds a source's entries, with the owner and mode that they are to have.
func (c *copier) appendContent(files []placed, from *source) ([]placed, error) {
	mode, _ := strconv.ParseInt(c.Mode, 8, 32)
	changed := map[*entry]*entry{}
	for _, file := range from.content() {
		if file.kind != tar.TypeReg && file.kind != tar.TypeDir && file.kind != tar.TypeSymlink {
			return nil, unsupported(fmt.Sprintf("copying %.200q, a device or a FIFO,", file.name), "leave it out")
		}
		if changed[file.entry] == nil {
			own := *file.entry
			if !from.owned {
				own.uid, own.gid = 0, 0
			}
			if c.Mode != "" {
				own.mode = mode
			}
			changed[file.entry] = &own
		}
		if !file.implied {
			files = append(files, placed{file.name, changed[file.entry]})
		}
	}
	return files, nil
}

// place writes files into a folder, which it makes if need be.
func place(ctx context.Context, m Machine, folder, owner string, files []placed) error {
	archive, writing := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_ = writing.CloseWithError(writeArchive(writing, files))
	}()
	err := m.Files().Place(ctx, folder, owner, archive)
	_ = archive.Close()
	<-written
	return fileError(err)
}

func writeArchive(to io.Writer, files []placed) error {
	archive, firstName := tar.NewWriter(to), map[*entry]string{}
	for _, file := range files {
		header := &tar.Header{
			Name: file.name, Typeflag: file.kind, Linkname: file.target, Mode: file.mode,
			Uid: file.uid, Gid: file.gid, ModTime: file.modified, Format: tar.FormatPAX,
		}
		if first, again := firstName[file.entry]; again && file.kind == tar.TypeReg {
			header.Typeflag, header.Linkname = tar.TypeLink, first
		} else if file.kind == tar.TypeReg {
			header.Size, firstName[file.entry] = file.content.Size(), file.name
		}
		if err := archive.WriteHeader(header); err != nil {
			return Errorf(Refused, "%.200q cannot be copied: %s", file.name, Brief(err.Error()))
		}
		if header.Size > 0 {
			if _, err := io.Copy(archive, file.open()); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

// fileError tells a file operation that the step got wrong from a limit, and from a fault of ours.
func fileError(err error) error {
	switch {
	case inside.IsLimit(err):
		return Errorf(Limit, "%v", err)
	case inside.IsMissing(err), errors.Is(err, inside.ErrIsFolder), errors.Is(err, fs.ErrExist),
		errors.Is(err, fs.ErrPermission), errors.As(err, new(*jobs.FieldError)):
		return Errorf(Failed, "%v", err)
	}
	return err
}
