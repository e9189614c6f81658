package wire

import "io"

// The file tool is the supervisor's program, started as the caller's user. Its
// arguments are one of these actions, a path, and one more.
//
// Its stdin and stdout carry Entry frames, and where an action moves content, each
// regular file's follows its frame, bare. It ends its output with the entry of what it has made.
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
)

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

// FileEntry is the payload of Entry.
type FileEntry struct {
	// Path is absolute, but relative to the folder that is packed or unpacked.
	Path, Target, Owner, Group string
	Type                       EntryType
	Mode, UID, GID             int
	Size, ModifiedMicroseconds int64
}

func (m *FileEntry) fields(c *codec) {
	c.texts(&m.Path, &m.Target, &m.Owner, &m.Group)
	choice(c, &m.Type, Other)
	choice(c, &m.Mode, 0o7777)
	number(c, &m.UID)
	number(c, &m.GID)
	number(c, &m.Size)
	number(c, &m.ModifiedMicroseconds)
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
