package inside

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Tars are read and written here, and the container sees only entries and their
// content. So a tar that comes out is well formed, whatever runs in the session.

const (
	maxEntries = 1_000_000
	// LargestArchive has room for the headers besides the files.
	LargestArchive = 2 * Largest
)

// tally keeps an archive within its bounds.
type tally struct{ entries, size int64 }

func (t *tally) add(size int64) error {
	t.entries++
	if t.entries > maxEntries {
		return fmt.Errorf("%w: an archive may have %d entries", ErrTooLarge, maxEntries)
	} else if size > int64(Largest)-t.size {
		return errTooLarge
	}
	t.size += size
	return nil
}

func staysInside(name string) bool {
	name = path.Clean(name)
	return !path.IsAbs(name) && !strings.HasPrefix(name+"/", "../") &&
		!strings.ContainsRune(name, 0) && len(name) <= longestPath
}

// Pack gives a tar of what is in a folder: files, folders and links, which are
// not followed. The reader fails rather than end early; the caller closes it.
func (f Files) Pack(ctx context.Context, folder string) (io.ReadCloser, error) {
	t, err := f.run(ctx, wire.ToolPack, folder, "", nil)
	if err != nil {
		return nil, err
	}
	p := newPacker(t)
	if err := p.advance(); err != nil { // so that a missing folder fails here
		_ = t.Close()
		return nil, err
	}
	return readCloser{p, t}, nil
}

// packer reads the file tool's output as a tar.
type packer struct {
	tool    io.Reader
	archive *tar.Writer
	ready   bytes.Buffer
	buffer  []byte
	// content is what is left of the present file.
	content exactly
	tally   tally
	ended   bool
}

func newPacker(tool io.Reader) *packer {
	p := &packer{tool: tool, buffer: make([]byte, wire.Chunk)}
	p.archive = tar.NewWriter(&p.ready)
	return p
}

func (p *packer) Read(buffer []byte) (int, error) {
	for p.ready.Len() < len(buffer) && !p.ended {
		if err := p.advance(); err != nil {
			return 0, err
		}
	}
	return p.ready.Read(buffer)
}

// advance adds a header, a piece of a file, or the end.
func (p *packer) advance() error {
	if p.content.left > 0 {
		n, err := p.content.Read(p.buffer)
		if err == nil || errors.Is(err, io.EOF) {
			_, err = p.archive.Write(p.buffer[:n])
		}
		return err
	}
	entry, err := readEntry(p.tool)
	p.ended = errors.Is(err, io.EOF)
	if p.ended {
		return p.archive.Close()
	} else if err != nil {
		return err
	}
	header := tar.Header{
		Name: path.Clean(entry.Path), Mode: int64(entry.Mode), ModTime: modified(&entry).Truncate(time.Second),
		Uid: entry.UID, Gid: entry.GID, Uname: entry.Owner, Gname: entry.Group,
	}
	switch entry.Type {
	case wire.Regular:
		header.Typeflag, header.Size = tar.TypeReg, entry.Size
	case wire.Folder:
		header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
	case wire.Link:
		header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Target
	default:
		return errGarbled
	}
	if err := p.tally.add(header.Size); err != nil {
		return err
	}
	if !staysInside(entry.Path) || p.archive.WriteHeader(&header) != nil {
		return errGarbled
	}
	p.content = exactly{p.tool, header.Size}
	return nil
}

// Unpack writes a tar, plain or gzipped, into a folder that it makes if need be.
// What it makes belongs to the user. A failure may leave a part.
func (f Files) Unpack(ctx context.Context, folder string, archive io.Reader) (Entry, error) {
	source := &errorKeeper{source: &atMost{archive, int64(LargestArchive)}}
	return only(f.entries(ctx, wire.ToolUnpack, folder, "", &unpacker{source: source}))
}

// unpacker reads a tar as the file tool's input.
type unpacker struct {
	source  *errorKeeper
	archive *tar.Reader
	// unzipped is what archive reads.
	unzipped zeroCounter
	entry    bytes.Buffer
	tally    tally
	// links has the digest of each symbolic link's name, which may be long.
	links map[[sha256.Size]byte]bool
}

// zeroCounter counts the zeros at the end of what has been read. A whole tar ends with a block of
// them, which package tar does not insist on.
type zeroCounter struct {
	source io.Reader
	zeros  int
}

func (z *zeroCounter) Read(buffer []byte) (int, error) {
	n, err := z.source.Read(buffer)
	if rest := len(bytes.TrimRight(buffer[:n], "\x00")); rest > 0 {
		z.zeros = -rest
	}
	z.zeros += n
	return n, err
}

// errorKeeper remembers its source's failure, to tell that from a fault of the tar.
type errorKeeper struct {
	source io.Reader
	err    error
}

func (k *errorKeeper) Read(buffer []byte) (int, error) {
	n, err := k.source.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		k.err = err
	}
	return n, err
}

func (u *unpacker) Read(buffer []byte) (int, error) {
	n, err := u.read(buffer)
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, ErrTooLarge) {
		return n, err
	}
	if u.source.err != nil {
		return n, u.source.err
	}
	return n, invalid("archive", "%v", err)
}

func (u *unpacker) read(buffer []byte) (int, error) {
	if u.archive == nil {
		if err := u.open(); err != nil {
			return 0, err
		}
	}
	for u.entry.Len() == 0 {
		if n, err := u.archive.Read(buffer); n > 0 && errors.Is(err, io.EOF) {
			return n, nil
		} else if !errors.Is(err, io.EOF) {
			return n, err
		}
		if err := u.next(); errors.Is(err, io.EOF) { // gzip's checksum comes after the tar's end
			if _, err := io.Copy(io.Discard, u.unzipped.source); err != nil {
				return 0, err
			}
			return 0, io.EOF
		} else if err != nil {
			return 0, err
		}
	}
	return u.entry.Read(buffer)
}

func (u *unpacker) open() error {
	buffered := bufio.NewReader(u.source)
	u.unzipped.source, u.links = buffered, map[[sha256.Size]byte]bool{}
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return err
		}
		u.unzipped.source = &atMost{unzipped, int64(LargestArchive)}
	}
	u.archive = tar.NewReader(&u.unzipped)
	return u.source.err
}

func (u *unpacker) next() error {
	const block = 512
	u.unzipped.zeros = 0
	header, err := u.archive.Next()
	if errors.Is(err, io.EOF) && u.unzipped.zeros < block {
		return errors.New("it was cut off: the mark of its end is missing")
	}
	if err != nil {
		return err
	}
	entry := wire.FileEntry{
		Path: header.Name, Mode: int(header.Mode & 0o7777), ModifiedMicroseconds: header.ModTime.UnixMicro(),
		UID: max(0, header.Uid), GID: max(0, header.Gid),
	}
	switch header.Typeflag {
	case tar.TypeXGlobalHeader: // as from "git archive"
		return u.tally.add(0)
	case tar.TypeReg, tar.TypeGNUSparse:
		entry.Size = header.Size
	case tar.TypeDir:
		entry.Type = wire.Folder
	case tar.TypeSymlink:
		entry.Type, entry.Target = wire.Link, header.Linkname
	case tar.TypeLink:
		entry.Type, entry.Target = wire.HardLink, header.Linkname
	default:
		return fmt.Errorf("%.200q is not a file, a folder or a link", header.Name)
	}
	if !staysInside(entry.Path) || (entry.Type == wire.HardLink && !staysInside(entry.Target)) ||
		len(entry.Target) > longestPath ||
		(entry.Type != wire.Folder && path.Clean(entry.Path) == ".") {
		return fmt.Errorf("%.200q is not a path inside the folder", header.Name)
	}
	if u.throughLink(entry.Path) || (entry.Type == wire.HardLink && u.throughLink(entry.Target)) {
		return fmt.Errorf("%.200q leads through a link that the archive itself makes", header.Name)
	}
	if entry.Type == wire.Link || (entry.Type == wire.HardLink && u.links[nameDigest(entry.Target)]) {
		u.links[nameDigest(entry.Path)] = true
	}
	if err := u.tally.add(entry.Size); err != nil {
		return err
	}
	return wire.WriteEntry(&u.entry, &entry)
}

func nameDigest(name string) [sha256.Size]byte { return sha256.Sum256([]byte(path.Clean(name))) }

// throughLink reports whether a folder of the name is one of the archive's links.
func (u *unpacker) throughLink(name string) bool {
	if len(u.links) == 0 {
		return false
	}
	digest := sha256.New() // of each folder in turn
	separator := ""
	for folder := range strings.SplitSeq(path.Dir(path.Clean(name)), "/") {
		_, _ = io.WriteString(digest, separator+folder)
		separator = "/"
		if u.links[[sha256.Size]byte(digest.Sum(nil))] {
			return true
		}
	}
	return false
}
