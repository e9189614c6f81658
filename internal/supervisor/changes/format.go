// Package changes is the form in which a layer of files is kept and sent: a stream of what was added,
// changed and deleted. A tar archive would not be exact: it has no sockets or holes, no end that tells it
// from one that was cut, and a file named ".wh.x" is a deletion there.
//
// A stream is a line that names its version, the entries, a zero, and the CRC-32C of all before that. A
// folder comes before what it holds. A file's content follows its entry, as pieces that each have a length,
// the size of the hole before them, and their bytes; a length of zero ends them. Numbers are varints.
//
// The supervisor imports this package. After changing it, run "make supervisor".
package changes

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	firstLine = "sandq changes 1\n"
	// Deepest bounds the folders above an entry, and so the descriptors of a walk.
	Deepest     = 2048
	longestName = 255
	// largestXattrs bounds an entry's extended attributes together.
	largestXattrs = 256 << 10
	mostEntries   = 16_000_000
	blockBytes    = 4096
	bufferBytes   = 256 << 10
)

// ErrDamaged means that a stream is not one that [Pack] wrote, or not all of one.
var ErrDamaged = errors.New("the layer is damaged or cut short")

// ErrTooLarge means that a stream's files pass the reader's limit.
var ErrTooLarge = errors.New("the layer is too large")

// Kind is what an entry does to its name.
type Kind int

// The kinds. All but the first two replace what had the name.
const (
	// Way is a folder that only leads to other entries. It is made if need be, and otherwise left as it is.
	Way Kind = iota + 1
	// Folder keeps what a folder of that name held, which EmptyFolder does not.
	Folder
	EmptyFolder
	File
	Symlink
	// Link is another name for an earlier entry, whose path is its Target.
	Link
	Pipe
	Socket
	// Device is one of the few character devices that every container has anyway. Its number is its Size.
	Device
	Deleted
)

// IsFolder reports whether deeper entries may follow one of this kind.
func (k Kind) IsFolder() bool { return k <= EmptyFolder }

// Entry is one name in a folder.
type Entry struct {
	Kind Kind
	// Depth counts the folders between the root and the name.
	Depth        int
	Name, Target string
	Mode         uint32
	UID, GID     int
	// Seconds and Nanoseconds are the time of its last modification.
	Seconds, Nanoseconds int64
	Size                 int64
	Xattrs               []Xattr
}

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// carried leaves out the attributes that belong to the host: its security modules' and its overlayfs's.
func carried(xattr string) bool {
	return strings.HasPrefix(xattr, "user.") || xattr == "security.capability" ||
		xattr == "system.posix_acl_access" || xattr == "system.posix_acl_default"
}

// harmless reports whether a character device is null, zero, full, random, urandom, tty, console or ptmx.
func harmless(device int64) bool {
	return slices.Contains([]int64{0x103, 0x105, 0x107, 0x108, 0x109, 0x500, 0x501, 0x502}, device)
}

func validName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= longestName && !strings.ContainsAny(name, "/\x00")
}

func newSum() hash.Hash32 { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }

// Writer writes a stream. Its first error is that of every later call.
type Writer struct {
	to       io.Writer
	buffered *bufio.Writer
	sum      hash.Hash32
}

// NewWriter begins a stream.
func NewWriter(to io.Writer) *Writer {
	w := &Writer{to: to, sum: newSum()}
	w.buffered = bufio.NewWriterSize(io.MultiWriter(to, w.sum), bufferBytes)
	_, _ = w.buffered.WriteString(firstLine)
	return w
}

func (w *Writer) numbers(numbers ...int64) (err error) {
	for _, n := range numbers {
		_, err = w.buffered.Write(binary.AppendVarint(w.buffered.AvailableBuffer(), n))
	}
	return err
}

func (w *Writer) texts(texts ...string) {
	for _, text := range texts {
		_ = w.numbers(int64(len(text)))
		_, _ = w.buffered.WriteString(text)
	}
}

// Add writes an entry. A [File] needs [Writer.EndFile] after its pieces.
func (w *Writer) Add(e *Entry) error {
	_ = w.numbers(int64(e.Kind), int64(e.Depth), int64(e.Mode), int64(e.UID), int64(e.GID))
	w.texts(e.Name, e.Target)
	err := w.numbers(e.Seconds, e.Nanoseconds, e.Size, int64(len(e.Xattrs)))
	for _, xattr := range e.Xattrs {
		w.texts(xattr.Name, xattr.Value)
	}
	return err
}

// Piece writes some of a file's content, which follows a hole. Its length must be positive.
func (w *Writer) Piece(hole, length int64, content io.Reader) error {
	_ = w.numbers(length, hole)
	_, err := io.CopyN(w.buffered, content, length)
	return err
}

// EndFile follows a file's last piece.
func (w *Writer) EndFile() error { return w.numbers(0) }

// Close ends the stream.
func (w *Writer) Close() error {
	_ = w.numbers(0)
	if err := w.buffered.Flush(); err != nil {
		return err
	}
	_, err := w.to.Write(w.sum.Sum(nil))
	return err
}

// Reader reads a stream, which may be hostile. It never waits for a byte after the stream's last.
type Reader struct {
	source summed
	// most bounds bytes, which is what the files so far would take on a disk.
	most, bytes int64
	entries     int
	// folders are those that hold the last entry, or that it is.
	folders []string
	last    Entry
	// inFile is set while pieces follow, and offset is then the end of the last.
	inFile bool
	offset int64
	err    error
}

// summed adds what is read to a checksum.
type summed struct {
	from *bufio.Reader
	sum  hash.Hash32
	one  [1]byte
	// failure is the source's own error.
	failure error
}

func (s *summed) Read(buffer []byte) (int, error) {
	n, err := s.from.Read(buffer)
	_, _ = s.sum.Write(buffer[:n])
	if errors.Is(err, io.EOF) {
		err = ErrDamaged
	}
	s.failure = err
	return n, err
}

func (s *summed) ReadByte() (byte, error) {
	_, err := io.ReadFull(s, s.one[:])
	return s.one[0], err
}

// NewReader reads a stream whose files take at most so many bytes.
func NewReader(from io.Reader, most int64) *Reader {
	r := &Reader{source: summed{from: bufio.NewReaderSize(from, bufferBytes), sum: newSum()}, most: most}
	r.count(int64(2 * len(firstLine)))
	r.require(r.take(int64(len(firstLine))) == firstLine)
	return r
}

func (r *Reader) require(holds bool) {
	switch {
	case r.err != nil || holds:
	case r.source.failure != nil:
		r.err = r.source.failure
	default:
		r.err = ErrDamaged
	}
}

func (r *Reader) number(least, most int64) int64 {
	if r.err != nil {
		return 0
	}
	n, err := binary.ReadVarint(&r.source)
	r.require(err == nil && n >= least && n <= most)
	if r.err != nil {
		return 0
	}
	return n
}

func (r *Reader) take(length int64) string {
	if r.err != nil {
		return ""
	}
	text := make([]byte, length)
	_, err := io.ReadFull(&r.source, text)
	r.require(err == nil)
	return string(text)
}

func (r *Reader) text(longest int) string { return r.take(r.number(0, int64(longest))) }

func (r *Reader) count(bytes int64) {
	r.bytes += bytes
	if r.err == nil && (r.bytes > r.most || r.entries > mostEntries) {
		r.err = ErrTooLarge
	}
}

// Next returns an entry, which the next call overwrites. The error is [io.EOF] only if the stream was whole.
func (r *Reader) Next() (*Entry, error) {
	if err := r.Content(func(int64, io.Reader) error { return nil }); err != nil {
		return nil, err
	}
	e := Entry{Kind: Kind(r.number(0, int64(Deleted)))}
	if e.Kind == 0 {
		want := string(r.source.sum.Sum(nil))
		r.require(r.take(crc32.Size) == want)
		if r.err == nil {
			r.err = io.EOF
		}
		return nil, r.err
	}
	r.readFields(&e)
	if r.err != nil {
		return nil, r.err
	}
	r.folders = r.folders[:e.Depth]
	if e.Kind.IsFolder() {
		r.folders = append(r.folders, e.Name)
	}
	r.last, r.inFile, r.offset = e, e.Kind == File, 0
	return &r.last, nil
}

func (r *Reader) readFields(e *Entry) {
	const largestID = math.MaxUint32 - 1
	e.Depth, e.Mode = int(r.number(0, int64(min(len(r.folders), Deepest)))), uint32(r.number(0, 0o7777))
	e.UID, e.GID = int(r.number(0, largestID)), int(r.number(0, largestID))
	e.Name, e.Target = r.text(longestName), r.text((Deepest+1)*(longestName+1))
	e.Seconds, e.Nanoseconds = r.number(math.MinInt64, math.MaxInt64), r.number(0, 999_999_999)
	e.Size = r.number(0, math.MaxInt64/2)
	left := largestXattrs
	for range r.number(0, largestXattrs) {
		xattr := Xattr{Name: r.text(longestName), Value: r.text(64 << 10)}
		left -= len(xattr.Name) + len(xattr.Value)
		r.require(left >= 0 && carried(xattr.Name))
		if r.err != nil {
			return
		}
		e.Xattrs = append(e.Xattrs, xattr)
	}
	r.require(validName(e.Name) && (e.Target != "") == (e.Kind == Symlink || e.Kind == Link))
	r.require(e.Kind != Device || harmless(e.Size))
	if e.Kind == Link {
		for name := range strings.SplitSeq(e.Target, "/") {
			r.require(validName(name))
		}
	}
	r.entries++
	if e.Kind.IsFolder() {
		r.count(blockBytes)
	}
	r.count(int64(32 + len(e.Name) + len(e.Target) + largestXattrs - left))
}

// Content visits the pieces of the last entry, if that is a file. What they leave out is zeros.
func (r *Reader) Content(visit func(offset int64, piece io.Reader) error) error {
	for r.inFile && r.err == nil {
		length := r.number(0, r.last.Size-r.offset)
		if length == 0 {
			break
		}
		start := r.offset + r.number(0, r.last.Size-r.offset-length)
		r.count((length + blockBytes - 1) / blockBytes * blockBytes)
		if r.err != nil {
			break
		}
		piece := io.LimitReader(&r.source, length)
		r.offset, r.err = start+length, visit(start, piece)
		if r.err == nil {
			_, r.err = io.Copy(io.Discard, piece)
		}
	}
	r.inFile = false
	return r.err
}

// Path is that of the last entry, from the root and with no slash before it.
func (r *Reader) Path() string {
	if r.last.Depth == 0 {
		return r.last.Name
	}
	return strings.Join(r.folders[:r.last.Depth], "/") + "/" + r.last.Name
}

// Copy passes a stream on, and returns about what its files would take on a disk. That is also more than the
// stream itself takes. It fails unless the stream is whole, and they take at most so many bytes.
func Copy(to io.Writer, from io.Reader, most int64) (int64, error) {
	r := NewReader(io.TeeReader(from, to), most)
	for {
		if _, err := r.Next(); errors.Is(err, io.EOF) {
			return r.bytes, nil
		} else if err != nil {
			return 0, err
		}
	}
}

// pathError names the file of an error.
type pathError struct {
	path string
	err  error
}

func (e *pathError) Error() string {
	return strconv.Quote(e.path[max(0, len(e.path)-200):]) + ": " + e.err.Error()
}

func (e *pathError) Unwrap() error { return e.err }

func at(path string, err error) error {
	if _, named := errors.AsType[*pathError](err); err == nil || named {
		return err
	}
	return &pathError{path, err}
}
