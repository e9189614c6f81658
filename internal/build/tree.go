package build

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/limits"
)

const (
	// MaxContext bounds the files of a context, and those that one step copies.
	MaxContext = inside.Largest
	// MaxArchive has room for their headers too.
	MaxArchive = MaxContext + MaxContext/4
	maxEntries = 100_000
	// maxNames bounds the paths and link targets of a tree together, which are in memory.
	maxNames = 16 * limits.MiB
	maxPath  = 4095
	// maxLinks is the kernel's bound on the links in one path.
	maxLinks = 40
)

// tree is a set of files. Their content is in a temporary file, and the rest in memory.
type tree struct {
	// entries are by absolute path. Each one's parent is a folder among them.
	entries map[string]*entry
	spool   *os.File
	// spooled is the length of spool, and names counts towards maxNames.
	spooled, names int64
}

// entry is a file, a folder or a link. Hard links share one.
type entry struct {
	// kind is a tar type flag.
	kind     byte
	mode     int64
	uid, gid int
	modified time.Time
	target   string
	// implied is set for a folder that is known only from what is in it.
	implied bool
	content *io.SectionReader
	digest  [sha256.Size]byte
}

func newTree() *tree {
	return &tree{entries: map[string]*entry{"/": {kind: tar.TypeDir, mode: 0o755, implied: true}}}
}

func (t *tree) close() {
	if t.spool != nil {
		_ = t.spool.Close()
	}
}

func (e *entry) open() *io.SectionReader { return io.NewSectionReader(e.content, 0, e.content.Size()) }

// addArchive adds all of a tar, below a folder.
func (t *tree) addArchive(folder string, archive io.Reader) error {
	files := tar.NewReader(archive)
	for count := 0; count <= maxEntries; count++ {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if strings.HasPrefix(path.Clean(strings.TrimLeft(header.Name, "/"))+"/", "../") {
			return Errorf(Refused, "%.200q leads out of its archive", header.Name)
		}
		if header.Typeflag == tar.TypeLink {
			header.Linkname = path.Join(folder, path.Join("/", header.Linkname))
		}
		if err := t.add(path.Join(folder, header.Name), header, files); err != nil {
			return err
		}
	}
	return errTooMany
}

var errTooMany = Errorf(Limit, "there are more than %d files, or %v of their names", maxEntries, maxNames)

// add replaces a file or link of the same name.
func (t *tree) add(name string, header *tar.Header, content io.Reader) error {
	if len(name) > maxPath || len(header.Linkname) > maxPath {
		return Errorf(Refused, "%.200q: a path may have %d bytes", name, maxPath)
	}
	added := &entry{
		kind: header.Typeflag, mode: header.Mode & 0o7777, uid: header.Uid, gid: header.Gid, modified: header.ModTime,
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		added.target, added.mode = header.Linkname, 0o777
	case tar.TypeLink:
		if added = t.entries[header.Linkname]; added == nil || added.kind == tar.TypeDir {
			return Errorf(Refused, "%.200q is a hard link to no earlier file", name)
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		added.kind = tar.TypeReg
		if err := t.store(added, content, header.Size); err != nil {
			return err
		}
	}
	return t.insert(name, added)
}

func (t *tree) insert(name string, added *entry) error {
	old := t.entries[name]
	if old != nil && (old.kind == tar.TypeDir) != (added.kind == tar.TypeDir) {
		return Errorf(Refused, "%.200q is both a folder and a file or link", name)
	}
	t.entries[name] = added
	if t.names += int64(len(name) + len(added.target)); len(t.entries) > maxEntries || t.names > int64(maxNames) {
		return errTooMany
	}
	if parent := t.entries[path.Dir(name)]; parent == nil || parent.kind != tar.TypeDir {
		return t.insert(path.Dir(name), &entry{kind: tar.TypeDir, mode: 0o755, implied: true})
	}
	return nil
}

func (t *tree) store(file *entry, content io.Reader, size int64) (err error) {
	if size > int64(MaxContext)-t.spooled {
		return Errorf(Limit, "the files have more than %v", MaxContext)
	}
	if t.spool == nil {
		if t.spool, err = os.CreateTemp("", "sandq-build-"); err != nil {
			return spoolError{err}
		}
		_ = os.Remove(t.spool.Name()) // so that it goes with this process
	}
	digest := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(spoolWriter{t.spool}, digest), content, size); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	file.content, file.digest = io.NewSectionReader(t.spool, t.spooled, size), [sha256.Size]byte(digest.Sum(nil))
	t.spooled += size
	return nil
}

// spoolError is a fault of this host's disk, rather than of what is being read.
type spoolError struct{ error }

type spoolWriter struct{ file *os.File }

func (w spoolWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	if err != nil {
		return n, spoolError{fmt.Errorf("keeping a build's files: %w", err)}
	}
	return n, nil
}

// resolve follows links as if the tree were the root. It returns "" if the path leads to nothing.
func (t *tree) resolve(name string) string {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		switch found := t.entries[next]; {
		case found == nil || links > maxLinks:
			return ""
		case found.kind == tar.TypeSymlink:
			links, rest = links+1, append(strings.Split(found.target, "/"), rest...)
			if path.IsAbs(found.target) {
				at = "/"
			}
		default:
			at = next
		}
	}
	return at
}

// below lists all that is in a folder, by paths relative to it. Each folder comes before its content.
func (t *tree) below(folder string) (names []string) {
	prefix := strings.TrimSuffix(folder, "/") + "/"
	for name := range t.entries {
		if rest, found := strings.CutPrefix(name, prefix); found && rest != "" {
			names = append(names, rest)
		}
	}
	slices.Sort(names)
	return names
}

// children lists the names in each folder.
func (t *tree) children() map[string][]string {
	all := map[string][]string{}
	for _, name := range t.below("/") {
		folder, base := path.Split("/" + name)
		all[path.Clean(folder)] = append(all[path.Clean(folder)], base)
	}
	return all
}
