package wire

import "io"

// The file tool is the supervisor's binary, run as the caller's user. Its arguments are one of
// these actions, a path, and one more that depends on the action.
//
// Its stdin and stdout carry Entry frames. Where an action moves content, a regular file's bytes
// follow its frame, unframed. Its output ends with the entry of what it has made.
const (
	ToolStat   = "stat"
	ToolList   = "list" // to a depth
	ToolMake   = "make"
	ToolMove   = "move"   // to a path
	ToolRemove = "remove" // with its content, if "true"
	ToolRead   = "read"
	ToolWrite  = "write" // with a mode; its stdin is the bare content
	ToolPack   = "pack"
	ToolUnpack = "unpack"
	// ToolPlace unpacks with the entries' owners, or with the one that is its argument.
	ToolPlace = "place"
	// ToolResolve is ToolStat of what a path leads to.
	ToolResolve = "resolve"
	// ToolSetMetadata replaces a file's metadata. Its argument has a line for each key and for each value.
	ToolSetMetadata = "metadata"
	// ToolWatch records a folder's changes, and those below it if "true". It runs as an ordinary
	// process, and answers each byte on its stdin with an entry for each change and then the folder's own.
	ToolWatch = "watch"
)

// The requests to a [ToolWatch].
const (
	// WatchCheck reports only whether the watch has begun, and keeps any changes for the next request.
	WatchCheck = 'c'
	WatchNow   = 'n'
	// WatchWait waits up to [LongestWait] if nothing has changed.
	WatchWait = 'w'
)

// MaxMetadata bounds a file's keys and values together, in bytes.
const MaxMetadata = 4 << 10

// ToolCommand starts the file tool. Relative paths begin at the folder.
func ToolCommand(folder string, arguments ...string) []string {
	return append([]string{Program, "files", folder}, arguments...)
}

// ToolEnv overrides the jobs' settings for Go, which are not meant for the tool. One thread for goroutines saves pids.
func ToolEnv() []string { return []string{"GOMAXPROCS=1", "GOGC=100", "GOMEMLIMIT=off", "GODEBUG="} }

// A file tool that fails exits with ToolFailed plus the errno, if there is one, and says why on stderr.
const ToolFailed = 100

// EntryType is the kind of thing that a path names.
type EntryType int

// The types. A HardLink is only ever unpacked.
const (
	Regular EntryType = iota
	Folder
	Link
	HardLink
	Other
)

// Change is what happened to a path in a watched folder.
type Change int

// The changes. A move is Renamed for the old path, and Created for the new.
const (
	Unchanged Change = iota
	Created
	Written
	Removed
	Renamed
	AttributesChanged
)

// FileEntry is the payload of Entry.
type FileEntry struct {
	// Path is absolute, except in pack and unpack, where it is relative to their folder.
	Path, Target, Owner, Group string
	Type                       EntryType
	Mode, UID, GID             int
	Size, ModifiedMicroseconds int64
	// Metadata has each key followed by its value.
	Metadata []string
	// Change and Gone come from a [ToolWatch]. An entry that is Gone has only a path.
	Change Change
	Gone   bool
}

func (m *FileEntry) fields(c *codec) {
	c.texts(&m.Path, &m.Target, &m.Owner, &m.Group)
	choice(c, &m.Type, Other)
	choice(c, &m.Mode, 0o7777)
	number(c, &m.UID)
	number(c, &m.GID)
	number(c, &m.Size)
	number(c, &m.ModifiedMicroseconds)
	c.lists(&m.Metadata)
	choice(c, &m.Change, AttributesChanged)
	c.flags(&m.Gone)
}

// WriteEntry writes an Entry frame.
func WriteEntry(stream io.Writer, entry *FileEntry) error {
	_, err := stream.Write(Append(nil, Entry, 0, Encode(entry)))
	return err
}

// ReadEntry reads an Entry frame. The error is [io.EOF] only between frames.
func ReadEntry(stream io.Reader) (entry FileEntry, _ error) {
	frame, err := ReadFrame(stream)
	if err != nil {
		return entry, err
	} else if frame.Kind != Entry {
		return entry, ErrProtocol
	}
	return entry, Decode(frame.Payload, &entry)
}
