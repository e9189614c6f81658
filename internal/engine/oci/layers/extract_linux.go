package layers

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	archive "github.com/moby/go-archive"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine/oci/shim"
)

func extract(screened io.Reader, files string) error {
	options := &archive.TarOptions{WhiteoutFormat: archive.OverlayWhiteoutFormat, BestEffortXattrs: true}
	if !shim.IDs().Rootless {
		return archive.Unpack(screened, files, options)
	}
	mapped, pipe := io.Pipe()
	defer func() { _ = mapped.Close() }()
	go func() { _ = pipe.CloseWithError(fitOwners(tar.NewReader(screened), tar.NewWriter(pipe))) }()
	return archive.Unpack(mapped, files, options)
}

// fitOwners gives root the files whose owners the user namespace lacks.
func fitOwners(from *tar.Reader, to *tar.Writer) error {
	buffer := make([]byte, 256<<10)
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return to.Close()
		}
		if err != nil {
			return err
		}
		if header.Uid >= shim.IDs().UIDs {
			header.Uid, header.Mode = 0, header.Mode&^unix.S_ISUID
		}
		if header.Gid >= shim.IDs().GIDs {
			header.Gid, header.Mode = 0, header.Mode&^unix.S_ISGID
		}
		// These name users too.
		delete(header.PAXRecords, xattrRecord+"system.posix_acl_access")
		delete(header.PAXRecords, xattrRecord+"system.posix_acl_default")
		header.Format = tar.FormatPAX
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(to, from, buffer); err != nil {
			return err
		}
	}
}

// syncFiles writes a layer to disk, so that a power cut cannot leave it in place with empty files.
func syncFiles(folder string) error {
	file, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}

// describeMerged describes the folder or symlink that the topmost layer to have a name has there.
func describeMerged(lower []string, name string) (*tar.Header, error) {
	for _, folder := range lower {
		header, err := describeIn(folder, strings.TrimPrefix(name, "/"))
		if !errors.Is(err, fs.ErrNotExist) {
			return header, err
		}
	}
	return nil, nil
}

func describeIn(folder, name string) (*tar.Header, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	info, err := root.Lstat(name)
	switch {
	case err != nil: // also if a layer above has replaced a file or link on the way with a folder
		return nil, fs.ErrNotExist
	case info.IsDir():
		return archive.FileInfoHeader(name, info, "")
	case info.Mode()&fs.ModeSymlink == 0:
		return nil, nil
	}
	target, err := root.Readlink(name)
	return &tar.Header{Typeflag: tar.TypeSymlink, Linkname: target}, err
}
