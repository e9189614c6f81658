package batch

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// digest is the first half of a SHA-256.
type digest [16]byte

func digestOf(parts ...string) digest {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return digest(sum[:len(digest{})])
}

func (d digest) raw() string { return string(d[:]) }

// span is where a line stands in a file. It is as large as a digest, so a
// table can hold either.
type span digest

func spanOf(offset int64, length int) (s span) {
	binary.BigEndian.PutUint64(s[:], uint64(offset))
	binary.BigEndian.PutUint64(s[8:], uint64(length))
	return s
}

func (s span) read(file io.ReaderAt) ([]byte, error) {
	line := make([]byte, binary.BigEndian.Uint64(s[8:]))
	_, err := file.ReadAt(line, int64(binary.BigEndian.Uint64(s[:])))
	return line, err
}

const (
	slotSize   = 2 * len(digest{})
	firstLevel = 1 << 16 // slots
)

// table is a hash table in a temporary file, so that remembering every job of
// a batch costs no memory. It never rehashes: once a level is half full, new
// keys go to another, eight times as large. The zero value is empty.
type table[V ~[16]byte] struct {
	file *os.File
	// levels is the number in use, and filled counts the keys of the last.
	levels, filled int
}

func (t *table[V]) get(key digest) (value V, found bool, err error) {
	_, value, found, err = t.find(key)
	return value, found, err
}

func (t *table[V]) put(key digest, value V) (err error) {
	if t.file == nil {
		if t.file, err = scratchFile(); err != nil {
			return err
		}
	}
	if t.levels == 0 || t.filled >= levelSize(t.levels-1)/2 {
		t.levels, t.filled = t.levels+1, 0
	}
	offset, _, found, err := t.find(key)
	if err != nil {
		return err
	}
	if !found {
		t.filled++
	}
	_, err = t.file.WriteAt(append(key[:], value[:]...), offset)
	return err
}

// find returns the offset of the key's slot, or of a free one in the last level.
func (t *table[V]) find(key digest) (offset int64, value V, found bool, err error) {
	start := 0
	for level := range t.levels {
		size := levelSize(level)
		for index := int(binary.BigEndian.Uint64(key[:]) % uint64(size)); ; index = (index + 1) % size {
			var slot [slotSize]byte // past the file's end, a slot reads as free
			offset = int64(start+index) * int64(slotSize)
			if _, err := t.file.ReadAt(slot[:], offset); err != nil && !errors.Is(err, io.EOF) {
				return 0, value, false, err
			}
			if held := digest(slot[:len(key)]); held == key {
				return offset, V(slot[len(key):]), true, nil
			} else if held == (digest{}) {
				break
			}
		}
		start += size
	}
	return offset, value, false, nil
}

func (t *table[V]) close() { _ = t.file.Close() }

func levelSize(level int) int { return firstLevel << (3 * level) }

// scratchFile has no name, so not even a crash leaves it behind.
func scratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "sandq-batch-")
	if err != nil {
		return nil, fmt.Errorf("a batch needs a writable temporary folder; set TMPDIR: %w", err)
	}
	return file, os.Remove(file.Name())
}
