package changes

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// streamOf gives each file its name as its content.
func streamOf(t testing.TB, entries ...Entry) []byte {
	var stream bytes.Buffer
	w := NewWriter(&stream)
	for _, e := range entries {
		e.Mode, e.UID, e.GID = 0o755, os.Getuid(), os.Getgid()
		if e.Kind == File {
			e.Size = int64(len(e.Name))
		}
		require.NoError(t, w.Add(&e))
		if e.Kind == File {
			require.NoError(t, errors.Join(w.Piece(0, e.Size, strings.NewReader(e.Name)), w.EndFile()))
		}
	}
	require.NoError(t, w.Close())
	return stream.Bytes()
}

// unpackBeside unpacks a stream next to a folder "outside", and requires that to stay as it was.
func unpackBeside(t *testing.T, stream []byte) error {
	parent := t.TempDir()
	root, outside := filepath.Join(parent, "root"), filepath.Join(parent, "outside")
	require.NoError(t, errors.Join(os.Mkdir(root, 0o755), os.Mkdir(outside, 0o700), os.WriteFile(outside+"/own", nil, 0o600)))
	describe := func() (stream bytes.Buffer) {
		require.NoError(t, Pack(&stream, Tree{Root: parent, Skip: []string{"/root"}}))
		return stream
	}
	before := describe()
	err := Unpack(NewReader(bytes.NewReader(stream), 1<<20), Target{Root: root, Unprivileged: true})
	require.Equal(t, before, describe())
	_ = filepath.WalkDir(root, func(name string, found os.DirEntry, _ error) error {
		if found.IsDir() {
			_ = os.Chmod(name, 0o755) // so that it can be removed
		}
		return nil
	})
	return err
}

var leadsOut = Entry{Kind: Symlink, Name: "out", Target: "../outside"}

var badStreams = map[string][]Entry{
	"a name with a slash":     {{Kind: File, Name: "../outside/new"}},
	"the parent's name":       {{Kind: Folder, Name: ".."}, {Kind: File, Name: "new", Depth: 1}},
	"a file below a link":     {leadsOut, {Kind: File, Name: "new", Depth: 1}},
	"a hard link through one": {leadsOut, {Kind: Link, Name: "own", Target: "out/own"}},
	"a hard link upward":      {{Kind: Link, Name: "own", Target: "../outside/own"}},
	"a disk":                  {{Kind: Device, Name: "disk", Size: 0x800}},
	"the host's attribute":    {{Kind: Folder, Name: "a", Xattrs: []Xattr{{"trusted.overlay.redirect", "/"}}}},
}

func TestAStreamReachesNothingOutsideItsTarget(t *testing.T) {
	for name, entries := range badStreams {
		assert.Error(t, unpackBeside(t, streamOf(t, entries...)), name)
	}
	for _, kind := range []Kind{Way, Folder, EmptyFolder} {
		inPlaceOfLink := streamOf(t, leadsOut, Entry{Kind: kind, Name: "out"}, Entry{Kind: Deleted, Name: "own", Depth: 1})
		assert.NoError(t, unpackBeside(t, inPlaceOfLink))
	}
}

func TestEveryCutAndEveryChangedByteIsNoticed(t *testing.T) {
	whole := streamOf(t, Entry{Kind: Folder, Name: "a"}, Entry{Kind: File, Name: "file", Depth: 1}, leadsOut)
	_, err := Copy(io.Discard, bytes.NewReader(whole), 1<<20)
	require.NoError(t, err)
	for i := range whole {
		changed := bytes.Clone(whole)
		changed[i] ^= 1
		for _, stream := range [][]byte{whole[:i], changed} {
			_, err := Copy(io.Discard, bytes.NewReader(stream), 1<<20)
			require.ErrorIs(t, err, ErrDamaged, "at byte %d", i)
		}
	}
}

func TestOnlyWhatDiffersFromTheBaseIsPacked(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, errors.Join(os.MkdirAll(root+"/a/b", 0o755), os.WriteFile(root+"/a/b/file", []byte("x"), 0o644)))
	var stream bytes.Buffer
	require.NoError(t, Pack(&stream, Tree{Root: root, Base: root}))
	assert.Equal(t, streamOf(t), stream.Bytes())
}

func FuzzUnpack(f *testing.F) {
	for _, entries := range badStreams {
		f.Add(streamOf(f, entries...))
	}
	f.Add(streamOf(f, Entry{Kind: EmptyFolder, Name: "a"}, Entry{Kind: File, Name: "b", Depth: 1}, Entry{Kind: Link, Name: "c", Target: "a/b"}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, refused := Copy(io.Discard, bytes.NewReader(stream), 1<<20)
		if err := unpackBeside(t, stream); refused != nil {
			require.Error(t, err)
		}
	})
}
