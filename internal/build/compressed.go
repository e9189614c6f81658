package build

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/klauspost/compress/zstd"

	"github.com/sandq/sandq/limits"
)

const (
	// maxWindow bounds the memory that decompressing may take.
	maxWindow = 128 * limits.MiB
	tarBlock  = 512
)

var errNoArchive = errors.New("no tar archive")

// addCompressed adds all of a tar, which may be compressed, or fails with errNoArchive before it adds anything.
func (t *tree) addCompressed(ctx context.Context, source io.Reader) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	plain, release, err := decompress(ctx, bufio.NewReader(source))
	if err != nil {
		return err
	}
	defer release()
	bounded := &io.LimitedReader{R: plain, N: int64(MaxArchive)}
	archive := bufio.NewReader(bounded)
	first, _ := archive.Peek(tarBlock)
	if _, err := tar.NewReader(bytes.NewReader(first)).Next(); len(first) < tarBlock || errors.Is(err, tar.ErrHeader) {
		return errNoArchive
	}
	counted := &endWatcher{source: archive}
	err = t.addArchive("/", counted)
	if err == nil && counted.ended {
		err = errors.New("the mark of its end is missing")
	}
	if err == nil { // a checksum comes after the tar's end
		_, err = io.Copy(io.Discard, archive)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case bounded.N == 0:
		return Errorf(Limit, "the archive has more than %v", MaxArchive)
	case err == nil, errors.As(err, new(*Error)), errors.As(err, new(spoolError)):
		return err
	}
	return Errorf(Refused, "the archive is damaged or was cut off: %s", Brief(err.Error()))
}

// endWatcher notes whether its source ran out. Package tar takes that for an archive's end, even with no mark.
type endWatcher struct {
	source io.Reader
	ended  bool
}

func (w *endWatcher) Read(buffer []byte) (int, error) {
	n, err := w.source.Read(buffer)
	w.ended = w.ended || (n == 0 && errors.Is(err, io.EOF))
	return n, err
}

func decompress(ctx context.Context, source *bufio.Reader) (plain io.Reader, release func(), _ error) {
	magic, _ := source.Peek(10)
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		unzipped, err := gzip.NewReader(source)
		if err != nil {
			return nil, nil, errNoArchive
		}
		return unzipped, func() {}, nil
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return bzip2.NewReader(source), func() {}, nil
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		window := zstd.WithDecoderMaxWindow(uint64(maxWindow))
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), window)
		if err != nil {
			return nil, nil, err
		}
		return decoder, decoder.Close, nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		return throughXZ(ctx, source)
	}
	return source, func() {}, nil
}

func throughXZ(ctx context.Context, source io.Reader) (plain io.Reader, release func(), _ error) {
	xz := exec.CommandContext(ctx, "xz", "--decompress", "--stdout", fmt.Sprintf("--memlimit=%d", int64(maxWindow)))
	output, writing := io.Pipe()
	xz.Stdin, xz.Stdout = source, writing
	if xz.Start() != nil {
		return nil, nil, unsupported("xz, on a host without that program,", "use gzip, or unpack the file in a RUN")
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = writing.CloseWithError(xz.Wait())
	}()
	return output, func() { _ = output.Close(); <-ended }, nil
}
