package sandboxfusion

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/limits"
)

const (
	// tinyBody is the largest body that counts against no limit; the connection limit bounds those.
	tinyBody = 8 * limits.KiB
	// Limits on the total size of waiting callers' bodies.
	mostInMemory = 32 * limits.MiB
	mostOnDisk   = 16 * limits.GiB
)

// bodyStore buffers the bodies of waiting callers, in memory and then on disk. Each is read at
// once, since keep-alives cannot hold a client that is still sending.
type bodyStore struct{ inMemory, onDisk atomic.Int64 }

// storedBody has either data or a file.
type storedBody struct {
	size limits.Bytes
	data []byte
	file *os.File
	// counter is the total that this body is charged to, or nil.
	counter *atomic.Int64
}

// store reads a body. length is its Content-Length, or -1.
func (s *bodyStore) store(source io.Reader, length int64) (*storedBody, error) {
	start, err := io.ReadAll(io.LimitReader(source, int64(tinyBody)+1))
	if err != nil || len(start) <= int(tinyBody) {
		return &storedBody{size: limits.Bytes(len(start)), data: start}, err
	}
	source = io.MultiReader(bytes.NewReader(start), source)
	body := &storedBody{size: limits.Bytes(length)}
	if length < 0 {
		body.size = limits.MaxLine
	}
	switch {
	case length >= 0 && body.countIn(&s.inMemory, mostInMemory):
		body.data = make([]byte, length)
		_, err = io.ReadFull(source, body.data)
	case body.countIn(&s.onDisk, mostOnDisk):
		err = body.write(source)
	default:
		err = memory.ErrBusy
	}
	if err != nil {
		body.close()
		return nil, err
	}
	return body, nil
}

func (b *storedBody) countIn(counter *atomic.Int64, most limits.Bytes) bool {
	if counter.Add(int64(b.size)) > int64(most) {
		counter.Add(-int64(b.size))
		return false
	}
	b.counter = counter
	return true
}

// write uses a file with no name, which not even a crash leaves behind.
func (b *storedBody) write(source io.Reader) (err error) {
	if b.file, err = os.CreateTemp("", "sandq-request-"); err != nil {
		return fmt.Errorf("a waiting request needs a writable TMPDIR: %w", err)
	}
	if err := os.Remove(b.file.Name()); err != nil {
		return err
	}
	written, err := io.Copy(b.file, source)
	b.counter.Add(written - int64(b.size))
	b.size = limits.Bytes(written)
	return err
}

func (b *storedBody) decode() (_ *Request, data []byte, err error) {
	if data = b.data; b.file != nil {
		data = make([]byte, b.size)
		if _, err := b.file.ReadAt(data, 0); err != nil {
			return nil, nil, err
		}
	}
	request, err := parse(data)
	return request, data, err
}

func (b *storedBody) close() {
	if b.file != nil {
		_ = b.file.Close()
	}
	if b.counter != nil {
		b.counter.Add(-int64(b.size))
	}
}
