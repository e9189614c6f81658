package docker

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/limits"
)

const whiteout = ".wh."

var errUnfit = errors.New("a Docker image cannot hold one of them exactly")

// spooledLayer is a layer as Docker takes it, in a nameless file: its size must be known before it is sent.
type spooledLayer struct {
	file   *os.File
	size   int64
	diffID string
}

func (l *spooledLayer) close() { _ = l.file.Close() }

// spoolLayer turns the stream that write produces into a tar archive. With ofImage, it leaves sockets out and
// fills large holes, as a build does.
func spoolLayer(
	write func(io.Writer) error, most limits.Bytes, config *engine.ImageConfig, ofImage bool,
) (*spooledLayer, error) {
	file, err := os.CreateTemp("", "sandq-layer-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	digester := digest.Canonical.Digester()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, digester.Hash()), 256<<10)
	stream, written := engine.Pipe(write)
	c := converter{
		from: changes.NewReader(stream, int64(most)), to: tar.NewWriter(buffered), config: config, ofImage: ofImage,
	}
	err = c.convert()
	if failure := written(); err == nil {
		err = errors.Join(failure, buffered.Flush())
	}
	size, seekErr := file.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, seekErr); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &spooledLayer{file, size, digester.Digest().String()}, nil
}

type converter struct {
	from    *changes.Reader
	to      *tar.Writer
	config  *engine.ImageConfig
	ofImage bool
	// holes counts the zeros that stand for them.
	holes int64
}

func (c *converter) convert() error {
	for {
		e, err := c.from.Next()
		if errors.Is(err, io.EOF) {
			return c.to.Close()
		} else if err != nil {
			return err
		}
		if e.Kind == changes.Socket && c.ofImage {
			e.Kind = changes.Deleted
		}
		name := c.from.Path()
		// Docker fills a volume with a copy for each name.
		if !fitsImage(e, name) || (e.Kind == changes.Link && !c.ofImage && inVolume(c.config, name)) {
			return fmt.Errorf("%w: %.200q", errUnfit, name)
		}
		if err := c.add(e, name); err != nil {
			return err
		}
	}
}

func inVolume(config *engine.ImageConfig, name string) bool {
	for volume := range config.Volumes {
		if strings.HasPrefix("/"+name, path.Join("/", volume)+"/") {
			return true
		}
	}
	return false
}

var tarTypes = map[changes.Kind]byte{
	changes.Folder: tar.TypeDir, changes.EmptyFolder: tar.TypeDir, changes.File: tar.TypeReg,
	changes.Symlink: tar.TypeSymlink, changes.Link: tar.TypeLink, changes.Pipe: tar.TypeFifo,
	changes.Device: tar.TypeChar, changes.Deleted: tar.TypeReg,
}

// fitsImage reports whether Docker would unpack an entry as it is.
func fitsImage(e *changes.Entry, name string) bool {
	const longestPath, longestName, lastSecond = 3800, 255, math.MaxInt64 / int64(time.Second)
	for _, xattr := range e.Xattrs {
		// Storage drivers take some for their own, and a default ACL would pass to the files that follow.
		for _, prefix := range []string{"user.overlay.", "user.fuseoverlayfs.", "user.containers.", "system.posix_acl_default"} {
			if strings.HasPrefix(xattr.Name, prefix) {
				return false
			}
		}
		if xattr.Value == "" || strings.ContainsAny(xattr.Name, "=\x00") {
			return false
		}
	}
	return tarTypes[e.Kind] != 0 && !strings.HasPrefix(e.Name, whiteout) && len(name) <= longestPath &&
		(e.Kind != changes.Deleted || len(whiteout+e.Name) <= longestName) &&
		e.Seconds >= 0 && e.Seconds < lastSecond && max(e.UID, e.GID) <= math.MaxInt32
}

func (c *converter) add(e *changes.Entry, name string) error {
	if e.Kind == changes.Deleted {
		return c.to.WriteHeader(&tar.Header{Name: path.Join(path.Dir(name), whiteout+e.Name)})
	}
	header := &tar.Header{
		Typeflag: tarTypes[e.Kind], Name: name, Linkname: e.Target, Mode: int64(e.Mode), Uid: e.UID, Gid: e.GID,
		ModTime: time.Unix(e.Seconds, e.Nanoseconds), PAXRecords: map[string]string{}, Format: tar.FormatPAX,
	}
	for _, xattr := range e.Xattrs {
		header.PAXRecords["SCHILY.xattr."+xattr.Name] = xattr.Value
	}
	switch e.Kind {
	case changes.File:
		header.Size = e.Size
	case changes.Device:
		header.Devmajor, header.Devminor = e.Size>>8, e.Size&0xff
	}
	if err := c.to.WriteHeader(header); err != nil {
		return err
	}
	if e.Kind == changes.EmptyFolder {
		return c.to.WriteHeader(&tar.Header{Name: path.Join(name, whiteout+whiteout+".opq")})
	}
	var end int64
	err := c.from.Content(func(offset int64, piece io.Reader) error {
		if err := c.fill(offset - end); err != nil {
			return err
		}
		n, err := io.Copy(c.to, piece)
		end = offset + n
		return err
	})
	if err != nil {
		return err
	}
	return c.fill(header.Size - end)
}

var zeros [32 << 10]byte

func (c *converter) fill(hole int64) error {
	most := limits.MiB
	if c.ofImage {
		most = limits.GiB
	}
	c.holes += hole
	if c.holes > int64(most) {
		return fmt.Errorf("%w: its sparse files have more than %v of holes", errUnfit, most)
	}
	for ; hole > 0; hole -= int64(len(zeros)) {
		if _, err := c.to.Write(zeros[:min(hole, int64(len(zeros)))]); err != nil {
			return err
		}
	}
	return nil
}
