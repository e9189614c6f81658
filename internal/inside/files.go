package inside

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

const (
	// Largest bounds a file, and the files of an archive together.
	Largest = limits.GiB
	// largestListing is some 100,000 entries.
	largestListing = 8 * limits.MiB
	// longestMetadataKey leaves room for a prefix in the 255 bytes of an extended attribute's name.
	longestMetadataKey = 240
)

var errTooLarge = fmt.Errorf("%w: the limit is %v", ErrTooLarge, Largest)

// Files are a session's, as one user may use them. A path is absolute, or
// starts with "~/" for the user's home, or is relative to where jobs start.
type Files struct {
	session *Session
	user    string
	// privileged is set only by MakeFolderAnywhere.
	privileged bool
}

// Files makes no call. Any user but the default, which is empty, needs a machine.
func (s *Session) Files(user string) Files { return Files{session: s, user: user} }

// Entry describes a file, a folder or a link.
type Entry struct {
	Name     string    `json:"name"`
	Path     string    `json:"path" doc:"Absolute."`
	Type     string    `json:"type" enum:"file,folder,link,other"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode" doc:"The permission bits: 420 is 0644."`
	Owner    string    `json:"owner"`
	Group    string    `json:"group"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty" doc:"A link's."`
	// UID and GID are the numbers of the owner and the group.
	UID int `json:"-"`
	GID int `json:"-"`
	// Metadata is for E2B's API alone.
	Metadata map[string]string `json:"-"`
}

var typeNames = map[wire.EntryType]string{wire.Regular: "file", wire.Folder: "folder", wire.Link: "link"}

// modified is capped at the last year that JSON can encode, since a file's owner can set any time.
func modified(entry *wire.FileEntry) time.Time {
	last := time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)
	return time.UnixMicro(min(entry.ModifiedMicroseconds, last.UnixMicro())).UTC()
}

func entryOf(e *wire.FileEntry) Entry {
	entry := Entry{
		Name: path.Base(e.Path), Path: e.Path, Type: cmp.Or(typeNames[e.Type], "other"),
		Size: e.Size, Mode: uint32(e.Mode), UID: e.UID, GID: e.GID,
		Owner: e.Owner, Group: e.Group, Modified: modified(e), Target: e.Target,
	}
	for pairs := e.Metadata; len(pairs) >= 2; pairs = pairs[2:] {
		if entry.Metadata == nil {
			entry.Metadata = map[string]string{}
		}
		entry.Metadata[pairs[0]] = pairs[1]
	}
	return entry
}

func checkPath(field, name string) error {
	if name == "" {
		return invalid(field, "is required")
	}
	return checkTexts(field, longestPath, name)
}

func (f Files) check(name string) error {
	if err := checkPath("path", name); err != nil {
		return err
	}
	return checkTexts("user", longestUser, f.user)
}

// readEntry gives [io.EOF] only at the end of a tool that did its work.
func readEntry(tool io.Reader) (wire.FileEntry, error) {
	entry, err := wire.ReadEntry(tool)
	if errors.Is(err, wire.ErrProtocol) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errGarbled
	}
	return entry, err
}

// entries runs an action whose output is only entries.
func (f Files) entries(ctx context.Context, action, name, argument string, input io.Reader) ([]Entry, error) {
	t, err := f.run(ctx, action, name, argument, input)
	if err != nil {
		return nil, err
	}
	defer func() { _ = t.Close() }()
	for all, listing := []Entry{}, (&atMost{t, int64(largestListing)}); ; {
		switch entry, err := readEntry(listing); {
		case errors.Is(err, io.EOF):
			return all, nil
		case listing.left < 0:
			return nil, fmt.Errorf("%w: the listing passes %v at %d entries", ErrTooLarge, largestListing, len(all))
		case err != nil:
			return nil, err
		default:
			all = append(all, entryOf(&entry))
		}
	}
}

func only(entries []Entry, err error) (Entry, error) {
	if err != nil {
		return Entry{}, err
	}
	if len(entries) != 1 {
		return Entry{}, errGarbled
	}
	return entries[0], nil
}

// Stat describes a link itself.
func (f Files) Stat(ctx context.Context, name string) (Entry, error) {
	return only(f.entries(ctx, wire.ToolStat, name, "", nil))
}

// List gives what is in a folder, down to a depth, by name and each folder before its content. Zero means 1.
func (f Files) List(ctx context.Context, folder string, depth int) ([]Entry, error) {
	if depth < 0 {
		return nil, invalid("depth", "must not be negative")
	}
	return f.entries(ctx, wire.ToolList, folder, strconv.Itoa(max(1, depth)), nil)
}

// MakeFolder makes its parents too. One that exists is [fs.ErrExist].
func (f Files) MakeFolder(ctx context.Context, name string) (Entry, error) {
	return only(f.entries(ctx, wire.ToolMake, name, "", nil))
}

// MakeFolderAnywhere is [Files.MakeFolder], but in a machine the user needs no permission.
func (f Files) MakeFolderAnywhere(ctx context.Context, name string) (Entry, error) {
	f.privileged = true
	return f.MakeFolder(ctx, name)
}

// Move renames, making the new name's parents. It replaces a file, or a folder that is empty.
func (f Files) Move(ctx context.Context, from, to string) (Entry, error) {
	if err := checkPath("to", to); err != nil {
		return Entry{}, err
	}
	return only(f.entries(ctx, wire.ToolMove, from, to, nil))
}

// Remove takes a folder's content too if it is recursive. A missing path is [fs.ErrNotExist].
func (f Files) Remove(ctx context.Context, name string, recursive bool) error {
	_, err := f.entries(ctx, wire.ToolRemove, name, strconv.FormatBool(recursive), nil)
	return err
}

// Read follows links. The reader gives exactly the entry's Size, or fails; the caller closes it.
func (f Files) Read(ctx context.Context, name string) (io.ReadCloser, Entry, error) {
	t, err := f.run(ctx, wire.ToolRead, name, "", nil)
	if err != nil {
		return nil, Entry{}, err
	}
	entry, err := readEntry(t)
	if errors.Is(err, io.EOF) {
		err = errGarbled
	} else if err == nil && entry.Size > int64(Largest) {
		err = errTooLarge
	}
	if err != nil {
		_ = t.Close()
		return nil, Entry{}, err
	}
	return readCloser{&exactly{t, entry.Size}, t}, entryOf(&entry), nil
}

// Write makes the file's parents and follows links. The file changes only once all of the
// body has come. A zero mode keeps the file's, or gives a new one 0644.
func (f Files) Write(ctx context.Context, name string, body io.Reader, mode uint32) (Entry, error) {
	if mode > 0o7777 {
		return Entry{}, invalid("mode", "%o is more than 7777", mode)
	}
	return only(f.entries(ctx, wire.ToolWrite, name, strconv.Itoa(int(mode)), &atMost{body, int64(Largest)}))
}

// WriteWithMetadata is [Files.Write], and replaces all of the file's metadata.
func (f Files) WriteWithMetadata(
	ctx context.Context, name string, body io.Reader, metadata map[string]string,
) (Entry, error) {
	var lines []string
	for key, value := range metadata {
		if key == "" || len(key) > longestMetadataKey || strings.ContainsAny(key+value, "\n\x00") {
			return Entry{}, invalid("metadata", "%.40q needs a key of 1 to %d bytes, and no line break or NUL",
				key, longestMetadataKey)
		}
		lines = append(lines, key, value)
	}
	if size := len(strings.Join(lines, "")); size > wire.MaxMetadata {
		return Entry{}, invalid("metadata", "has %d bytes; the limit is %d", size, wire.MaxMetadata)
	}
	written, err := f.Write(ctx, name, body, 0)
	if err != nil || len(metadata)+len(written.Metadata) == 0 {
		return written, err
	}
	return only(f.entries(ctx, wire.ToolSetMetadata, name, strings.Join(lines, "\n"), nil))
}
