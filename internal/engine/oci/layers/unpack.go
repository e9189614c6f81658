package layers

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/sandq/sandq/limits"
)

const (
	xattrRecord = "SCHILY.xattr."
	longestPath = 4096
	blockBytes  = 4096
	// An entry with long names counts as several, which bounds the memory of a [screen].
	nameBytesPerEntry = 128
)

// allowance is what an image's layers may take together.
type allowance struct {
	most           limits.Bytes
	bytes, entries atomic.Int64
}

func (a *allowance) take(header *tar.Header) error {
	size := min(header.Size, int64(a.most)+1)
	for key, value := range header.PAXRecords {
		size += int64(len(key) + len(value))
	}
	if header.Typeflag == tar.TypeDir {
		size += blockBytes
	}
	if a.bytes.Add((size+blockBytes-1)/blockBytes*blockBytes) > int64(a.most) {
		return fmt.Errorf("the image unpacks to more than %v", a.most)
	}
	if a.entries.Add(int64(1+(len(header.Name)+len(header.Linkname))/nameBytesPerEntry)) > maxImageEntries {
		return fmt.Errorf("the image has more than %d files", maxImageEntries)
	}
	return nil
}

// unpack makes a layer's files from a tar archive, and returns their size. lower, if set, is the
// image that the archive's paths refer to, as [Store.Folders] gives it.
//
// go-archive keeps every write inside the folder. It would make devices, set overlayfs's own xattrs
// and write without end, so it gets the archive through a [screen].
func unpack(
	ctx context.Context, archive io.Reader, files string, lower []string, left *allowance,
) (limits.Bytes, error) {
	screened, pipe, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	refusal := make(chan error, 1)
	go func() {
		defer func() { _ = pipe.Close() }()
		buffered := bufio.NewWriterSize(pipe, 64<<10)
		sc := &screen{to: tar.NewWriter(buffered), left: left, known: map[string]*tar.Header{}}
		sc.below = func(name string) (*tar.Header, error) {
			if len(lower) == 0 {
				return nil, nil
			}
			return describeInShim(ctx, mergedPath{lower, name})
		}
		err := sc.copy(ctx, tar.NewReader(archive))
		if err == nil {
			err = buffered.Flush()
		}
		refusal <- err
	}()
	size, err := extractInShim(ctx, files, screened)
	_ = screened.Close()
	// If the pipe broke, the extraction failed first.
	if refused := <-refusal; refused != nil && (err == nil || !errors.Is(refused, syscall.EPIPE)) {
		return 0, refused
	}
	return size, err
}

// screen rewrites an archive so that it names every folder, writes through no link, has no device
// and none of overlayfs's xattrs, and stays within an allowance.
type screen struct {
	to   *tar.Writer
	left *allowance
	// known has the folders and symlinks written so far, by absolute path.
	known map[string]*tar.Header
	// below describes a folder or symlink of the image under the layer, or returns nil.
	below func(name string) (*tar.Header, error)
}

// aFolder stands for every folder in known.
var aFolder = &tar.Header{Typeflag: tar.TypeDir}

func (sc *screen) copy(ctx context.Context, from *tar.Reader) error {
	for ctx.Err() == nil {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return sc.to.Close()
		}
		if err != nil {
			return err
		}
		if err := sc.pass(header, from); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
	return ctx.Err()
}

func (sc *screen) pass(original *tar.Header, content io.Reader) (err error) {
	header := &tar.Header{
		Typeflag: original.Typeflag, Mode: original.Mode & 0o7777, Uid: original.Uid, Gid: original.Gid,
		ModTime: original.ModTime, PAXRecords: harmlessXattrs(original.PAXRecords), Format: tar.FormatPAX,
	}
	if header.Name, err = sc.resolve(original.Name); err != nil {
		return err
	}
	switch original.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		header.Typeflag, header.Size = tar.TypeReg, original.Size
	case tar.TypeSymlink:
		header.Linkname = original.Linkname
	case tar.TypeLink:
		header.Linkname, err = sc.resolve(original.Linkname)
	case tar.TypeDir, tar.TypeFifo:
	case tar.TypeChar, tar.TypeBlock, tar.TypeXGlobalHeader: // a container gets its devices from the runtime
		return sc.left.take(original)
	default:
		err = fmt.Errorf("it is of the unknown kind %q", original.Typeflag)
	}
	if err != nil {
		return err
	}
	if header.Name == "/" {
		return sc.left.take(original)
	}
	if err := sc.provideFolder(path.Dir(header.Name)); err != nil {
		return err
	}
	if err := sc.write(header); err != nil || header.Size == 0 {
		return err
	}
	_, err = io.Copy(sc.to, content)
	return err
}

// resolve returns the absolute path that a container would reach by a name, without following its last part.
func (sc *screen) resolve(name string) (string, error) {
	relative := path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(relative) {
		return "", errors.New("it leads out of the image")
	}
	if len(relative) >= longestPath {
		return "", fmt.Errorf("it is longer than %d bytes", longestPath)
	}
	folder, err := securejoin.SecureJoinVFS("/", path.Dir(relative), sc)
	if err == nil && len(folder) >= longestPath {
		err = fmt.Errorf("it leads to a path longer than %d bytes", longestPath)
	}
	return path.Join(folder, path.Base(relative)), err
}

func (sc *screen) provideFolder(name string) error {
	if name == "/" || sc.known[name] == aFolder {
		return nil
	}
	if err := sc.provideFolder(path.Dir(name)); err != nil {
		return err
	}
	header, err := sc.below(name)
	if err != nil {
		return err
	}
	if header == nil {
		header = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
	}
	header.Name = name
	return sc.write(header)
}

func (sc *screen) write(header *tar.Header) error {
	if err := sc.left.take(header); err != nil {
		return err
	}
	switch target := sc.known[header.Linkname]; {
	case header.Typeflag == tar.TypeDir:
		sc.known[header.Name] = aFolder
	case sc.known[header.Name] == aFolder:
		return errors.New("it replaces a folder of the same layer")
	case header.Typeflag == tar.TypeSymlink:
		sc.known[header.Name] = &tar.Header{Typeflag: tar.TypeSymlink, Linkname: header.Linkname}
	case header.Typeflag == tar.TypeLink && target != nil && target != aFolder:
		sc.known[header.Name] = target
	default:
		delete(sc.known, header.Name)
	}
	if header.Typeflag == tar.TypeLink {
		header.Linkname = strings.TrimPrefix(header.Linkname, "/")
	}
	return sc.to.WriteHeader(header)
}

func (sc *screen) describe(name string) (header *tar.Header, err error) {
	name = path.Clean(name)
	if header = sc.known[name]; header == nil {
		header, err = sc.below(name)
	}
	if header == nil && err == nil {
		err = fs.ErrNotExist
	}
	return header, err
}

// Lstat and Readlink make a screen a [securejoin.VFS].
func (sc *screen) Lstat(name string) (fs.FileInfo, error) {
	header, err := sc.describe(name)
	if err != nil {
		return nil, err
	}
	return header.FileInfo(), nil
}

func (sc *screen) Readlink(name string) (string, error) {
	header, err := sc.describe(name)
	if err != nil {
		return "", err
	}
	return header.Linkname, nil
}

// harmlessXattrs leaves out those that would instruct overlayfs or the host's security modules.
func harmlessXattrs(records map[string]string) map[string]string {
	kept := map[string]string{}
	for key, value := range records {
		name, isXattr := strings.CutPrefix(key, xattrRecord)
		ordinary := strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
		if isXattr && (ordinary || name == "security.capability" || strings.HasPrefix(name, "system.posix_acl_")) {
			kept[key] = value
		}
	}
	return kept
}
